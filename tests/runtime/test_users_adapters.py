"""Adapters written in the obvious way, with no error handling, and the checks that come before any of them."""

import asyncio
import base64
import io

import httpx
import openai
import pytest
import requests

from orchestral_adapters.fake import fake_model, fake_models
from orchestral_core import ExecutionContext, InputError, JobSpec, Policy, meta, model
from orchestral_patterns import atomic_patterns, image_to_text, text_to_image
from orchestral_runtime import InlineRuntime
from tests.runtime.helpers import Line

URL = "http://127.0.0.1:9/v1"  # never reached: each client has a mock transport
ASK = JobSpec(pattern_id="text-generation", input={"prompt": "hi"})
UNKNOWN = "CALL_OUTCOME_UNKNOWN"


def transport(status):
    def answer(request):
        if status is None:
            raise httpx.ConnectError("refused", request=request)
        return httpx.Response(status, json={})

    return httpx.MockTransport(answer)


async def over_httpx(method, status):
    async with httpx.AsyncClient(transport=transport(status)) as client:
        (await client.request(method, URL)).raise_for_status()


async def over_requests(method, status):
    class Mock(requests.adapters.BaseAdapter):
        def send(self, request, **_):
            if status is None:
                raise requests.ConnectionError(request=request) from ConnectionRefusedError()
            response = requests.Response()
            response.status_code, response.request, response.url, response.raw = status, request, URL, io.BytesIO()
            return response

        def close(self):
            pass

    with requests.Session() as session:
        session.mount("http://", Mock())
        session.request(method, URL).raise_for_status()


async def over_openai(method, status):
    http = httpx.AsyncClient(transport=transport(status))
    async with openai.AsyncOpenAI(api_key="test", base_url=URL, max_retries=0, http_client=http) as client:
        await (client.images.generate(prompt="hi") if method == "POST" else client.responses.retrieve("id"))


async def outcome_of(call):
    """The job's error, how often the next model was paid, and the ledger's total."""
    second = fake_model("text-generation")
    models = [model("acme:first", "text-generation")(call), second]
    async with InlineRuntime(
        models=models, patterns=atomic_patterns(), policy=Policy(prices={"acme": 1, "fake": 2})
    ) as runtime:
        job = await runtime.submit_job(ASK)
        return job.error and job.error.code, len(second.calls), (await runtime.spend(job.id)).total


@pytest.mark.parametrize("send", [over_httpx, over_requests, over_openai])
@pytest.mark.parametrize(
    ("method", "status", "expected"),
    [
        *(("POST", status, (None, 1, 2)) for status in (None, 401, 429, 503)),
        *(("POST", status, (UNKNOWN, 0, None)) for status in (408, 500, 504)),
        ("POST", 400, ("DISPATCH_EXECUTE_FAILED", 0, 0)),
        *(("GET", status, (UNKNOWN, 0, None)) for status in (None, 403, 429, 503)),
    ],
)
async def test_an_http_error_is_classed_by_its_method_and_status(send, method, status, expected):
    async def call(input, ctx):
        await send(method, status)

    assert await outcome_of(call) == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        *((kind(), (UNKNOWN, 0, None)) for kind in (KeyError, TypeError, AttributeError, ValueError, AssertionError)),
        (RuntimeError(), (None, 1, None)),
        (type("Busy", (Exception,), {"status_code": 429})(), (None, 1, 2)),
    ],
    ids=repr,
)
async def test_other_errors_never_count_as_free_without_a_reason(error, expected):
    async def call(input, ctx):
        raise error

    assert await outcome_of(call) == expected


async def time_out_after_a_refusal():
    try:
        await over_httpx("POST", 429)
    except httpx.HTTPStatusError:
        await asyncio.wait_for(asyncio.Event().wait(), 0.01)


async def fail_twice_at_once():
    refusal = (await asyncio.gather(over_httpx("POST", 429), return_exceptions=True))[0]
    raise ExceptionGroup("two orders", [refusal, httpx.ReadTimeout("slow")])


async def wrap_a_misread_reply():
    raise RuntimeError("unexpected reply") from KeyError("data")


@pytest.mark.parametrize("fail", [time_out_after_a_refusal, fail_twice_at_once, wrap_a_misread_reply])
async def test_a_doubt_anywhere_in_an_error_stops_the_job(fail):
    async def call(input, ctx):
        await fail()

    assert await outcome_of(call) == (UNKNOWN, 0, None)


def openai_client(**reply):
    http = httpx.AsyncClient(transport=httpx.MockTransport(lambda request: httpx.Response(200, **reply)))
    return openai.AsyncOpenAI(api_key="test", base_url=URL, max_retries=0, http_client=http)


@pytest.mark.parametrize("code", ['"server_error"', "429"])
async def test_an_error_in_the_middle_of_a_stream_stops_the_job(code):
    events = 'data: {"choices": [{"delta": {"content": "A"}}]}\n\ndata: {"error": {"code": CODE}}\n\n'

    async def call(input, ctx):
        async with openai_client(text=events.replace("CODE", code)) as client:
            async for chunk in await client.chat.completions.create(model="m", messages=[], stream=True):
                ctx.delta(chunk.choices[0].delta.content)

    assert await outcome_of(call) == (UNKNOWN, 0, None)


