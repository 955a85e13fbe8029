import json
import re

import pytest

from orchestral_adapters.fake import fake_models
from orchestral_core import Asset, ExecutionContext, ProviderError, meta
from orchestral_patterns import atomic_patterns, create_plan_meta, text_generation
from orchestral_runtime import DirectoryMediaStore
from orchestral_runtime.sqlite import SqliteJobStore
from tests.hosts.web.helpers import (
    PNG,
    Pictures,
    Topic,
    app_for,
    client_for,
    draw,
    edit,
    first_option,
    ok,
    refusal,
    runtime_with,
    settled,
)

PICK = {"patternId": "meta_pick"}
NOBODYS = "sha256-" + "0" * 64


def routes_of(app):
    return {(method.upper(), path) for path, methods in app.openapi()["paths"].items() for method in methods}


async def test_every_route_keeps_two_sessions_apart(runtime, app, ada, bob):
    photo = ok(await ada.post("/assets", content=PNG))["assetId"]
    job = await settled(runtime, ada, PICK)
    step = (await runtime.spend(job.id)).entries[0].job_id
    draft = first_option(job)["answer"]["chosen"]
    await settled(runtime, ada, draw())
    untested = routes_of(app)

    async def as_bob(method, route, id="", **request):
        untested.discard((method, route))
        return await bob.request(method, re.sub(r"{.*}", id, route), **request)

    for method, route, body in [
        ("GET", "/jobs/{job_id}", None),
        ("GET", "/jobs/{job_id}/events", None),
        ("GET", "/jobs/{job_id}/ag-ui", None),
        ("POST", "/jobs/{job_id}/answers", first_option(job)),
        ("POST", "/jobs/{job_id}/cancel", None),
        ("POST", "/jobs/{job_id}/resume", {"redo": ["draft-0"]}),
        ("POST", "/jobs/{job_id}/resume/quote", None),
        ("GET", "/jobs/{job_id}/takes", None),
    ]:
        absent = await as_bob(method, route, "absent", json=body)
        for id in (job.id, step):
            response = await as_bob(method, route, id, json=body)
            assert refusal(response) == (404, "JOB_NOT_FOUND")
            assert response.text.replace(id, "absent") == absent.text
    absent = await as_bob("GET", "/assets/{asset_id}", NOBODYS)
    for id in (photo, draft):
        assert (await ada.get(f"/assets/{id}")).status_code == 200
        assert (await as_bob("GET", "/assets/{asset_id}", id)).text.replace(id, NOBODYS) == absent.text
        assert (await bob.head(f"/assets/{id}", headers={"if-none-match": f'"{id}"'})).status_code == 404
        for route in ("/jobs", "/quote"):
            assert refusal(await as_bob("POST", route, json=edit(id))) == (404, "ASSET_NOT_FOUND")
    answer = {"interruptId": f"{job.waiting[0].id}@1", "status": "resolved", "payload": first_option(job)["answer"]}
    run = {"threadId": "t", "runId": "r", "messages": [], "resume": [answer]}
    assert refusal(await as_bob("POST", "/ag-ui/{pattern_id}", "meta_pick", json=run)) == (404, "JOB_NOT_FOUND")
    assert ok(await as_bob("GET", "/jobs", params={"sessionId": "ada", "session_id": "ada"}))["jobs"] == []
    assert ok(await ada.post("/quote", json=draw()))["lines"][0]["status"] == "reused"
    assert ok(await bob.post("/quote", json=draw()))["lines"][0]["status"] != "reused"
    assert ok(await as_bob("GET", "/patterns")) == ok(await ada.get("/patterns"))
    assert ok(await as_bob("POST", "/assets", content=PNG + b"bob's"))["handle"] == "image_1"

    own = await settled(runtime, bob, PICK)
    assert own.id != job.id
    assert refusal(await bob.post(f"/jobs/{own.id}/answers", json=first_option(job))) == (404, "ASK_NOT_FOUND")
    assert await runtime.poll_job(job.id) == job
    assert untested == set()


async def test_every_route_refuses_a_missing_or_empty_session(app):
    for user in (None, "", " "):
        for method, route in routes_of(app):
            response = await client_for(app, user).request(method, re.sub(r"{.*}", "x", route))
            assert refusal(response) == (401, "SESSION_REQUIRED"), route


async def test_a_session_that_is_no_string_is_the_hosts_error(runtime):
    response = await client_for(app_for(runtime, session=lambda: object()), None).get("/jobs")
    assert refusal(response) == (500, "SESSION_INVALID")


async def test_a_request_cannot_set_the_hosts_fields(ada):
    fields = {"sessionId": "bob", "session_id": "bob", "assetContextId": "bob", "resumeFromRunId": "x", "stepKey": "x"}
    fields |= {"stepIndex": 1, "stepIdNamespace": "x", "jobKind": "agent", "resolveHints": {}, "providerOptions": {}}
    for name, value in fields.items():
        response = await ada.post("/jobs", json=draw(**{name: value}))
        assert (response.status_code, response.json()["details"]["issues"][0]["path"]) == (422, [name])


async def test_explicit_keys_hold_within_a_session_only(runtime, app):
    async def start(user, key, prompt="a fox"):
        return ok(await client_for(app, user).post("/jobs", json=draw(prompt, idempotencyKey=key)))["id"]

    by_host = await runtime.submit_job(draw(idempotencyKey="c"))
    ids = [await start(user, key) for user, key in [("a:b", "c"), ("a", "b:c"), ("a", "c"), ("b", "c")]]
    assert len({by_host.id, *ids}) == 5
    assert await start("a", "c", "an owl") == ids[2]


