import asyncio

import pytest

from orchestral_adapters.fake import HANG, fake_model, fake_models
from orchestral_core import InputError, Policy, StoreError
from orchestral_hosts.web import create_router
from orchestral_patterns import create_plan_meta
from orchestral_runtime.sqlite import SqliteJobStore
from tests.hosts.web.helpers import (
    app_for,
    client_for,
    draw,
    events_of,
    first_option,
    ok,
    refusal,
    runtime_with,
    settled,
)

PICK = {"patternId": "meta_pick"}


async def test_a_job_from_start_to_redo(runtime, ada):
    job = await settled(runtime, ada, PICK)
    parked = ok(await ada.get(f"/jobs/{job.id}"))
    assert (parked["outcome"], parked["sessionId"], parked["spend"]["total"]) == ("paused", "ada", 0.5)
    assert parked["projection"]["questions"] == parked["waiting"]
    assert [step["path"] for step in parked["projection"]["steps"]] == ["draft-0", "draft-1"]

    answers, answer = f"/jobs/{job.id}/answers", first_option(job)
    assert refusal(await ada.post(answers, json=answer | {"answer": {"chosen": "x"}})) == (422, "ASK_ANSWER_INVALID")
    assert ok(await ada.post(answers, json=answer))["waiting"] == []
    await runtime.wait_job(job.id)
    assert ok(await ada.post(answers, json=answer))["status"] == "done"
    assert refusal(await ada.post(answers, json=answer | {"answer": {"chosen": "x"}})) == (409, "ASK_ALREADY_ANSWERED")
    assert ok(await ada.get(f"/jobs/{job.id}"))["projection"]["assets"][0]["assetId"] == answer["answer"]["chosen"]

    again = ok(await ada.post(f"/jobs/{job.id}/resume", json={"redo": ["draft-1"]}))
    await runtime.wait_job(again["id"])
    assert (again["resumedFrom"], ok(await ada.get(f"/jobs/{again['id']}"))["spend"]["total"]) == (job.id, 0.75)


async def test_start_and_resume_do_not_wait_and_a_cancel_ends_the_job():
    async def queued(input, ctx):
        await ctx.save_checkpoint({"statusUrl": "https://provider.test/private"})
        saved.set()
        return HANG

    saved = asyncio.Event()
    async with runtime_with(models=[fake_model("text-to-image", reply=queued)], drain_timeout=0) as runtime:
        ada = client_for(app_for(runtime), "ada")
        path = "/jobs/" + ok(await ada.post("/jobs", json=draw()))["id"]
        await saved.wait()
        detail = await ada.get(path)
        assert len(ok(detail)["spend"]["entries"]) == 1
        assert "provider.test" not in detail.text
        assert ok(await ada.post(f"{path}/cancel", json={"reason": "typo"}))["cancelReason"] == "typo"
        assert refusal(await ada.post(f"{path}/cancel")) == (409, "JOB_ALREADY_TERMINAL")
        assert ok(await ada.post(f"{path}/resume"))["outcome"] is None


async def test_a_cancelled_question_stays_cancelled(runtime, ada):
    job = await settled(runtime, ada, PICK)
    ok(await ada.post(f"/jobs/{job.id}/cancel"))
    assert refusal(await ada.post(f"/jobs/{job.id}/answers", json=first_option(job))) == (409, "ASK_CLOSED")
    for _ in range(2):
        view = ok(await ada.get(f"/jobs/{job.id}"))["projection"]
        assert (view["status"], view["questions"]) == ("cancelled", [])
    assert (await ada.get(f"/jobs/{job.id}/events", params={"after": view["seq"]})).status_code == 204


