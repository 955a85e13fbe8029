import asyncio
import re
import shutil
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from orchestral_core import InputError, StoreError
from orchestral_core.record import Admit, Emit, Entry, Lease, Move, RowFilter
from orchestral_runtime.sqlite import SqliteJobStore, _schema, _tables
from tests.runtime.stores import processes
from tests.runtime.stores.differential import assert_same_as_memory
from tests.runtime.stores.processes import heard, root, spawned
from tests.runtime.stores.sharing import SharedStoreTests


@pytest.fixture
def target(tmp_path):
    return str(tmp_path / "new folder" / "jobs?#%.db")


@pytest.fixture
async def store(target):
    store = SqliteJobStore(target)
    yield store
    await store.aclose()


def run_sql(path, script):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


async def test_jobs_are_found_by_metadata_that_thousands_have(store):
    notes = ('{"metadata":{"team":"red"}}', '{"metadata":{"team":"red","odd":"yes"}}')
    rows = [root(f"{n:04}")._replace(created_at=n, notes_json=notes[n % 2] if n < 2100 else None) for n in range(2102)]
    await store.commit([Admit(row) for row in rows])
    for metadata, expected in (({"team": "red"}, ["2099", "2098"]), ({"team": "red", "odd": "yes"}, ["2099", "2097"])):
        assert [row.id for row in await store.rows(RowFilter(roots_only=True, metadata=metadata, limit=2))] == expected


async def test_a_context_with_many_assets_is_listed_in_order(store):
    new = [{"asset_id": f"sha256-{n:064x}", "modality": "image", "origin": "upload"} for n in range(501)]
    recorded = await asyncio.gather(*(store.assets.record("ada", each) for each in new))
    assert await store.assets.list_context("ada") == recorded


class TestSharing(SharedStoreTests):
    pass


def test_nothing_happens_before_the_first_use(target):
    threads = set(threading.enumerate())
    store = SqliteJobStore(target)
    assert set(threading.enumerate()) <= threads
    assert not store.path.parent.exists()


def test_a_store_needs_a_file():
    with pytest.raises(InputError, match="InMemoryJobStore"):
        SqliteJobStore(":memory:")


async def test_the_files_of_dead_owners_are_swept(target, store):
    async with spawned(processes.own_a_job, target) as owner:
        await heard(owner)
    (dead,) = Path(f"{target}-owners").iterdir()
    assert await store.claim("owned")
    assert not dead.exists()
    await store.aclose()
    assert list(dead.parent.iterdir()) == []


async def test_copying_the_folder_from_the_owners_process_loses_neither_its_job_nor_its_writes(target, store, tmp_path):
    await store.commit([Admit(root("a"), claim=True)])
    shutil.copytree(store.path.parent, tmp_path / "backup")
    for written in range(3):
        async with spawned(processes.look_for_orphans, target) as other:
            assert await heard(other) == [[], written]
            await other.wait()
        await store.commit([Emit("a", "note", 1)], Lease("a", 1))


async def test_reading_the_files_during_a_write_lets_no_other_writer_in(target, store, monkeypatch):
    await store.commit([Admit(root("a"))])
    flush = _tables.SqliteTables.flush

    def copy_and_flush(tables):
        contents(store.path.parent)
        time.sleep(0.003)
        flush(tables)

    monkeypatch.setattr(_tables.SqliteTables, "flush", copy_and_flush)
    async with spawned(processes.write_events, target, 200) as other:
        written = 0
        while other.returncode is None:
            written += len(await store.commit([Emit("a", "note", 1)], sync=False))
            await asyncio.sleep(0.003)
    assert [event.seq for event in await store.events("a", 0, 10**6)] == list(range(1, written + 201))


async def test_owners_are_seen_through_a_link(store, tmp_path):
    await store.commit([Admit(root("a"), claim=True)])
    (tmp_path / "link.db").symlink_to(store.path)
    linked = SqliteJobStore(tmp_path / "link.db")
    assert await linked.claim("a") is None
    await linked.aclose()


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"\n", "STORE_FOREIGN"),
        (b"my notes\n" * 500, "STORE_FOREIGN"),
        ("CREATE TABLE jobs (id)", "STORE_FOREIGN"),
        ("PRAGMA journal_mode = WAL; PRAGMA application_id = 7", "STORE_FOREIGN"),
        (f"PRAGMA application_id = {_schema.APPLICATION_ID}; PRAGMA user_version = 999", "STORE_TOO_NEW"),
    ],
    ids=["one byte", "text", "other tables", "other program", "newer"],
)
async def test_another_file_is_refused_untouched(store, content, code):
    store.path.parent.mkdir()
    store.path.write_bytes(content) if isinstance(content, bytes) else run_sql(store.path, content)
    before = contents(store.path.parent)
    for use in (lambda: store.get("a"), lambda: store.commit([Admit(root("a"))])):
        with pytest.raises(StoreError, match=re.escape(f"{code}: {store.path}")):
            await use()
    assert contents(store.path.parent) == before
    store.path.unlink()
    assert await store.get("a") is None


async def test_the_log_of_another_program_that_crashed_is_not_folded_in(store, tmp_path):
    store.path.parent.mkdir()
    with closing(sqlite3.connect(tmp_path / "theirs")) as theirs:
        theirs.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        for suffix in ("", "-wal"):
            shutil.copy(tmp_path / f"theirs{suffix}", f"{store.path}{suffix}")
    before = contents(store.path.parent)
    with pytest.raises(StoreError, match="STORE_FOREIGN"):
        await store.get("a")
    assert contents(store.path.parent).items() >= before.items()


