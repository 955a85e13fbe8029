"""Recording real adapters against their mocks, and replaying with the mocks stopped."""

import asyncio
import json
import shutil

import pytest
from pydantic import BaseModel

from orchestral_adapters.fake import fake_chat, fake_model, fake_models, record_models, replay_models
from orchestral_core import DispatchContext, InputError, JobSpec, OutputError, ResolvedAssetRef, meta, model
from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore
from orchestral_patterns import text_generation
from tests.adapters.mocks.media import JPEG, PNG
from tests.adapters.mocks.server import KEY, Reply
from tests.adapters.providers.vendors import VENDORS, ledger, made, run_one, runtime_of, second_model
from tests.runtime.agents.helpers import Harness, draw, edit, finish, task

SIGNATURE = "0a1b2c3d4e5f"


def ask(prompt="a fox", **fields):
    return JobSpec(pattern_id="text-generation", input={"prompt": prompt, **fields})


async def outcome(models, spec, **options):
    async with runtime_of(*models, **options) as runtime:
        job = await runtime.submit_job(spec)
        return job.output, job.error and job.error.code, await made(runtime, job), (await runtime.spend(job.id)).total


def contents(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


async def record(folder, *specs):
    with record_models([fake_model("text-generation")], folder) as models:
        return [await outcome(models, spec) for spec in specs]


@pytest.mark.parametrize("name", VENDORS)
async def test_a_run_replays_with_the_mock_stopped_and_the_recording_holds_no_key(name, tmp_path):
    vendor, policy = VENDORS[name], {"prices": {name: 0.25}}
    with vendor.mock() as mock, record_models([vendor.model(mock.url)], tmp_path) as models:
        mock.next("order", mock.busy)
        recorded = await outcome(models, vendor.spec, policy=policy)
    with replay_models(tmp_path) as models:
        assert await outcome(models, vendor.spec, policy=policy) == recorded
    assert recorded[1:] == (None, [vendor.media], 0.25)
    assert KEY.encode() not in contents(tmp_path) and b"127.0.0.1" not in contents(tmp_path)


async def test_secrets_and_signed_links_are_left_out_wherever_they_appear(tmp_path):
    link, page = f"https://ada:hunter2@cdn.test/a.png?X-Amz-Signature={SIGNATURE}", "https://site.test/watch?v=1"

    @model("acme:echo", "text-generation", secrets=[KEY])
    async def echo(input, ctx):
        ctx.delta(KEY[:9])
        ctx.delta(KEY[9:])
        return f"{KEY} {link} {page} {input.prompt} https://cdn.test/b?v=1\\u0026sig={SIGNATURE}"

    spec = ask(f"the-policys-secret {link}", providerOptions={"openai_api_key": "a-third-key"})
    policy = {"secrets": ["the-policys-secret"]}
    with record_models([echo], tmp_path) as models:
        await outcome(models, spec, policy=policy)
    for secret in (KEY[:9], KEY[9:], SIGNATURE, "hunter2", "the-policys-secret", "a-third-key"):
        assert secret.encode() not in contents(tmp_path)
    with replay_models(tmp_path) as models:
        output, *_ = await outcome(models, spec, policy=policy)
    assert output["text"].startswith(f"[redacted] https://cdn.test/a.png {page}")


async def test_a_request_that_was_not_recorded_shows_the_nearest_and_reaches_no_other_model(tmp_path):
    await record(tmp_path, ask("a grey wolf at night"), ask("a red fox in snow"), ask("two owls"))
    second, paid = second_model("text-generation", "paid")
    with pytest.raises(OutputError, match="RECORDING_MISSING") as raised, replay_models(tmp_path) as models:
        policy = {"fallback_on": ["invalid_input", "refused"], "uncertain_calls": "repeat", "prices": {"fake": 1}}
        seen = await outcome([*models, second], ask("a red fox in rain"), policy=policy)
    assert (seen, paid) == ((None, "RECORDING_MISSING", [], 0), [])
    assert 'input.prompt\n    recorded:  "a red fox in snow"\n    requested: "a red fox in rain"' in str(raised.value)


async def test_ignored_fields_need_not_match(tmp_path):
    recorded = await record(tmp_path, ask(seed=1))
    with replay_models(tmp_path, ignore=["seed"]) as models:
        assert [await outcome(models, ask(seed=2))] == recorded


async def test_equal_calls_get_their_own_takes_until_those_run_out(tmp_path):
    first, second = await record(tmp_path, ask(), ask())
    with pytest.raises(OutputError, match="more often than in the recording"), replay_models(tmp_path) as models:
        replayed = [await outcome(models, ask()) for _ in range(3)]
    assert first != second and replayed[:2] == [first, second]


async def test_concurrent_calls_finish_in_the_recorded_order(tmp_path):
    class Words(BaseModel):
        words: list[str]

    @meta("meta_race")
    async def race(input: Words, ctx) -> list[str]:
        steps = [asyncio.ensure_future(text_generation(ctx, {"prompt": word})) for word in input.words]
        return [(await step).text for step in asyncio.as_completed(steps)]

    turns = {word: asyncio.Event() for word in "abc"}

    @model("acme:slow", "text-generation")
    async def last_first(input, ctx):
        if input.prompt != "c":
            await turns[input.prompt].wait()
        return input.prompt

    async def run(models):
        async with runtime_of(*models, patterns=[race]) as runtime:
            job = await runtime.start_job({"pattern_id": race.id, "input": {"words": [*"abc"]}})
            waiting = [turns["a"], turns["b"]]
            async for event in runtime.events(job.id):
                if event.type == "job:step" and waiting:
                    waiting.pop().set()
            return (await runtime.wait_job(job.id)).output

    with record_models([last_first], tmp_path) as models:
        assert await run(models) == [*"cba"]
    with replay_models(tmp_path) as models:
        assert await run(models) == [*"cba"]


async def test_an_agent_replays_its_turns_tools_and_streamed_text(tmp_path):
    async def run(models):
        async with Harness(models=models).runtime as runtime:
            job, events = await runtime.start_job(task()), []
            runtime.subscribe(job.id, events.append)
            job = await runtime.wait_job(job.id)
            return job.status, await made(runtime, job), [event.text for event in events if event.type == "job:delta"]

    chat = fake_chat([["Two foxes.", draw(), draw("a cub")], edit("image_2"), finish("image_1", "image_3")])
    with record_models([chat, *fake_models(vary="always")], tmp_path) as models:
        status, pictures, deltas = await run(models)
    with replay_models(tmp_path) as models:
        assert await run(models) == (status, pictures, deltas)
    assert (status, len(pictures), deltas) == ("done", 2, ["Two ", "foxes."])


async def test_input_media_is_matched_by_its_content(tmp_path):
    class NamedStore(InMemoryMediaStore):
        async def read(self, asset_id):
            return {"upload-7": PNG}[asset_id]

    with record_models([fake_model("image-to-text")], tmp_path) as models:
        job, _ = await run_one(models[0], {}, source=[PNG])
    (request,) = [json.loads(path.read_bytes())["request"] for path in tmp_path.glob("image-to-text-*")]
    with replay_models(tmp_path) as (replayed,):
        assets = [ResolvedAssetRef(slot="source", asset_id="upload-7", modality="image")]
        ctx = DispatchContext(media=NamedStore(), pattern_id="image-to-text", assets=assets)
        assert (await replayed.call(request["input"], ctx)).output == job.output
    with pytest.raises(OutputError, match=r"media\[0\].assetId"), replay_models(tmp_path) as (replayed,):
        await run_one(replayed, {}, source=[JPEG])


@pytest.mark.parametrize(
    ("name", "stage", "fault", "code"),
    [
        ("openai", "order", "refused", "PROVIDER_REFUSED"),
        ("openai", "order", "empty", "PROVIDER_RESULT_EMPTY"),
        ("openai", "order", Reply(b"", 500), "CALL_OUTCOME_UNKNOWN"),
        ("openai", "order", "busy", None),
        ("replicate", "poll", "failed", None),
        ("replicate", "poll", "busy", "PROVIDER_TRANSIENT"),
    ],
)
async def test_an_error_replays_with_the_same_fallback_and_ledger(name, stage, fault, code, tmp_path):
    async def run(models):
        async with runtime_of(*models, policy={"prices": {name: 1, "other": 2}}) as runtime:
            job = await runtime.submit_job(vendor.spec)
            return job.error and job.error.code, await ledger(runtime, job)

    vendor, (second, _) = VENDORS[name], second_model("text-to-image", JPEG)
    with vendor.mock() as mock, record_models([vendor.model(mock.url), second], tmp_path) as models:
        mock.always(stage, getattr(mock, fault) if isinstance(fault, str) else fault)
        recorded = await run(models)
    with replay_models(tmp_path) as models:
        assert await run(models) == recorded
    assert recorded[0] == code


async def test_recording_again_pays_only_for_new_and_failed_requests(tmp_path):
    writer = fake_model("text-generation", script=["kept", RuntimeError("down")])
    for prompts in ("ab", "abc"):
        with record_models([writer], tmp_path) as models:
            recorded = [await outcome(models, ask(prompt)) for prompt in prompts]
    with replay_models(tmp_path) as models:
        assert [await outcome(models, ask(prompt)) for prompt in "abc"] == recorded
    assert [call.input["prompt"] for call in writer.calls] == [*"abbc"]


async def test_a_replayed_result_does_not_serve_the_real_model(tmp_path):
    store, (real, paid) = InMemoryJobStore(), second_model("text-generation", "paid")
    with record_models([real], tmp_path) as models:
        await outcome(models, ask())
    with replay_models(tmp_path) as models:
        await outcome(models, ask(), store=store)
    await outcome([real], ask(), store=store)
    assert len(paid) == 2


async def test_a_reply_that_cannot_be_saved_still_reaches_its_job(tmp_path):
    folder = tmp_path / "recording"
    with pytest.raises(OSError), record_models([fake_model("text-generation", reply="paid")], folder) as models:
        shutil.rmtree(folder)
        folder.touch()
        output, *_ = await outcome(models, ask())
    assert output["text"] == "paid"


async def test_a_checkout_with_crlf_and_a_bom_replays(tmp_path):
    recorded = await record(tmp_path, ask("un caf\u00e9\nnoir"))
    for path in tmp_path.glob("*.json"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    with replay_models(tmp_path) as models:
        assert [await outcome(models, ask("un cafe\u0301\r\nnoir"))] == recorded


@pytest.mark.parametrize(
    ("files", "content"), [("media/*", "version https://git-lfs"), ("text-*", "<<<<<<< HEAD"), ("models.json", "{}")]
)
async def test_a_damaged_file_is_named(files, content, tmp_path):
    spec = VENDORS["openai"].spec
    with record_models([fake_model("text-to-image")], tmp_path) as models:
        await outcome(models, spec)
    (path,) = tmp_path.glob(files)
    path.write_text(content)
    with pytest.raises((InputError, OutputError), match=path.name) as raised, replay_models(tmp_path) as models:
        await outcome(models, spec)
    assert raised.value.code == "RECORDING_DAMAGED"


def test_a_wrong_folder_is_refused(tmp_path):
    (tmp_path / "package.json").write_text("{}")
    with pytest.raises(InputError, match="no recording"), replay_models(tmp_path):
        pass
    with pytest.raises(InputError, match="folder of its own"), record_models([], tmp_path):
        pass
