import asyncio

import pytest

from orchestral_adapters.fake import HANG, fake_model, fake_models
from orchestral_core import DispatchContext, DispatchResult, InputError, JobSpec, ProviderError
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.atomics import atomic_patterns
from orchestral_runtime import InlineRuntime


@pytest.fixture
def ctx():
    return DispatchContext(media=InMemoryMediaStore())


async def test_a_script_is_played_in_order_and_then_the_fake_answers(ctx):
    async def echo(input, ctx):
        return input["prompt"].upper()

    model = fake_model("text-generation", script=["set", {"a": [1]}, echo, DispatchResult({"text": "whole"}), None])
    texts = [(await model.call({"prompt": "hi"}, ctx)).output["text"] for _ in range(6)]
    assert texts[:4] == ["set", '{"a": [1]}', "HI", "whole"]
    assert all(text.startswith("The ") for text in texts[4:])


async def test_reply_answers_every_call_after_the_script(ctx):
    model = fake_model("text-generation", reply="always")
    model.script.append("first")
    assert [(await model.call({}, ctx)).output["text"] for _ in range(3)] == ["first", "always", "always"]


async def test_scripted_media_is_stored(ctx, tmp_path):
    (path := tmp_path / "a.png").write_bytes(b"from a file")
    model = fake_model("text-to-image", script=[b"bytes", [path, await ctx.media.put(b"stored")], []])
    outputs = [(await model.call({}, ctx)).output for _ in range(3)]
    stored = [[await ctx.media.read(asset["assetId"]) for asset in output["assets"]] for output in outputs]
    assert stored == [[b"bytes"], [b"from a file", b"stored"], []]


async def test_a_failure_is_recorded_and_takes_no_take(ctx):
    model = fake_model("text-to-image", script=[ProviderError(kind="transient"), TimeoutError])
    for error in (ProviderError, TimeoutError):
        with pytest.raises(error):
            await model.call({}, ctx)
    assert await model.call({}, ctx) == await fake_model("text-to-image").call({}, ctx)
    assert [call.status for call in model.calls] == ["failed", "failed", "done"]


async def test_the_runtime_falls_back_from_one_fake_to_the_next():
    first = fake_model("text-to-image", id="acme:draw", reply=ProviderError(kind="unusable"))
    models = fake_models({"text-to-image": 0.04})
    async with InlineRuntime(models=[first, *models], patterns=atomic_patterns()) as runtime:
        job = await runtime.submit_job(JobSpec(pattern_id="text-to-image", input={"prompt": "a fox", "size": "8x8"}))
    assert (job.output["model"], job.output["cost"]) == ("fake:text-to-image", 0.04)
    assert [(call.model, call.input) for call in first.calls] == [("acme:draw", {"prompt": "a fox", "size": "8x8"})]
    assert [call.output for call in models.calls] == [job.output]


async def test_a_call_hangs_until_it_is_cancelled(ctx):
    model = fake_models(scripts={"text-to-video": [HANG]})["text-to-video"]
    call = asyncio.create_task(model.call({}, ctx))
    await model.wait_for_calls(1)
    assert model.calls[0].status == "running"
    call.cancel()
    await asyncio.wait([call])
    assert model.calls[0].status == "cancelled"


async def test_calls_to_a_set_of_fakes_are_listed_in_order(ctx):
    models, order = fake_models(), ["text-generation", "text-to-image", "text-generation"]
    for capability in order:
        await models[capability].call({}, ctx)
    assert [call.capability for call in models.calls] == order
    assert [call.capability for call in models.without("text-generation").calls] == ["text-to-image"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: fake_model("text-to-img"),
        lambda: fake_models({"text-to-img": 1}),
        lambda: fake_models(scripts={"text-to-img": []}),
        lambda: fake_model("text-generation", script="one reply"),
    ],
)
def test_a_mistake_in_the_set_up_is_refused(build):
    with pytest.raises(InputError):
        build()