async def test_pages_and_filters(runtime, ada):
    ids = {(await settled(runtime, ada, spec)).id for spec in (draw("a"), draw("b"), PICK)}
    first = ok(await ada.get("/jobs", params={"limit": 2}))
    rest = ok(await ada.get("/jobs", params={"cursor": first["nextCursor"]}))
    assert sorted(job["id"] for job in first["jobs"] + rest["jobs"]) == sorted(ids)
    for query in ("status=running&status=error", "patternId=meta_pick"):
        assert [job["patternId"] for job in ok(await ada.get(f"/jobs?{query}"))["jobs"]] == ["meta_pick"]
    for query in ("limit=0", "cursor=x", "status=asleep"):
        assert refusal(await ada.get(f"/jobs?{query}")) == (422, "INPUT_VALIDATION_FAILED")


async def test_only_exposed_patterns_are_listed_started_quoted_or_resumed(runtime, ada):
    listed = {pattern["id"]: pattern for pattern in ok(await ada.get("/patterns"))}
    assert "prompt" in listed["text-to-image"]["inputSchema"]["required"]
    assert listed["image-to-image"]["assetNeeds"][0]["slot"] == "source"
    assert "meta_internal" not in listed
    hidden = {"patternId": "meta_internal"}
    by_host = await runtime.submit_job({**hidden, "sessionId": "ada"})
    for path, body in [("/jobs", hidden), ("/quote", hidden), (f"/jobs/{by_host.id}/resume", {})]:
        assert refusal(await ada.post(path, json=body)) == (404, "PATTERN_NOT_REGISTERED")
    assert "meta_internal" not in (await ada.post("/jobs", json={"patternId": "meta_internl"})).text

    chosen = client_for(app_for(runtime, patterns=["meta_internal"]), "ada")
    assert [pattern["id"] for pattern in ok(await chosen.get("/patterns"))] == ["meta_internal"]
    assert ok(await chosen.post("/jobs", json=hidden))["id"] == by_host.id
    assert refusal(await chosen.post("/jobs", json=draw())) == (404, "PATTERN_NOT_REGISTERED")


async def test_a_plan_reaches_only_exposed_patterns(runtime, ada):
    def plan(pattern, input):
        steps, output = [{"id": "a", "pattern": pattern, "input": input}], {"values": {"said": "$a.text"}}
        return {"patternId": "meta_plan", "input": {"steps": steps, "output": output}}

    runtime.registry.register(create_plan_meta(runtime.registry))
    writing = plan("text-generation", {"prompt": "hello"})
    assert (await settled(runtime, ada, writing)).status == "done"
    assert refusal(await ada.post("/jobs", json=plan("meta_internal", {}))) == (404, "PATTERN_NOT_REGISTERED")
    narrow = client_for(app_for(runtime, patterns=["meta_plan"]), "ada")
    assert refusal(await narrow.post("/jobs", json=writing)) == (404, "PATTERN_NOT_REGISTERED")


async def test_no_request_raises_the_budget_past_the_policy():
    models = fake_models()
    async with runtime_with(models=models, policy=Policy(budget=0.3, prices={"fake": 0.25})) as runtime:
        ada = client_for(app_for(runtime), "ada")
        assert ok(await ada.post("/quote", json=draw()))["total"] == 0.25
        job = await settled(runtime, ada, {**PICK, "budget": 100})
        resumed = await runtime.wait_job(ok(await ada.post(f"/jobs/{job.id}/resume", json={"budget": 100}))["id"])
    assert (job.error.code, resumed.error.code, len(models.calls)) == ("BUDGET_EXCEEDED", "BUDGET_EXCEEDED", 1)


