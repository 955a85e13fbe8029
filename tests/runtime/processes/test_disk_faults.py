import asyncio
import sqlite3
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from orchestral_core import OrchestralError
from tests.runtime.helpers import until
from tests.runtime.processes import disk_faults
from tests.runtime.processes.user_app import captions, chain, order

CHAIN = order(chain, "fox")
PROMPTS = ["fox-0-queued", "fox-1", "fox-2-queued"]
EARLIER = order("text-to-image", "owl")
# To SQLite, the size limit that may stand in for a full disk is a plain I/O error.
FULL = "STORE_FULL: .* the disk is full|STORE_UNAVAILABLE: .* quota is full"
READ_ONLY = "STORE_READ_ONLY: .* is read-only"
LOCKED = "STORE_LOCKED: .* is locked by another program"


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as folder:  # another user cannot enter tmp_path
        yield Path(folder)


@asynccontextmanager
async def full(worker, path):
    await worker.do(disk_faults.fill, path)
    yield
    await worker.do(disk_faults.make_room, path)


@asynccontextmanager
async def read_only(worker, path):
    await worker.do(disk_faults.give_up_root, path.parent)
    await worker.do(disk_faults.make_read_only, path)
    yield
    await worker.do(disk_faults.make_writable, path)


@asynccontextmanager
async def locked(_, path):
    with closing(sqlite3.connect(path / "jobs.db", timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


async def worker_for(new_worker, kind):
    worker = await new_worker(prepare=disk_faults.own_small_disks if kind is full else None, lock_timeout=0.1)
    assert (await worker.submit_job(EARLIER)).status == "done"
    return worker


async def error_of(waiting):
    """Raise what the caller is told, whether that is an exception or a failed job."""
    job = await waiting
    raise OrchestralError(job.error.message if job.error else job.status)


async def assert_nothing_was_lost(worker, provider):
    job = await worker.submit_job(CHAIN)
    assert await worker.do(captions, job) == [f"{prompt}!1" for prompt in PROMPTS]
    assert await worker.do(captions, await worker.submit_job(EARLIER)) == ["owl!1"]
    assert provider.bill == dict.fromkeys(["owl", *PROMPTS], 1)
    assert await worker.uncertain_calls() == []


@pytest.mark.parametrize(
    ("kind", "part", "message"),
    [
        (full, "db", FULL),
        (full, "media", FULL),
        (read_only, "db", READ_ONLY),
        (read_only, "media", READ_ONLY),
        (locked, "db", LOCKED),
    ],
    ids=["full database", "full media", "read-only database", "read-only media", "locked"],
)
async def test_no_call_starts_in_a_disk_fault(new_worker, provider, folder, kind, part, message):
    worker = await worker_for(new_worker, kind)
    if kind is read_only:  # an open file stays writable, so this is met at the next start
        await worker.do(disk_faults.restart_store)
    async with kind(worker, folder / part):
        await asyncio.sleep(0.06)  # a good look at the media folder holds for 50 ms
        with pytest.raises(OrchestralError, match=message) as raised:
            await error_of(worker.submit_job(CHAIN))
        assert str(folder) in str(raised.value)
        assert provider.bill == {"owl": 1}
    await assert_nothing_was_lost(worker, provider)


@pytest.mark.parametrize("in_flight", ["fox-0-queued", "fox-1"])
@pytest.mark.parametrize(
    ("kind", "part", "message"),
    [(full, "db", FULL), (full, "media", FULL), (read_only, "media", READ_ONLY), (locked, "db", LOCKED)],
    ids=["full database", "full media", "read-only media", "locked"],
)
async def test_a_call_in_flight_survives_a_disk_fault(new_worker, provider, folder, kind, part, message, in_flight):
    provider.held.add(in_flight)
    worker = await worker_for(new_worker, kind)
    job = await worker.start_job(CHAIN)
    await until(lambda: provider.requests["status", in_flight] or (provider.in_flight and provider.bill[in_flight]))
    paid = provider.bill.copy()
    async with kind(worker, folder / part):
        provider.release()
        with pytest.raises(OrchestralError, match=message):
            await error_of(worker.wait_job(job.id))
        assert provider.bill == paid
    await assert_nothing_was_lost(worker, provider)


async def test_a_database_that_is_open_outlasts_a_read_only_folder(new_worker, provider, folder):
    provider.held.add("fox-1")
    worker = await worker_for(new_worker, read_only)
    job = await worker.start_job(CHAIN)
    await until(lambda: provider.bill["fox-1"])
    async with read_only(worker, folder / "db"):
        provider.release()
        assert (await worker.wait_job(job.id)).status == "done"
    await worker.kill()
    await assert_nothing_was_lost(await new_worker(), provider)


@pytest.mark.parametrize("is_sqlite", [False, True], ids=["text", "another program's database"])
async def test_another_file_is_refused_untouched(new_worker, provider, folder, is_sqlite):
    path = folder / "db" / "jobs.db"
    path.parent.mkdir()
    if is_sqlite:
        with closing(sqlite3.connect(path)) as theirs:
            theirs.executescript("CREATE TABLE jobs (id); INSERT INTO jobs VALUES (1)")
    else:
        path.write_text("my notes\n" * 500)
    before = path.read_bytes()
    worker = await new_worker()
    for use in (worker.recover, lambda: worker.submit_job(CHAIN), worker.list_jobs):
        with pytest.raises(OrchestralError, match=r"STORE_FOREIGN: .*jobs.db is not an Orchestral database"):
            await use()
    await worker.aclose()
    assert (provider.bill, path.read_bytes(), list(path.parent.iterdir())) == ({}, before, [path])
