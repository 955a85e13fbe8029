"""Checking a request, and keying it."""

import asyncio
import base64
import datetime
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic import BaseModel, Field

from orchestral_core import (
    DispatchResult,
    ExecutionContext,
    InputError,
    JobFailed,
    JobSpec,
    Middleware,
    OrchestralError,
    Permission,
    Policy,
    meta,
)
from orchestral_patterns import TextToImageInput, atomic_patterns, text_to_image
from orchestral_runtime import derive_idempotency_key
from tests.runtime.helpers import Line, Provider, Said, make_runtime, recipe, request, said, say

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


def test_the_key_equals_the_reference_check_value():
    key = derive_idempotency_key(JobSpec(pattern_id="text-to-image", input={"prompt": "fox", "n": 1}))
    assert key == "edd16471854de0669f4508f1440daaea30aa588b246238b6e657153d3893d0ab"


def test_equal_requests_have_one_key():
    def key(input, **fields):
        return derive_idempotency_key(JobSpec(pattern_id="p", input=input, **fields))

    assert key({"a": 1.0, "b": "v1.0"}) == key({"b": "v1.0", "a": 1}) != key({"a": 1.5, "b": "v1.0"})
    assert key(TextToImageInput(prompt="fox")) == key({"prompt": "fox"}) == key({"prompt": "fox"}, provider_options={})
    assert key({"__proto__": 1}) != key({"__proto__": 2})


async def test_a_thousand_identical_submits_make_one_call(open_store):
    provider = Provider()
    async with make_runtime(provider, store=open_store()) as runtime:
        jobs = await asyncio.gather(*(runtime.submit_job(request()) for _ in range(1000)))
    assert provider.calls == ["x"]
    assert [job.output["text"] for job in jobs] == ["x!1"] * 1000


async def test_options_and_exclusions_are_part_of_the_request():
    first, second = Provider("acme:one"), Provider("acme:two")
    async with make_runtime(first, second) as runtime:
        await runtime.submit_job(request())
        await runtime.submit_job(request(provider_options={"quality": "high"}))
        await runtime.submit_job(request(resolve_hints={"excludeModel": ["acme:one"]}))
    assert (first.calls, second.calls) == (["x", "x"], ["x"])


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"in": value}
    return value


def circular():
    value = {}
    value["self"] = value
    return value