async def test_a_damaged_file_says_so(store):
    await store.commit([Admit(root("a"))])
    await store.aclose()
    store.path.write_bytes(store.path.read_bytes()[:10_000])
    with pytest.raises(StoreError, match="STORE_DAMAGED"):
        await store.get("a")


async def test_a_locked_file_is_still_read_and_is_written_once_it_is_free(target):
    store = SqliteJobStore(target, lock_timeout=0.05)
    await store.commit([Admit(root("a"))])
    with closing(sqlite3.connect(target)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="STORE_LOCKED"):
            await store.commit([Emit("a", "note", 1)])
        assert await store.row("a") == root("a")
    assert await store.commit([Emit("a", "note", 1)]) == [1]
    await store.aclose()


async def test_a_read_only_folder_is_named_and_works_once_it_is_writable():
    with tempfile.TemporaryDirectory() as folder:  # another user cannot enter tmp_path
        async with spawned(processes.meet_a_read_only_folder, folder) as user:
            assert [await heard(user) for _ in range(4)] == [["STORE_READ_ONLY"] * 3, ["ok"] * 3] * 2
            assert await heard(user) == ["new", "used"]


async def test_a_write_that_does_not_fit_leaves_nothing_and_works_once_there_is_room(tmp_path):
    async with spawned(processes.run_out_of_room, tmp_path) as user:
        # To SQLite a limit on the size of files is a plain I/O error.
        assert await heard(user) == ["STORE_UNAVAILABLE", "STORE_FULL", [], 0]
        assert await heard(user) == ["ok", "ok", [1, 2], 1]


async def test_erased_data_leaves_the_files(store):
    def secret(n):
        return f'"{"PRIVATE" if n % 3 else "public"} {"x" * (n * 37 % 900 + (n % 50 == 1) * 9000)}"'

    for n in range(600):
        id = f"job-{n * 7919 % 600}"
        await store.commit([Admit(root(id, input_json=secret(n))), Entry(id, "call", secret(n))], sync=False)
        await store.commit([Move(id, "done", 2, secret(n), data_json=secret(n))], sync=False)
    await store.transcripts.append("run", "agent", {"seq": 1, "ts": 1, "kind": "user", "raw": "PRIVATE"})
    await store.erase([row.id for row in await store.rows(RowFilter()) if "PRIVATE" in row.input_json])
    await store.transcripts.clear("run")
    on_disk = b"".join(contents(store.path.parent).values())
    assert (on_disk.count(b"PRIVATE"), b"public" in on_disk) == (0, True)


async def test_no_statement_walks_a_whole_table(store, monkeypatch):
    statements, connect = set(), sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.add)
        return connection

    await store.row("none")  # migrations do walk tables
    await store.aclose()
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", traced)
        await assert_same_as_memory([store], seed=9, steps=60)
        await store.erase([row.id for row in await store.rows(RowFilter(roots_only=True))])
        await store.aclose()
    with closing(connect(store.path)) as connection:
        walks = {
            statement
            for statement in statements
            if re.match("SELECT|UPDATE|DELETE", statement) and "WHERE 1 " not in statement
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {statement}")
            if re.fullmatch(r"SCAN (jobs|events|entries|calls|questions|joins|assets|transcripts|refs)", step)
        }
    assert len(statements) > 500
    assert walks == set()


@pytest.fixture
def version_1(store):
    run_sql(store.path, Path(__file__).with_name("version_1.sql").read_text())


@pytest.fixture
def next_migration(tmp_path, monkeypatch):
    monkeypatch.setattr(_schema, "MIGRATIONS", shutil.copytree(_schema.MIGRATIONS, tmp_path / "migrations"))
    return _schema.MIGRATIONS / "999_next.sql"


async def test_a_version_1_file_goes_on(store, version_1):
    assert [(job.id, job.status) for job in await store.query()] == [("root", "running"), ("step", "done")]
    assert [(call.status, call.cost) for call in await store.calls(account="root")] == [("billed", 0.04)]
    assert [question.state for question in await store.questions("root")] == ["open"]
    assert await store.entries("root") == [Entry("root", "draw", "{}")]
    assert [asset.handle for asset in await store.assets.list_context("ada")] == ["image_1"]
    assert [message.raw for message in await store.transcripts.read_all("root")] == ["hello"]
    assert await store.claim("root") == Lease("root", 2, 1)
    assert await store.commit([Emit("root", "note", 3)], Lease("root", 2)) == [2]


async def test_a_migration_runs_once_and_whole_or_not_at_all(store, version_1, next_migration):
    next_migration.write_text("UPDATE jobs SET pattern_id = pattern_id || ';';\nUPDATE missing SET x = 1;\n")
    with pytest.raises(StoreError, match="missing"):
        await store.get("root")
    next_migration.write_text("UPDATE jobs SET pattern_id = pattern_id || ';';\n")
    stores = [SqliteJobStore(store.path, lock_timeout=60) for _ in range(8)]
    assert [job.pattern_id for job in await asyncio.gather(*(each.get("root") for each in stores))] == ["p;"] * 8
    await asyncio.gather(*(each.aclose() for each in stores))


async def test_a_migration_waits_for_older_processes_that_own_jobs(target, store, next_migration):
    next_migration.touch()
    async with spawned(processes.own_a_job, target) as older:
        await heard(older)
        with pytest.raises(StoreError, match=r"STORE_LOCKED.*older Orchestral"):
            await store.get("owned")
    assert await store.orphans(0) == ["owned"]