async def test_bad_bodies_are_refused_with_a_code_and_start_nothing():
    async def endless():
        while True:
            yield b" " * 600

    async with runtime_with() as runtime:
        ada = client_for(app_for(runtime, max_json_bytes=1000), "ada")
        for content, expected in [
            (b"{", (400, "JSON_INVALID")),
            (b"[" * 900, (400, "JSON_INVALID")),
            (b'{"patternId": "\\ud800"}', (400, "JSON_INVALID")),
            (b'{"patternId": "\xff"}', (400, "JSON_INVALID")),
            (b'{"patternId": "meta_pick", "budget": NaN}', (400, "JSON_INVALID")),
            (b'{"patternId": "meta_pick", "budget": 1e999}', (422, "INPUT_VALIDATION_FAILED")),
            (b'{"patternId": "meta_pick", "budget": true}', (422, "INPUT_VALIDATION_FAILED")),
            (b'{"patternId": "meta_pick", "input": {"topic": 3}}', (422, "INPUT_VALIDATION_FAILED")),
            (b'{"patternId": "meta_pick", "input": ' + b"[" * 150 + b"]" * 150 + b"}", (422, "INPUT_TOO_DEEP")),
            (b"", (422, "INPUT_VALIDATION_FAILED")),
            (b" " * 1001, (413, "INPUT_TOO_LARGE")),
            (endless(), (413, "INPUT_TOO_LARGE")),
        ]:
            response = await ada.post("/jobs", content=content, headers={"content-type": "application/json"})
            assert refusal(response) == expected, content
        as_text = await ada.post("/jobs", content=b'{"patternId": "meta_pick"}', headers={"content-type": "text/plain"})
        assert refusal(as_text) == (415, "CONTENT_TYPE_UNSUPPORTED")
        assert (await runtime.list_jobs()).jobs == []
        with_bom = b'\xef\xbb\xbf{"pattern_id": "meta_pick"}'
        ok(await ada.post("/jobs", content=with_bom, headers={"content-type": "application/json; charset=utf-8"}))


async def test_a_stores_failure_is_logged_and_not_shown(runtime, ada, monkeypatch, caplog):
    async def full(source):
        raise StoreError("/srv/secret/media is full.")

    monkeypatch.setattr(runtime.media, "put", full)
    response = await ada.post("/assets", content=b"x")
    assert refusal(response) == (503, "STORE_UNAVAILABLE")
    assert "/srv/secret" not in response.text
    assert "/srv/secret" in caplog.text


async def test_a_runtime_that_only_hands_jobs_to_a_worker(tmp_path):
    class Engine:
        async def wake(self, job_id):
            woken.put_nowait(job_id)

        async def aclose(self):
            pass

    woken = asyncio.Queue()
    async with (
        runtime_with(store=SqliteJobStore(tmp_path / "jobs.db"), models=[], engine=Engine()) as front,
        runtime_with(store=SqliteJobStore(tmp_path / "jobs.db"), media=front.media, engine=Engine()) as worker,
    ):
        ada = client_for(app_for(front), "ada")
        path = "/jobs/" + ok(await ada.post("/jobs", json=PICK))["id"]
        assert ok(await ada.get(path))["projection"]["status"] == "queued"
        following = asyncio.create_task(ada.get(f"{path}/events"))
        answer = first_option(await worker.drive(await woken.get(), token=1))
        assert (await ada.get(f"/assets/{answer['answer']['chosen']}")).status_code == 200
        ok(await ada.post(f"{path}/answers", json=answer))
        await worker.drive(await woken.get(), token=2)
        assert [event["type"] async for _, event in events_of(await following)][-1] == "job:completed"


def test_openapi_is_typed(app):
    document = app.openapi()
    schemas = document["components"]["schemas"]
    assert set(schemas["JobRequest"]["properties"]) == {
        "patternId",
        "input",
        "assets",
        "idempotencyKey",
        "budget",
        "fresh",
    }
    assert {"projection", "spend", "waiting", "outcome"} <= set(schemas["JobDetail"]["properties"])
    assert "HTTPValidationError" not in schemas
    for path, methods in document["paths"].items():
        for operation in methods.values():
            assert all(kind for kind in operation["responses"]["200"]["content"].values()), path
            assert operation["responses"]["4XX"]["content"]["application/json"]["schema"]["$ref"].endswith("Problem")


def test_the_session_dependency_is_required(runtime):
    with pytest.raises(TypeError):
        create_router(runtime)
    with pytest.raises(InputError, match="function as session"):
        create_router(runtime, session=None)
