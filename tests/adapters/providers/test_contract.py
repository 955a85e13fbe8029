"""What every adapter owes the payment table, checked through the runtime against its provider's mock."""

import asyncio
import logging
import re
import socket
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from orchestral_core import InputError, JobSpec, StoreError
from orchestral_core.memory import InMemoryMediaStore
from orchestral_runtime.sqlite import SqliteJobStore
from tests.adapters.mocks.blocking import FileServer
from tests.adapters.mocks.media import WAV
from tests.adapters.mocks.server import HANG_UP, KEY, Reply
from tests.adapters.providers.vendors import ledger, made, run_one, runtime_of, second_model, until


@pytest.fixture
def second(vendor):
    return second_model(vendor.capability, vendor.media)


@pytest.fixture
def calls(second):
    return second[1]


@pytest.fixture
def both(vendor, mock, name, second):
    """Makes a runtime with the adapter first, at 4 cents a call, and a second model behind it."""

    def make(**policy):
        return runtime_of(vendor.model(mock.url), second[0], policy={"prices": {name: 0.04, "other": 0.01}} | policy)

    return make


def outcome_stage(mock):
    return getattr(mock, "outcome_stage", "order")


async def test_a_result_is_stored_and_paid_for_once(vendor, mock, name, both):
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert await made(runtime, job) == [vendor.media]
        assert (job.output["model"], job.output["provider"]) == (f"{name}:{vendor.model_id}", name)
        (entry,) = (await runtime.spend(job.id)).entries
        assert (entry.status, entry.cost) == ("billed", 0.04)
        assert entry.request_id in ("req-1", "job-1")
        assert (await runtime.submit_job(vendor.spec)).id == job.id
    assert len(mock.seen("order")) == 1


async def test_a_request_that_was_not_accepted_is_retried_for_nothing(vendor, mock, both, calls):
    mock.next("order", mock.busy, Reply(b"<html>Unavailable</html>", 503))
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.status, calls, len(mock.seen("order"))) == ("done", [], 3)
        assert (await runtime.spend(job.id)).total == 0.04


async def test_the_next_model_serves_once_the_retries_are_spent(vendor, mock, both):
    mock.always("order", mock.busy)
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.output["model"], len(mock.seen("order"))) == ("other:second", 3)
        assert (await runtime.spend(job.id)).total == 0.01


async def test_a_server_that_is_down_costs_nothing(vendor, second):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with runtime_of(vendor.model(f"http://127.0.0.1:{unheard.getsockname()[1]}"), second[0]) as runtime:
            job = await runtime.submit_job(vendor.spec)
            assert job.output["model"] == "other:second"
            assert (await ledger(runtime, job))[:-1] == [("failed", 0)] * 3


@pytest.mark.parametrize("reason", ["bad_key", "no_credit", "unknown_model"])
async def test_an_unusable_provider_is_named_and_passed_over_at_once(vendor, mock, both, reason):
    mock.always("order", getattr(mock, reason))
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.output["model"], len(mock.seen("order"))) == ("other:second", 1)
        assert (await runtime.spend(job.id)).total == 0.01
    async with runtime_of(vendor.model(mock.url)) as runtime:
        error = (await runtime.submit_job(vendor.spec)).error
    assert (error.code, error.details["reason"]) == ("PROVIDER_UNUSABLE", reason)
    assert ("credit" in error.message, "API key" in error.message) == (reason == "no_credit", reason == "bad_key")


async def test_invalid_input_is_final(vendor, mock, both, calls):
    mock.always("order", mock.invalid_input)
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
    assert (job.error.code, calls, len(mock.seen("order"))) == ("PROVIDER_INVALID_INPUT", [], 1)


async def test_the_first_error_shows_when_only_a_text_model_is_left(vendor, mock):
    mock.always("order", mock.invalid_input)
    writer, calls = second_model("text-generation", "words")
    async with runtime_of(vendor.model(mock.url), writer, policy={"fallback_on": ["invalid_input"]}) as runtime:
        job = await runtime.submit_job(vendor.spec)
    assert (job.error.code, calls) == ("PROVIDER_INVALID_INPUT", [])