@pytest.mark.parametrize(
    ("input", "code"),
    [
        ({"text": 5}, "INPUT_VALIDATION_FAILED"),
        ({"text": b"bytes"}, "IDEMPOTENCY_NOT_SERIALISABLE"),
        ({"text": "\ud800"}, "IDEMPOTENCY_NOT_SERIALISABLE"),
        ({"n": float("nan")}, "IDEMPOTENCY_NOT_SERIALISABLE"),
        ({"text": "é" * 5_000_000}, "INPUT_TOO_LARGE"),
        (nested(100), "INPUT_TOO_DEEP"),
        (nested(50_000), "INPUT_TOO_DEEP"),
        (circular(), "INPUT_TOO_DEEP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_is_refused_before_a_row_exists(input, code):
    runtime = make_runtime(Provider())
    with pytest.raises(InputError) as refused:
        await runtime.submit_job(JobSpec(pattern_id=say.id, input=input))
    assert refused.value.code == code
    assert await runtime.store.query() == []


async def test_an_unknown_pattern_names_the_nearest():
    with pytest.raises(OrchestralError, match="Did you mean 'test__say'"):
        await make_runtime().submit_job({"patternId": "test_say"})


class Dice(BaseModel):
    seed: int = Field(default_factory=lambda: random.getrandbits(40))


class Rolled(BaseModel):
    seed: int
    on: datetime.date


@meta("meta_dice")
async def dice(input: Dice, ctx: ExecutionContext) -> Rolled:
    await ctx.ask_user.confirm(f"Use {input.seed}?")
    return Rolled(seed=input.seed, on=datetime.date(2030, 1, 2))


async def test_defaults_are_filled_once_so_a_replay_sees_the_same_input():
    async with make_runtime(dice, ask_user="park") as runtime:
        job = await runtime.submit_job(JobSpec(pattern_id=dice.id))
        await runtime.answer(job.waiting[0].id, {"confirmed": True})
        assert (await runtime.wait_job(job.id)).output == {"seed": job.input["seed"], "on": "2030-01-02"}


async def test_an_input_that_is_handed_on_is_the_same_step_in_a_replay():
    @meta("meta_outer")
    async def outer(input: Line, ctx: ExecutionContext) -> Said:
        reply = await ctx.step(say, input)
        await ctx.ask_user.confirm("Go?")
        return reply

    async with make_runtime(Provider(), outer, ask_user="park") as runtime:
        job = await runtime.submit_job(JobSpec(pattern_id=outer.id))
        await runtime.answer(job.waiting[0].id, {"confirmed": True})
        assert (await runtime.wait_job(job.id)).output == {"text": "!1"}


async def test_run_gives_a_typed_output_or_raises_with_the_cause():
    boom = KeyError("boom")
    async with make_runtime(Provider(script={"bad": [boom]})) as runtime:
        assert (await runtime.run(say, {"text": "hi"})).text == "hi!1"
        with pytest.raises(JobFailed) as failed:
            await runtime.run(say, {"text": "bad"})
    assert failed.value.job.status == "error"
    assert failed.value.job.error.cause is boom


async def test_a_caller_that_stops_waiting_stops_nothing(open_store):
    gate = asyncio.Event()
    provider = Provider(script={"x": [gate]})
    async with make_runtime(provider, store=open_store()) as runtime:
        caller = asyncio.create_task(runtime.submit_job(request()))
        await asyncio.sleep(0)
        caller.cancel()
        gate.set()
        assert (await runtime.submit_job(request())).output["text"] == "x!1"


async def test_changing_a_returned_output_changes_nothing_stored():
    async with make_runtime(Provider()) as runtime:
        (await runtime.submit_job(request())).output["assets"].clear()
        assert len((await runtime.submit_job(request())).output["assets"]) == 1


async def test_a_code_that_is_no_string_is_not_the_jobs_code():
    error = RuntimeError("slow down")
    error.code = 429
    async with make_runtime(Provider(script={"x": [error]})) as runtime:
        assert (await runtime.submit_job(request())).error.code == "DISPATCH_EXECUTE_FAILED"


async def test_permission_is_checked_before_an_existing_result_is_given():
    allowed = [True]
    guarded = replace(say, check_permissions=lambda input, ctx: Permission(allowed[0], "revoked", "reauthorize"))

    @recipe()
    async def wrapper(ctx, text):
        return await said(ctx, "inner")

    provider = Provider()
    async with make_runtime(provider, guarded, wrapper) as runtime:
        first = await runtime.submit_job(request())
        await runtime.submit_job(request(wrapper, "a"))
        allowed[0] = False
        denied = await runtime.submit_job(request())
        assert (denied.error.code, denied.error.details, denied.output) == (
            "PERMISSION_DENIED",
            {"remedy": "reauthorize"},
            None,
        )
        assert (await runtime.submit_job(request(wrapper, "b"))).error.code == "PERMISSION_DENIED"
        allowed[0] = True
        assert (await runtime.submit_job(request())).id == first.id
    assert provider.calls == ["x", "inner"]


async def test_inline_media_moves_to_the_media_store_and_snake_case_is_respelled():
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"

    async def call(input, ctx):
        ctx.artifact(kind="image", uri=url)
        await asyncio.sleep(0.01)
        assets = [{"asset_id": "theirs", "modality": "image", "url": url}]
        return DispatchResult(
            {"modality": "image", "assets": assets, "cost": 0, "latency_ms": 1, "model": "a:b", "provider": "a"}
        )

    model = replace(Provider().model, capabilities=["text-to-image"], call=call)
    async with make_runtime(model, *atomic_patterns()) as runtime:
        (asset,) = (await runtime.run(text_to_image, {"prompt": "fox"})).assets
        job = await runtime.submit_job(JobSpec(pattern_id="text-to-image", input={"prompt": "fox"}))
        assert await runtime.media.read(asset.asset_id) == PNG
        assert job.output["latencyMs"] == 1
        assert "data:" not in "".join([text async for text in runtime.store.texts()])


async def test_what_middleware_returns_is_checked():
    spoiler = Middleware(after_dispatch=lambda job, output: {"text": 7})
    async with make_runtime(Provider(), middleware=[spoiler]) as runtime:
        assert (await runtime.submit_job(request())).error.code == "OUTPUT_SCHEMA_MISMATCH"


async def test_a_job_of_too_many_steps_is_refused():
    @recipe()
    async def endless(ctx, text):
        while True:
            await said(ctx, text)

    provider = Provider()
    async with make_runtime(provider, endless, policy=Policy(max_steps=20)) as runtime:
        assert (await runtime.submit_job(request(endless))).error.code == "STEP_LIMIT_EXCEEDED"
    assert len(provider.calls) == 20


def test_importing_starts_no_thread_and_loads_no_extra():
    program = """
import sys, threading
import orchestral_core, orchestral_patterns, orchestral_runtime, orchestral_runtime.sqlite, orchestral_adapters.fake
heavy = {"av", "PIL", "typer", "rich", "fastapi", "mcp", "psycopg", "boto3", "temporalio", "httpx", "numpy", "pytest"}
print(threading.active_count(), sorted(heavy & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 []\n"
