"""Estimates for a pipeline, a redo and a resume, against what is then billed."""

import httpx
import pytest

from orchestral_adapters.fake import fake_models
from orchestral_core import ExecutionContext, Policy, WireModel, meta
from orchestral_core.quote import ExpectedCalls
from orchestral_hosts.web import create_app
from orchestral_patterns import atomic_patterns, text_generation, text_to_image, text_to_speech
from orchestral_runtime import InlineRuntime

PRICES = {"fake:text-generation": 0.01, "fake:text-to-image": 0.1, "fake:text-to-speech": 1.0}
CALLS = [
    ExpectedCalls("text-generation", {"prompt": "An idea."}),
    ExpectedCalls("text-to-image", {"prompt": "A picture."}, 1, 3),
    ExpectedCalls("text-to-speech", {"text": "A line."}),
    ExpectedCalls("text-to-audio", {"prompt": "Music."}, is_optional=True),
]
POSTER = {"patternId": "meta_poster"}


class Nothing(WireModel):
    pass


@meta("meta_poster", expected_calls=lambda _: CALLS)
async def poster(input: Nothing, ctx: ExecutionContext) -> Nothing:
    idea = await text_generation(ctx, {"prompt": "An idea."}, step_id="idea")
    await text_to_image(ctx, {"prompt": idea.text}, step_id="draw")
    await text_to_speech(ctx, {"text": "A line."}, step_id="say")
    return Nothing()


def runtime_with(prices):
    models = fake_models().without("text-to-audio")
    return InlineRuntime(models=models, patterns=[*atomic_patterns(), poster], policy=Policy(prices=prices))


@pytest.fixture
async def call():
    async with runtime_with(PRICES) as runtime:
        transport = httpx.ASGITransport(create_app(runtime))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:

            async def call(path, body=None):
                reply = (await client.request("GET" if body is None else "POST", path, json=body)).json()
                return await runtime.wait_job(reply["id"]) if "id" in reply else reply

            yield call


async def test_an_estimate_leaves_out_an_optional_call_that_nothing_serves(call):
    quote = await call("/quote", POSTER)
    assert (quote["total"], quote["estimate"]) == (None, {"low": 1.11, "high": 1.31})


async def test_there_is_no_estimate_if_a_call_has_no_price():
    async with runtime_with({"fake:text-generation": 0.01}) as runtime:
        assert (await runtime.quote(POSTER)).bounds is None


async def test_a_resume_is_quoted_at_what_is_missing(call):
    job = await call("/jobs", {**POSTER, "budget": 0.5})
    assert await call(f"/jobs/{job.id}/resume/quote", {}) == {"low": 1.0, "high": 1.2, "spent": 0.11, "budget": 0.5}
    assert (await call(f"/jobs/{job.id}/resume", {"budget": 1.11})).status == "done"


async def test_each_redo_costs_what_was_quoted_and_is_a_take_of_its_own(call):
    job = await call("/jobs", POSTER)
    for step, bounds in [("say", (1.0, 1.0)), ("say", (1.0, 1.0)), ("idea", (0.01, 1.11))]:
        quote = await call(f"/jobs/{job.id}/resume/quote", {"redo": [step]})
        assert (quote["low"], quote["high"]) == bounds
        job = await call(f"/jobs/{job.id}/resume", {"redo": [step]})
    takes = [(take["redo"], round(take["total"], 2)) for take in await call(f"/jobs/{job.id}/takes")]
    assert takes == [([], 1.11), (["say"], 1.0), (["say"], 1.0), (["idea"], 0.11)]