@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_a_paid_reply_that_the_sdk_rejects_stops_the_job(reason):
    async def call(input, ctx):
        async with openai_client(json={"choices": [{"finish_reason": reason, "message": {"content": "{"}}]}) as client:
            await client.chat.completions.parse(model="m", messages=[], response_format=Line)

    assert await outcome_of(call) == (UNKNOWN, 0, None)


async def drawn(wrap):
    async with InlineRuntime(models=fake_models(), patterns=atomic_patterns()) as runtime:
        picture = (await runtime.run(text_to_image, {"prompt": "a fox"})).assets[0]
        png = await runtime.media.read(picture.asset_id)
    painter = model("acme:d", "text-to-image")(lambda input, ctx: wrap(png))
    spec = JobSpec(pattern_id="text-to-image", input={"prompt": "a fox"})
    return await InlineRuntime(models=[painter], patterns=atomic_patterns()).submit_job(spec), picture, png


@pytest.mark.parametrize("wrap", [bytearray, io.BytesIO, lambda png: [png, None]])
async def test_paid_media_is_stored_whatever_holds_its_bytes(wrap):
    job, picture, _ = await drawn(wrap)
    assert [asset["assetId"] for asset in job.output["assets"]] == [picture.asset_id]


async def test_media_left_in_base64_is_in_the_error():
    job, _, png = await drawn(lambda png: base64.b64encode(png).decode())
    assert [base64.b64decode(text) for text in job.error.details["rawOutput"]] == [png]


@pytest.mark.parametrize(
    ("reply", "text"),
    [({"text": "hello", "cost": 0.02}, "hello"), ("half \ud83e", "half \ufffd"), (["\ud83e", "\udd8a"], "\U0001f98a")],
    ids=["dict", "half", "split"],
)
async def test_a_paid_reply_is_kept_whatever_its_form(reply, text):
    writer = model("acme:w", "text-generation")(lambda input, ctx: reply)
    assert (await InlineRuntime(models=[writer], patterns=atomic_patterns()).submit_job(ASK)).output["text"] == text


async def test_a_reply_that_cannot_be_used_is_in_the_error():
    painter = model("acme:p", "text-to-image")(lambda input, ctx: "https://cdn.example/fox.png")
    runtime = InlineRuntime(models=[painter], patterns=atomic_patterns())
    job = await runtime.submit_job(JobSpec(pattern_id="text-to-image", input={"prompt": "a fox"}))
    assert job.error.details["rawOutput"] == "https://cdn.example/fox.png"


async def test_a_flat_price_counts_for_each_item():
    runtime = InlineRuntime(models=fake_models(), patterns=atomic_patterns(), policy=Policy(prices={"fake": 1}))
    spec = JobSpec(pattern_id="text-to-image", input={"prompt": "a fox", "n": 4}, budget=3)
    assert ((await runtime.quote(spec)).total, (await runtime.submit_job(spec)).error.code) == (4, "BUDGET_EXCEEDED")


@pytest.mark.parametrize(
    ("input", "slots", "code"),
    [
        ({}, {}, "REQUIRED_ASSET_MISSING"),
        ({}, {"image": "image"}, "UNKNOWN_SLOT"),
        ({}, {"source": "audio"}, "MODALITY_MISMATCH"),
        ({"references": {"source": "image_9"}}, {}, "HANDLE_NOT_FOUND"),
    ],
)
async def test_media_is_checked_before_any_call(input, slots, code):
    assets = [{"slot": slot, "assetId": "a", "modality": kind} for slot, kind in slots.items()] or None

    @meta("meta_describe")
    async def describe(_: Line, ctx: ExecutionContext) -> str:
        return (await image_to_text(ctx, input, assets=ctx.assets)).text

    models = fake_models()
    runtime = InlineRuntime(models=models, patterns=[*atomic_patterns(), describe])
    with pytest.raises(InputError) as refused:
        await runtime.submit_job(JobSpec(pattern_id="image-to-text", input=input, assets=assets, session_id="ada"))
    as_a_step = (await runtime.submit_job(JobSpec(pattern_id=describe.id, assets=assets))).error.code
    assert refused.value.code == code and as_a_step in (code, "REQUIRED_ASSET_MISSING")
    assert models.calls == []


async def test_a_result_whose_media_is_gone_is_neither_served_nor_paid_on():
    models = fake_models()
    runtime = InlineRuntime(models=models, patterns=atomic_patterns())
    draw = JobSpec(pattern_id="text-to-image", input={"prompt": "a fox"})
    job = await runtime.submit_job(draw)
    (picture,) = (await runtime.run(text_to_image, draw.input)).assets
    await runtime.media.delete(picture.asset_id)

    for spec in (draw, JobSpec(pattern_id="image-to-text", assets={"source": picture})):
        assert (await runtime.submit_job(spec)).error.code == "ASSET_NOT_FOUND"
    with pytest.raises(InputError, match="ASSET_NOT_FOUND"):
        await runtime.resume_job(job.id)
    assert len(models.calls) == 1