async def test_writing_anothers_id_gives_nothing(runtime, ada, bob):
    runtime.registry.register(create_plan_meta(runtime.registry))
    photo = ok(await ada.post("/assets", content=PNG))["assetId"]
    step = {"id": "a", "pattern": "meta_echo", "input": {"topic": photo}}
    for spec in [
        {"patternId": "meta_echo", "input": {"topic": photo}},
        {"patternId": "meta_echo", "input": {"topic": photo.upper()}},
        {"patternId": "meta_pick", "input": {"deep": [{f"see {photo}.": 1}]}},
        {"patternId": "meta_plan", "input": {"steps": [step], "output": {"assets": []}}},
        {**edit(photo), "assets": {"source": {"assetId": photo, "modality": "image"}}},
    ]:
        assert refusal(await bob.post("/jobs", json=spec)) == (404, "ASSET_NOT_FOUND")
    by_handle = {"patternId": "image-to-image", "input": {"prompt": "x", "references": {"source": "image_1"}}}
    assert refusal(await bob.post("/jobs", json=by_handle)) == (422, "HANDLE_NOT_FOUND")

    job = await settled(runtime, bob, {"patternId": "meta_echo", "input": {"topic": "ask"}})
    answer = {"askId": job.waiting[0].id, "answer": photo}
    assert refusal(await bob.post(f"/jobs/{job.id}/answers", json=answer)) == (422, "ASK_ANSWER_INVALID")
    assert (await bob.get(f"/assets/{photo}")).status_code == 404
    assert (await settled(runtime, ada, {"patternId": "meta_echo", "input": {"topic": photo}})).status == "done"


@meta("meta_trusting")
async def trusting(input: Topic, ctx: ExecutionContext) -> Pictures:
    """Takes an asset from a model's reply."""
    reply = await text_generation(ctx, {"prompt": input.topic})
    return Pictures(assets=[Asset(asset_id=json.loads(reply.text).lower(), modality="image")])


@pytest.mark.parametrize("spell", [str, str.upper, lambda id: "".join(f"\\u{ord(char):04X}" for char in id)])
async def test_a_model_cannot_spell_out_the_id_of_another_sessions_media(spell):
    models = fake_models()
    async with runtime_with(models=models, patterns=[*atomic_patterns(), trusting]) as runtime:
        ada, bob = (client_for(app_for(runtime), user) for user in ("ada", "bob"))
        photo = ok(await ada.post("/assets", content=PNG))["assetId"]
        models["text-generation"].script.extend([f'"{spell(photo)}"', f'"{photo}"'])
        job = await settled(runtime, bob, {"patternId": "meta_trusting", "input": {"topic": photo[::-1]}})
        assert job.output["assets"][0]["assetId"] == "[asset]"
        assert (await bob.get(f"/assets/{photo}")).status_code == 404
        own = await settled(runtime, ada, {"patternId": "meta_trusting", "input": {"topic": photo}})
        assert own.output["assets"][0]["assetId"] == photo


async def test_a_session_keeps_its_media_across_a_restart_until_it_is_deleted(tmp_path):
    def durable(**options):
        store, media = SqliteJobStore(tmp_path / "jobs.db"), DirectoryMediaStore(tmp_path / "media")
        return runtime_with(store=store, media=media, **options)

    second_fails = fake_models(scripts={"text-to-image": [PNG + b"draft", ProviderError(kind="refused")]})
    async with durable(models=second_fails) as runtime:
        ada = client_for(app_for(runtime), "ada")
        photo = ok(await ada.post("/assets", content=PNG))["assetId"]
        (draft,) = (await settled(runtime, ada, PICK)).error.produced_assets
        for n in range(55):
            await runtime.submit_job({"patternId": "meta_internal", "input": {"topic": str(n)}, "sessionId": "ada"})
    async with durable() as runtime:
        app = app_for(runtime)
        ada, bob = client_for(app, "ada"), client_for(app, "bob")
        assert [(await ada.get(f"/assets/{id}")).content for id in (photo, draft)] == [PNG, PNG + b"draft"]
        ok(await bob.post("/assets", content=PNG + b"draft"))
        ok(await bob.post("/assets", content=PNG))
        await runtime.delete_session("ada")
        for id in (photo, draft):
            assert [(await client.get(f"/assets/{id}")).status_code for client in (ada, bob)] == [404, 200]


async def test_downloading_does_not_keep_media_from_being_pruned(runtime, ada):
    made = (await settled(runtime, ada, draw())).output["assets"][0]["assetId"]
    assert (await ada.get(f"/assets/{made}")).status_code == 200
    assert (await runtime.prune(0)).media == 1


async def test_range_requests_do_not_read_the_sessions_history(runtime, ada, monkeypatch):
    photo = ok(await ada.post("/assets", content=PNG))["assetId"]
    made = (await settled(runtime, ada, draw())).output["assets"][0]["assetId"]
    for id in (photo, made):
        await ada.get(f"/assets/{id}")
    for holder, name in [(runtime, "list_jobs"), (runtime, "events"), (runtime.assets, "list_context")]:
        monkeypatch.setattr(holder, name, None)
    for id in (photo, made):
        assert (await ada.get(f"/assets/{id}", headers={"range": "bytes=1-3"})).content == b"PNG"
