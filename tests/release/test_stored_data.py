"""Stores that 0.1.0 wrote open whole, and their jobs finish with no second payment. `write.py` made them."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from orchestral_adapters.postgres import PostgresJobStore
from orchestral_core import JobSpec
from orchestral_patterns.plan import compile_plan
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.agents import Conversation
from orchestral_runtime.sqlite import SqliteJobStore
from tests.release import app

FIXTURES = Path(__file__).with_name("0.1.0")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def database(request):
    return request.param


@pytest.fixture
async def store(database, request, tmp_path):
    dump = (FIXTURES / f"{database}.sql").read_text()
    if database == "sqlite":
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
            connection.executescript(dump)
        store = SqliteJobStore(tmp_path / "jobs.db")
    else:
        conninfo = request.getfixturevalue("conninfo")
        with psycopg.connect(conninfo) as connection:
            connection.execute(dump)
        store = PostgresJobStore(conninfo)
    yield store
    await store.aclose()


@pytest.fixture
def media(tmp_path):
    folder = tmp_path / "jobs.db-media"
    for name, content in json.loads((FIXTURES / "media.json").read_text()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode("latin-1"))
        os.utime(folder / name, (0, 0))
    return DirectoryMediaStore(folder)


@pytest.fixture
def provider():
    return app.Provider("new")


@pytest.fixture
async def runtime(database, store, media, provider):
    async with app.build(store, None if database == "sqlite" else media, provider, FIXTURES / "plan.json") as runtime:
        yield runtime


async def last_job(runtime, session):
    return (await runtime.list_jobs(session_id=session)).jobs[0]


def same_request(job, **changes):
    as_written = {name: value for name, value in job.input.items() if name in ("name", "prompt", "front", "back")}
    return JobSpec(pattern_id=job.pattern_id, input=as_written | changes, session_id=job.session_id)


async def pictures(runtime, job):
    """What each picture of a finished job holds, with the name of the scenario left out."""
    assert job.status == "done", job.error
    contents = [await runtime.media.read(asset["assetId"]) for asset in job.output["assets"]]
    return [data.removeprefix(app.PNG).decode().replace(f"{job.session_id} ", "") for data in contents]


def bill(provider, session):
    return [line.removeprefix(f"{session} ") for line in provider.bill if line.startswith(session)]


def known_to(release, today):
    """What today's code read, without the fields that have been added since the release."""
    if isinstance(release, dict) and isinstance(today, dict):
        return {name: known_to(release[name], value) for name, value in today.items() if name in release}
    if isinstance(release, list) and isinstance(today, list) and len(release) == len(today):
        return list(map(known_to, release, today))
    return today


async def test_everything_reads_as_the_release_read_it(database, store, media):
    release = json.loads((FIXTURES / f"{database}.json").read_text())
    today = await app.read_everything(InlineRuntime(store=store, media=media))
    assert today["jobs"].keys() == release["jobs"].keys()
    for section in release:
        assert known_to(release[section], today[section]) == release[section]


async def test_earlier_calls_are_reported_under_their_sessions(runtime):
    spend = await runtime.spend((await last_job(runtime, "chain-done")).id)
    (row,) = await runtime.spend_report(session_id="chain-done")
    assert (row.calls, row.total) == (len(spend.entries), pytest.approx(spend.total))


def test_a_plan_compiles_to_the_same_text(tmp_path):
    (tmp_path / "plan.yaml").write_text(app.PLAN)
    registry = InlineRuntime(patterns=app.atomic_patterns()).registry
    assert compile_plan(tmp_path / "plan.yaml", registry).text == (FIXTURES / "plan.json").read_text()


async def test_finished_jobs_are_returned_to_identical_submits(runtime, provider):
    for session in ("atomic", "chain-done", "named-done", "nested-done", "seeded-done", "plan-done", "redone"):
        job = await last_job(runtime, session)
        again = await runtime.submit_job(same_request(job))
        assert await pictures(runtime, again) == await pictures(runtime, job)
        assert bill(provider, session) == []


async def test_an_explicit_key_still_names_its_job(runtime, provider):
    job = await last_job(runtime, "keyed")
    again = same_request(job, count=5).model_copy(update={"idempotency_key": "order-17"})
    assert (await runtime.submit_job(again)).id == job.id
    assert bill(provider, "keyed") == []


async def test_the_steps_of_finished_jobs_serve_a_longer_job(runtime, provider):
    for session in ("chain-done", "named-done", "nested-done", "redone"):
        longer = await runtime.submit_job(same_request(await last_job(runtime, session), count=4))
        assert [picture for picture in await pictures(runtime, longer) if "old" not in picture] == ["new: 3"]
        assert bill(provider, session) == ["3"]


@pytest.mark.parametrize("how", ["resume", "resubmit"])
async def test_failed_jobs_pay_only_for_what_is_missing(runtime, provider, how):
    for session, expected in {
        "chain-failed": ["old: 0", "new: 1", "new: 2"],
        "named-failed": ["old: 0", "new: 1", "old: 2"],
        "nested-failed": ["old: cover", "old: 0", "new: 1", "new: 2", "new: end"],
        "plan-failed": ["old: front", "new: back"],
        "cancelled": ["old: 0", "old: 1", "new: 2"],
    }.items():
        failed = await last_job(runtime, session)
        job = await (runtime.resume_job(failed.id) if how == "resume" else runtime.submit_job(same_request(failed)))
        assert await pictures(runtime, job) == expected
        assert bill(provider, session) == [line.removeprefix("new: ") for line in expected if "new" in line]