async def test_a_refusal_gives_its_reason_and_falls_back_only_by_policy(vendor, mock, both, calls):
    mock.next(outcome_stage(mock), mock.refused)
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.error.code, calls, len(mock.seen("order"))) == ("PROVIDER_REFUSED", [], 1)
        assert any(reason in job.error.message for reason in ("content_policy_violation", "IMAGE_SAFETY", "E005"))
        assert (await runtime.submit_job(vendor.spec)).status == "done"
        assert (calls, len(mock.seen("order"))) == ([], 2)
    mock.next(outcome_stage(mock), mock.refused)
    async with both(fallback_on=["refused"]) as runtime:
        assert (await runtime.submit_job(vendor.spec)).output["model"] == "other:second"


async def test_an_empty_result_is_billed_but_never_reused(vendor, mock, both, calls):
    mock.next(outcome_stage(mock), mock.empty)
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.error.code, calls) == ("PROVIDER_RESULT_EMPTY", [])
        assert await ledger(runtime, job) == [("billed", 0.04)]
        assert await made(runtime, await runtime.submit_job(vendor.spec)) == [vendor.media]
    assert len(mock.seen("order")) == 2


MAY_BE_BILLED = {
    "500": Reply({"error": {"code": "model_not_found"}}, 500),
    "502": Reply(b"<html>Bad gateway</html>", 502),
    "504": Reply(b"", 504),
    "408": Reply(b"", 408),
    "303": Reply(b"", 303, {"Location": "/elsewhere"}),
    "hang-up": HANG_UP,
    "cut": Reply({"id": "job-1", "request_id": "job-1"}, cut=True),
    "html": Reply(b"<html>Welcome</html>"),
    "wrong-shape": Reply([1, 2]),
    "bad-gzip": Reply(b"not gzip", headers={"Content-Encoding": "gzip"}),
}


@pytest.mark.parametrize("reply", MAY_BE_BILLED.values(), ids=MAY_BE_BILLED)
async def test_a_call_that_may_be_billed_is_paid_again_only_when_somebody_says_so(vendor, mock, both, calls, reply):
    mock.next("order", reply)
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.error.code, calls, len(mock.seen("order"))) == ("CALL_OUTCOME_UNKNOWN", [], 1)
        assert await ledger(runtime, job) == [("uncertain", None)]
        assert (await runtime.resume_job(job.id)).status == "done"


async def test_policy_may_repeat_an_uncertain_call(vendor, mock, both):
    mock.next("order", HANG_UP)
    async with both(uncertain_calls="repeat") as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert await ledger(runtime, job) == [("uncertain", None), ("billed", 0.04)]


@pytest.mark.parametrize("name", ["openai", "gemini", "elevenlabs"])
async def test_a_deadline_leaves_a_blocking_call_uncertain(vendor, mock, both, calls):
    mock.hold("order")
    async with both(call_deadline=0.2) as runtime:
        job = await runtime.submit_job(vendor.spec)
    assert (job.error.code, calls) == ("CALL_OUTCOME_UNKNOWN", [])


@pytest.mark.parametrize("name", ["openai", "gemini", "elevenlabs"])
async def test_a_cancel_leaves_a_blocking_call_uncertain(vendor, mock, both, calls):
    mock.hold("order")
    async with both() as runtime:
        job = await runtime.start_job(vendor.spec)
        await until(lambda: mock.seen("order"))
        await runtime.cancel_job(job.id)
    assert (await runtime.poll_job(job.id)).status == "cancelled"
    assert (await ledger(runtime, job), calls, len(mock.seen("order"))) == ([("uncertain", None)], [], 1)


