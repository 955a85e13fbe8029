import asyncio
from contextlib import aclosing

import httpx

from orchestral_adapters.fake import fake_model
from orchestral_runtime.sqlite import SqliteJobStore
from tests.hosts.web.helpers import (
    PNG,
    app_for,
    client_for,
    draw,
    events_of,
    listening,
    ok,
    runtime_with,
    settled,
    until,
)


def over_sockets(url):
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncClient(base_url=url, headers={"x-user": "ada"}, limits=limits, timeout=120, trust_env=False)


def painter(reports, go):
    async def paint(input, ctx):
        await go.wait()
        for n in range(reports):
            ctx.progress(n / reports, f"{input.prompt}\n\ndata: {n}")
            await asyncio.sleep(0)
        return PNG

    return fake_model("text-to-image", reply=paint)


async def test_a_client_that_keeps_dropping_gets_each_event_once_in_order():
    go, heard = asyncio.Event(), []
    async with (
        runtime_with(models=[painter(20, go)]) as runtime,
        listening(app_for(runtime)) as url,
        over_sockets(url) as client,
    ):
        job = ok(await client.post("/jobs", json=draw()))
        while True:
            headers = {"last-event-id": heard[-1][0]} if heard else {}
            async with client.stream("GET", f"/jobs/{job['id']}/events?after=0", headers=headers) as response:
                if response.status_code == 204:
                    break
                async with aclosing(events_of(response)) as events:
                    async for event in events:
                        heard.append(event)
                        go.set()
                        if len(heard) % 3 == 1:
                            break
        stored = [event async for event in runtime.events(job["id"])]
    assert [(id, data["type"], data.get("message")) for id, data in heard] == [
        (str(event.seq), event.type, event.message) for event in stored
    ]
    assert len(heard) == 22
    assert heard[-1][1]["job"]["output"] == stored[-1].job.output
    assert "input" not in heard[-1][1]["job"]


async def test_a_client_that_leaves_in_a_burst_is_let_go_quietly(monkeypatch, caplog):
    go, closed = asyncio.Event(), []
    go.set()
    async with runtime_with(models=[painter(2000, go)]) as runtime:
        job, events = await runtime.submit_job(draw("x" * 4000, sessionId="ada")), runtime.events

        async def watched(*query):
            try:
                async with aclosing(events(*query)) as source:
                    async for event in source:
                        yield event
            finally:
                closed.append(event.seq)

        monkeypatch.setattr(runtime, "events", watched)
        async with listening(app_for(runtime)) as url, over_sockets(url) as client:
            async with client.stream("GET", f"/jobs/{job.id}/events") as response:
                assert response.headers["content-type"].startswith("text/event-stream")
            await until(lambda: closed)
    assert closed[0] < 2002
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_a_parked_jobs_stream_is_kept_alive(runtime, app, ada, monkeypatch):
    monkeypatch.setattr("orchestral_hosts.web._event_stream._PING_SECONDS", 0.01)
    job = await settled(runtime, ada, {"patternId": "meta_pick"})
    async with (
        listening(app) as url,
        over_sockets(url) as client,
        client.stream("GET", f"/jobs/{job.id}/events") as response,
    ):
        async for line in response.aiter_lines():
            if line == ": ping" and (await runtime.poll_job(job.id)).parked:
                await runtime.cancel_job(job.id)
    assert (await runtime.poll_job(job.id)).status == "cancelled"


async def test_streamed_text_has_no_id():
    async def write(input, ctx):
        await listening_now.wait()
        ctx.delta("Hel")
        await has_heard.wait()
        return "Hello"

    listening_now, has_heard, heard = asyncio.Event(), asyncio.Event(), []
    async with (
        runtime_with(models=[fake_model("text-generation", reply=write)]) as runtime,
        listening(app_for(runtime)) as url,
        over_sockets(url) as client,
    ):
        job = ok(await client.post("/jobs", json={**draw(), "patternId": "text-generation"}))
        async with client.stream("GET", f"/jobs/{job['id']}/events") as response:
            async for id, event in events_of(response):
                heard.append((id, event.get("text")))
                (has_heard if id is None else listening_now).set()
    assert heard == [("1", None), (None, "Hel"), ("2", None)]


async def test_a_bad_position_is_refused(runtime, ada):
    job = await settled(runtime, ada, draw())
    for position in ("x", "-1", "9" * 30):
        assert (await ada.get(f"/jobs/{job.id}/events", headers={"last-event-id": position})).status_code == 422


async def test_a_stalled_client_holds_up_no_job_and_reads_no_further(monkeypatch):
    go, flowing, pages, body = asyncio.Event(), asyncio.Event(), [], []
    async with runtime_with(models=[painter(2000, go)]) as runtime:
        app, read = app_for(runtime), runtime.store.events

        async def counted(*query):
            pages.append(await read(*query))
            return pages[-1]

        async def stalled(scope, receive, send):
            async def once_flowing(message):
                if message["type"] == "http.response.body":
                    body.append(message)
                    await flowing.wait()
                await send(message)

            await app(scope, receive, once_flowing)

        monkeypatch.setattr(runtime.store, "events", counted)
        job = await runtime.start_job(draw(sessionId="ada"))
        following = asyncio.create_task(client_for(stalled, "ada").get(f"/jobs/{job.id}/events"))
        await until(lambda: body)
        go.set()
        assert (await runtime.wait_job(job.id)).status == "done"
        assert sum(map(len, pages)) < 250
        flowing.set()
        assert [int(id) async for id, _ in events_of(await following)] == list(range(1, 2003))


async def test_200_clients_follow_200_jobs_at_once(tmp_path):
    go, connected = asyncio.Event(), set()
    async with (
        runtime_with(models=[painter(5, go)], store=SqliteJobStore(tmp_path / "jobs.db")) as runtime,
        listening(app_for(runtime)) as url,
        over_sockets(url) as client,
    ):

        async def follow(n):
            job = await runtime.start_job(draw(f"job {n}", sessionId="ada"))
            async with client.stream("GET", f"/jobs/{job.id}/events") as response:
                connected.add(n)
                if len(connected) == 200:
                    go.set()
                return [(int(id), event["type"], event.get("message")) async for id, event in events_of(response)]

        heard = await asyncio.gather(*map(follow, range(200)))
    for n, events in enumerate(heard):
        progress = [(step + 2, "job:progress", f"job {n}\n\ndata: {step}") for step in range(5)]
        assert events == [(1, "job:started", None), *progress, (7, "job:completed", None)]