@pytest.mark.parametrize("how", ["resume", "resubmit"])
async def test_the_seed_is_kept(runtime, provider, how):
    job = await last_job(runtime, "seeded-failed")
    job = await (runtime.resume_job(job.id) if how == "resume" else runtime.submit_job(same_request(job)))
    first, *rest = await pictures(runtime, job)
    seed = first.removeprefix("old: 0 #")
    assert rest == [f"new: 1 #{seed}", f"new: 2 #{seed}"]
    assert bill(provider, "seeded-failed") == [f"1 #{seed}", f"2 #{seed}"]


async def test_a_redo_pays_for_one_step(runtime, provider):
    job = await runtime.resume_job((await last_job(runtime, "redone")).id, redo=["part-2"])
    assert await pictures(runtime, job) == ["old: 0", "old: 1", "new: 2"]
    assert bill(provider, "redone") == ["2"]
    assert (await runtime.spend(job.id)).total == 5 * app.PRICE


async def test_a_budget_counts_what_earlier_resumes_spent(runtime, provider):
    job = await runtime.resume_job((await last_job(runtime, "budget")).id, budget=0.70)
    assert job.error.code == "BUDGET_EXCEEDED" and bill(provider, "budget") == []
    job = await runtime.resume_job(job.id, budget=0.75)
    assert await pictures(runtime, job) == ["old: 0", "old: 1", "new: 2"]


async def test_an_uncertain_call_is_settled_and_not_repeated(runtime, provider):
    job = await last_job(runtime, "uncertain")
    assert (await runtime.submit_job(same_request(job))).error.code == "CALL_OUTCOME_UNKNOWN"
    (call,) = [call for call in await runtime.uncertain_calls() if call.root_job_id == job.id]
    await runtime.settle(call.id, checkpoint={"order": "found: uncertain 1"})
    assert await pictures(runtime, await runtime.resume_job(job.id)) == ["old: 0", "found: 1", "new: 2"]
    assert bill(provider, "uncertain") == ["2"]


async def test_a_parked_job_keeps_its_first_answer_and_takes_its_second(runtime, provider):
    job = await last_job(runtime, "parked")
    await runtime.answer(job.waiting[0].id, {"confirmed": True})
    assert await pictures(runtime, await runtime.wait_job(job.id)) == ["old: draft 1", "old: proof", "new: print"]
    assert bill(provider, "parked") == ["print"]


async def test_recorded_exceptions_are_raised_again_with_their_classes(runtime, provider):
    job = await last_job(runtime, "exceptions")
    await runtime.answer(job.waiting[0].id, {"confirmed": True})
    job = await runtime.wait_job(job.id)
    assert await pictures(runtime, job) == ["old: plain"]
    assert job.output["notes"] == ["refused", "cyan", "A4"]
    assert bill(provider, "exceptions") == []


async def test_crashed_jobs_are_recovered(runtime, provider):
    await runtime.recover()
    queued, direct, agent = [
        await runtime.wait_job((await last_job(runtime, f"crashed-{kind}")).id)
        for kind in ("queued", "direct", "agent")
    ]
    assert await pictures(runtime, queued) == ["old: cover", "old: 0", "old: 1", "new: 2", "new: end"]
    assert direct.error.code == "CALL_OUTCOME_UNKNOWN"
    assert await pictures(runtime, agent) == ["old: crashed-agent"]
    assert sorted(provider.bill) == ["crashed-agent -> complete_task", "crashed-queued 2", "crashed-queued end"]


async def test_a_conversation_continues_with_its_handles(runtime, provider):
    first = (await runtime.list_jobs(session_id="conversation")).jobs[-1]
    job = await Conversation(runtime, app.artist, first.id, session_id="conversation").send("conversation bear")
    assert await pictures(runtime, job) == ["old: fox", "old: wolf", "new: bear"]
    assert bill(provider, "conversation") == ["bear -> text-to-image", "bear", "bear -> complete_task"]


async def test_a_job_that_a_later_one_continues_is_not_erased_alone(runtime):
    for session in ("redone", "conversation"):
        first = (await runtime.list_jobs(session_id=session)).jobs[-1]
        assert not await runtime.store.erase([first.id])


async def test_deleting_finds_the_media_that_the_release_stored(runtime, provider):
    async def stored():
        return {await runtime.media.read(id) async for id in runtime.media.ids(put_before=2**40)}

    before = await stored()
    for session in ("conversation", "nested-done"):
        await runtime.delete_session(session)
    gone = {data.removeprefix(app.PNG + b"old: ").decode() for data in before - await stored()}
    # The conversation also had a handle for a draft of the parked job.
    assert gone == {"conversation fox", "conversation wolf", *(f"nested-done {n}" for n in (0, 1, 2, "cover", "end"))}