@pytest.mark.parametrize("error", [RuntimeError("a bug"), StoreError("the disk blinked")])
async def test_a_media_store_that_fails_once_causes_no_second_order(vendor, mock, second, calls, error):
    errors = [error]

    class Flaky(InMemoryMediaStore):
        async def put(self, source):
            if errors:
                raise errors.pop()
            return await super().put(source)

    async with runtime_of(vendor.model(mock.url), second[0], media=Flaky()) as runtime:
        job = await runtime.submit_job(vendor.spec)
    can_be_saved = isinstance(error, StoreError) or bool(mock.seen("download") or mock.seen("history"))
    assert (job.error and job.error.code) == (None if can_be_saved else "CALL_OUTCOME_UNKNOWN")
    assert (calls, len(mock.seen("order"))) == ([], 1)


async def test_a_fault_before_the_order_falls_back(vendor, mock, second):
    async with runtime_of(vendor.model(mock.url, defaults={"odd": object()}), second[0]) as runtime:
        job = await runtime.submit_job(vendor.spec)
    assert (job.output["model"], mock.sent) == ("other:second", [])


async def test_media_that_a_model_cannot_take_is_never_dropped(vendor, mock, both):
    slot = "control" if vendor.capability == "text-to-image" else "voiceClone"
    async with both() as runtime:
        assets = {slot: await runtime.media.put(vendor.media)}
        job = await runtime.submit_job(JobSpec(pattern_id=vendor.capability, input=vendor.spec.input, assets=assets))
    assert (job.output["model"], mock.sent) == ("other:second", [])


async def test_an_echoed_key_reaches_no_row_event_log_or_error(vendor, mock, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    said = f"the key {KEY} is wrong"
    echo = {"error": {"message": said}, "detail": said}
    mock.next("order", Reply(echo, 401), Reply(echo, 500), Reply(said.encode()))
    undeclared = replace(vendor.model(mock.url), secrets=())  # so that the runtime's redaction cannot help
    shown = [repr(vendor.model(mock.url))]
    async with runtime_of(undeclared, store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:
        for attempt in range(4):
            job = await (runtime.resume_job(shown[-1]) if attempt else runtime.submit_job(vendor.spec))
            shown += [job, await runtime.spend(job.id), *[event async for event in runtime.events(job.id)], job.id]
    files = filter(Path.is_file, tmp_path.iterdir())
    text = repr(shown) + caplog.text + "".join(file.read_text("latin-1") for file in files)
    assert job.status == "done"
    assert "the key [redacted] is wrong" in text
    assert KEY not in text
    assert not any(KEY in request.path + str(request.query) for request in mock.requests)
    assert KEY in vendor.model(mock.url).secrets


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_an_order_is_never_redirected_to_another_origin(vendor, mock, status):
    with FileServer() as other:
        mock.always("order", Reply(b"", status, {"Location": other.link("out.png")}))
        async with (
            httpx.AsyncClient(follow_redirects=True) as client,
            runtime_of(vendor.model(mock.url, client=client)) as runtime,
        ):
            job = await runtime.submit_job(vendor.spec)
    assert (job.error.code, other.requests) == ("PROVIDER_UNUSABLE", [])


async def test_the_key_comes_from_the_vendors_variable(vendor, mock, monkeypatch):
    with pytest.raises(InputError, match=vendor.variable):
        vendor.factory(vendor.model_id, vendor.capability)
    monkeypatch.setenv(vendor.variable, f"{KEY}\r\n")
    monkeypatch.setenv(vendor.url_variable, mock.origin)
    async with runtime_of(vendor.factory(vendor.model_id, vendor.capability, base_url=f"{mock.url}/")) as runtime:
        assert (await runtime.submit_job(vendor.spec)).status == "done"


async def test_the_environments_key_goes_to_no_server_that_only_the_code_names(vendor, mock, monkeypatch):
    for variable in (vendor.variable, "FAL_KEY_ID", "FAL_KEY_SECRET"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv(vendor.url_variable, "http://127.0.0.1:1")
    job, _ = await run_one(vendor.model(mock.url, api_key=None), vendor.spec.input)
    assert (job.error.details["reason"], "Pass api_key" in job.error.message) == ("bad_key", True)
    assert mock.requests and KEY not in str([request.headers for request in mock.requests])


@pytest.mark.parametrize(
    ("name", "options", "is_sent"),
    [
        ("openai", {"base_url": "https://eu.api.openai.com/v1", "provider": "eu"}, True),
        ("openai", {"base_url": "http://api.openai.com/v1"}, False),
        ("openai", {"base_url": "https://api.openai.com.example.test/v1"}, False),
        ("elevenlabs", {"base_url": "https://api.eu.residency.elevenlabs.io/v1"}, True),
        ("replicate", {"base_url": "https://api.replicate.com:8443/v1"}, False),
        ("fal", {}, True),
        ("fal", {"base_url": "https://gateway.test", "storage_url": "https://rest.fal.ai"}, False),
    ],
)
def test_a_vendors_own_origins_get_the_environments_key(vendor, monkeypatch, options, is_sent):
    monkeypatch.setenv(vendor.variable, KEY)
    assert (KEY in vendor.factory(vendor.model_id, vendor.capability, **options).secrets) == is_sent


async def test_a_paid_reply_that_cannot_be_read_is_kept_without_the_key(vendor, mock, both):
    mock.next("order", Reply(f"<html>A fox, for {KEY}</html>".encode()))
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        kept = await runtime.media.read(re.search(r"sha256-\w+", job.error.message)[0])
    assert (job.error.code, kept) == ("CALL_OUTCOME_UNKNOWN", b"<html>A fox, for [redacted]</html>")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"capability": "text-to-smell"}, "does not serve"),
        ({"api_key": f"{KEY}\nmore"}, "line break"),
        ({"base_url": "localhost:8080"}, "base URL"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1/v1"}, "no password"),
        ({"temperature": 1}, "defaults"),
    ],
)
def test_bad_settings_are_refused_when_the_model_is_made(vendor, options, said):
    with pytest.raises(InputError, match=said) as caught:
        vendor.model("http://127.0.0.1", **options)
    assert KEY not in str(caught.value)


