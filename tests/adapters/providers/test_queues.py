"""What the queue providers owe beyond the common contract: one submit, whatever happens after it."""

import asyncio
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from orchestral_core import Asset, ExecutionContext, JobSpec, meta, parallel
from orchestral_patterns.atomics import text_to_image, utility_patterns
from orchestral_runtime import DirectoryMediaStore
from orchestral_runtime.sqlite import SqliteJobStore
from tests.adapters.mocks.blocking import FileServer
from tests.adapters.mocks.media import LARGE_PNG, PNG
from tests.adapters.mocks.server import HANG_UP, LoseReply, Reply
from tests.adapters.providers.vendors import QUEUES, ledger, made, run_one, runtime_of, second_model, until

pytestmark = pytest.mark.parametrize("name", QUEUES)

WORKER = """
import asyncio, sys
from orchestral_runtime.sqlite import SqliteJobStore
from tests.adapters.providers.vendors import VENDORS, runtime_of

async def main(name, url, path):
    async with runtime_of(VENDORS[name].model(url), store=SqliteJobStore(path)) as runtime:
        await runtime.submit_job(VENDORS[name].spec)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def both(vendor, mock):
    """Makes a runtime with a second model, which no test that uses it may reach."""
    second, calls = second_model("text-to-image", PNG)
    yield lambda **options: runtime_of(vendor.model(mock.url), second, **options)
    assert calls == []


def counts(mock, *stages):
    return [len(mock.seen(stage)) for stage in stages]


async def test_a_killed_process_is_followed_by_a_poll_and_no_second_submit(name, mock, both, tmp_path):
    mock.running, path = True, tmp_path / "jobs.db"
    arguments = "-c", WORKER, name, mock.url, path
    worker = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=Path(__file__).parents[3])
    try:
        await until(lambda: mock.seen("poll"))
    finally:
        worker.kill()
        await worker.wait()
    mock.running = False
    async with both(store=SqliteJobStore(path), media=DirectoryMediaStore(tmp_path / "media")) as runtime:
        (job,) = await runtime.recover()
        assert await made(runtime, await runtime.wait_job(job.id)) == [PNG]
        assert [status for status, _ in await ledger(runtime, job)] == ["billed"]
    assert counts(mock, "order", "cancel") == [1, 0]


@pytest.mark.parametrize("stage", ["order", "poll"])
async def test_a_stopping_process_leaves_the_remote_job_running(vendor, mock, both, tmp_path, stage):
    mock.running, hold = True, mock.hold(stage)
    async with both(store=SqliteJobStore(tmp_path / "jobs.db"), drain_timeout=30) as runtime:
        job = await runtime.start_job(vendor.spec)
        await until(lambda: mock.seen(stage))
        asyncio.get_running_loop().call_later(0.05, hold.set)
    mock.running = False
    async with both(store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:
        await runtime.recover()
        assert (await runtime.wait_job(job.id)).status == "done"
    assert counts(mock, "order", "cancel") == [1, 0]


async def test_an_unknown_status_ends_at_the_deadline_with_the_id_kept(vendor, mock, both, tmp_path):
    mock.always("poll", Reply({"status": "pondering"}))
    async with both(store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:  # so that the order meets no deadline
        job = await runtime.start_job(vendor.spec)
        await until(lambda: len(mock.seen("poll")) > 1)
    async with both(store=SqliteJobStore(tmp_path / "jobs.db"), policy={"call_deadline": 0.05}) as runtime:
        job = await runtime.wait_job(job.id)
        (entry,) = (await runtime.spend(job.id)).entries
    assert (job.error.code, entry.status, entry.checkpoint["id"]) == ("CALL_DEADLINE_EXCEEDED", "uncertain", "job-1")
    mock.always("poll", None)
    async with both(store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:
        assert (await runtime.resume_job(job.id)).status == "done"
    assert counts(mock, "order", "cancel") == [1, 0]


async def test_only_the_request_that_failed_is_repeated(vendor, mock, both):
    mock.next("poll", Reply(b"", 503), Reply(b"", 503))
    mock.next("download", Reply(PNG, cut=True), Reply(b"<html>One moment</html>"))
    async with both() as runtime:
        assert await made(runtime, await runtime.submit_job(vendor.spec)) == [PNG]
    assert counts(mock, "order", "poll", "download") == [1, 3, 3]


TROUBLE = {
    "hang-up": HANG_UP,
    "html": Reply(b"<html>Welcome</html>"),
    "shape": Reply([]),
    **{str(status): Reply({"detail": "no"}, status) for status in (400, 401, 422, 429, 500)},
}


@pytest.mark.parametrize("stage", ["poll", "download"])
@pytest.mark.parametrize("reply", TROUBLE.values(), ids=TROUBLE)
async def test_lasting_trouble_after_the_submit_keeps_the_job_for_a_resume(vendor, mock, both, stage, reply):
    mock.always(stage, reply)
    async with both(policy={"fallback_on": ["invalid_input", "refused"], "uncertain_calls": "repeat"}) as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.status, await ledger(runtime, job)) == ("error", [("uncertain", None)])
        mock.always(stage, None)
        assert await made(runtime, await runtime.resume_job(job.id)) == [PNG]
    assert counts(mock, "order") == [1]


@pytest.mark.parametrize("stage", ["poll", "download"])
async def test_a_result_that_is_gone_is_reported_and_not_ordered_again(vendor, mock, both, stage):
    mock.always(stage, Reply({"detail": "Not found"}, 404))
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.error.code, counts(mock, "order")) == ("PROVIDER_RESULT_LOST", [1])
        mock.always(stage, None)
        assert (await runtime.resume_job(job.id)).status == "done"
    assert counts(mock, "order") == [2]


async def test_a_job_that_failed_is_over_and_the_next_model_serves(vendor, mock):
    mock.always(mock.outcome_stage, mock.failed)
    async with runtime_of(vendor.model(mock.url), second_model("text-to-image", PNG)[0]) as runtime:
        job = await runtime.submit_job(vendor.spec)
        failed, _ = (await runtime.spend(job.id)).entries
    assert (job.output["model"], failed.status, failed.checkpoint) == ("other:second", "failed", None)
    assert counts(mock, "order", mock.outcome_stage) == [1, 1]


@pytest.mark.parametrize("stage", ["order", "poll"])
async def test_a_cancel_reaches_the_provider_even_while_the_submit_is_in_flight(vendor, mock, both, stage):
    mock.running, hold = True, mock.hold(stage)
    async with both() as runtime:
        job = await runtime.start_job(vendor.spec)
        await until(lambda: mock.seen(stage))
        await runtime.cancel_job(job.id)
        await asyncio.sleep(0.05)
        hold.set()
        await until(lambda: mock.cancelled)
    (entry,) = (await runtime.spend(job.id)).entries
    assert ((await runtime.poll_job(job.id)).status, mock.cancelled) == ("cancelled", {"job-1"})
    assert (entry.status, entry.request_id, entry.checkpoint) == ("failed", "job-1", None)


async def test_a_cancel_that_the_provider_does_not_confirm_keeps_the_job(vendor, mock, both):
    mock.running = True
    mock.always("cancel", Reply({"status": "CANCELLATION_REQUESTED"}, 202))
    async with both() as runtime:
        job = await runtime.start_job(vendor.spec)
        await until(lambda: mock.seen("poll"))
        await runtime.cancel_job(job.id)
        await until(lambda: mock.seen("cancel"))
    assert await ledger(runtime, job) == [("uncertain", None)]
    mock.running = False
    async with runtime:
        assert (await runtime.resume_job(job.id)).status == "done"
    assert counts(mock, "order") == [1]


async def test_an_id_from_the_dashboard_is_enough_to_attach(vendor, mock, both):
    mock.next("order", HANG_UP)
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        await runtime.settle(job.error.details["callId"], checkpoint={"id": "job-7"})
        assert (await runtime.resume_job(job.id)).status == "done"
    assert counts(mock, "order") == [1]
    assert "job-7" in mock.seen("poll")[0].path


async def test_a_checkpoint_of_a_newer_format_is_kept_and_not_misread(vendor, mock, both):
    mock.next("order", HANG_UP)
    async with both() as runtime:
        job = await runtime.submit_job(vendor.spec)
        await runtime.settle(job.error.details["callId"], checkpoint={"id": "job-7", "format": 2})
        assert "newer release" in (await runtime.resume_job(job.id)).error.message
    assert counts(mock, "order", "poll") == [1, 0]


async def test_a_poll_is_sent_nowhere_but_to_the_provider(vendor, mock, both):
    with FileServer() as other:
        urls = dict.fromkeys(("status_url", "response_url", "cancel_url", "get"), other.link("out.png"))
        mock.next("order", Reply({"id": "job-1", "request_id": "job-1", "urls": urls, **urls}))
        mock.next("poll", Reply(b"", 302, {"Location": other.link("out.png")}))
        async with both() as runtime:
            job = await runtime.submit_job(vendor.spec)
            assert "not the configured base URL" in job.error.message
            assert (await runtime.resume_job(job.id)).status == "done"
    assert (other.requests, counts(mock, "order")) == ([], [1])


async def test_a_large_input_is_uploaded_and_a_failed_upload_costs_nothing(vendor, mock):
    model = vendor.model(mock.url, "image-to-image", fields={"source": "picture"})
    mock.always("upload", HANG_UP)
    job, _ = await run_one(model, {"prompt": "bluer"}, source=[LARGE_PNG])
    assert (job.error.code, counts(mock, "order")) == ("PROVIDER_TRANSIENT", [0])
    mock.always("upload", None)
    await run_one(model, {"prompt": "bluer"}, source=[LARGE_PNG])
    body = mock.seen("order")[0].json
    assert mock.uploads == {body.get("input", body)["picture"]: LARGE_PNG}


async def test_a_large_input_goes_inline_to_a_server_that_takes_no_uploads(vendor, mock):
    mock.always("upload", Reply({"detail": "Not found"}, 404))
    model = vendor.model(mock.url, "image-to-image", fields={"source": "picture"})
    assert (await run_one(model, {"prompt": "bluer"}, source=[LARGE_PNG]))[1] == [PNG]
    assert b"data:image/png;base64," in mock.seen("order")[0].body


class Brief(BaseModel):
    drafts: int


class Pick(BaseModel):
    assets: list[Asset]
    skipped: list[str]


@meta("meta_pick-a-draft")
async def pick_a_draft(input: Brief, ctx: ExecutionContext) -> Pick:
    """Draw drafts, and offer those that were made."""
    results = await parallel.all_settled(text_to_image(ctx, {"prompt": f"take {n}"}) for n in range(input.drafts))
    drafts = [result.value.assets[0] for result in results if result.status == "fulfilled"]
    skipped = [result.reason.code for result in results if result.status == "rejected"]
    return Pick(assets=[await ctx.ask_user.pick(title="Which?", assets=drafts)], skipped=skipped)


async def test_drafts_outlive_their_links_and_a_refused_one_spares_the_rest(mock, both):
    mock.next(mock.outcome_stage, mock.refused)
    mock.next("download", Reply(PNG + b"1"), Reply(PNG + b"2"))
    async with both(patterns=[pick_a_draft], ask_user="park") as runtime:
        job = await runtime.submit_job(JobSpec(pattern_id=pick_a_draft.id, input={"drafts": 3}))
        mock.always("download", Reply(b"", 404))
        (question,) = job.waiting
        options = [option["value"] for option in question.payload["options"]]
        assert {await runtime.media.read(option) for option in options} == {PNG + b"1", PNG + b"2"}
        await runtime.answer(question.id, {"chosen": options[1]})
        job = await runtime.wait_job(job.id)
    assert (job.output["assets"][0]["assetId"], job.output["skipped"]) == (options[1], ["PROVIDER_REFUSED"])
    assert counts(mock, "order", "download") == [3, 2]


@pytest.mark.parametrize("picture", [PNG, LARGE_PNG], ids=["inline", "uploaded"])
async def test_a_lost_edit_is_found_with_its_picture(vendor, mock, picture):
    mock.next("order", LoseReply())
    job, _ = await run_one(vendor.model(mock.url, "image-to-image"), {"prompt": "bluer"}, source=[picture])
    assert (job.status, counts(mock, "order")) == ("done", [1])


async def test_a_lost_order_never_takes_the_result_for_a_strangers_picture(vendor, mock):
    model = vendor.model(mock.url, "remove-background")
    for picture, status in ((PNG + b"theirs", "done"), (PNG, "error")):
        async with runtime_of(model, patterns=utility_patterns()) as runtime:  # each with a store of its own
            assets = {"source": [await runtime.media.put(picture)]}
            job = await runtime.submit_job(JobSpec(pattern_id="remove-background", assets=assets))
        assert job.status == status
        mock.next("order", HANG_UP)
    assert job.error.code == "CALL_OUTCOME_UNKNOWN"