async def test_connections_are_pooled_and_closed_with_the_runtime(vendor, mock):
    model = vendor.model(mock.url)
    for runtimes in (1, 2):
        async with runtime_of(model) as runtime:
            for _ in range(3):
                assert (await runtime.submit_job(vendor.spec.model_copy(update={"fresh": True}))).status == "done"
            assert mock.open_connections
        await until(lambda: not mock.open_connections)
        assert len({request.connection for request in mock.requests}) < 3 * runtimes


async def test_closing_one_runtime_spares_the_call_of_another(vendor, mock):
    model, hold = vendor.model(mock.url), mock.hold("order")
    async with runtime_of(model) as slow:
        job = asyncio.create_task(slow.submit_job(vendor.spec))
        await until(lambda: mock.seen("order"))
        async with runtime_of(model) as quick:
            await quick.submit_job(vendor.spec)
        hold.set()
        assert (await job).status == "done"


async def test_a_users_client_is_used_and_left_open(vendor, mock):
    async with httpx.AsyncClient(headers={"x-team": "tea"}) as client:
        async with runtime_of(vendor.model(mock.url, client=client)) as runtime:
            await runtime.submit_job(vendor.spec)
        assert not client.is_closed
    assert mock.seen("order")[0].headers["x-team"] == "tea"


@pytest.mark.parametrize("name", ["elevenlabs"])
async def test_an_error_page_is_not_stored_as_media(vendor, mock, both):
    mock.next("order", Reply({"audio_base64": "PGh0bWw+T29wczwvaHRtbD4="}))
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert job.error.code == "CALL_OUTCOME_UNKNOWN"
        assert await made(runtime, await runtime.resume_job(job.id)) == [WAV]
