import asyncio
import itertools
import random
import shutil
import signal
import tempfile
import threading
import time
import traceback
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import psycopg
import pytest
from psycopg_pool import AsyncConnectionPool

from orchestral_adapters.postgres import PostgresJobStore, _schema
from orchestral_core import InputError, Rate, StoreError
from orchestral_core.record import Admit, Emit, Entry, Lease, Poke, Retire
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from tests.fleet.proxy import Proxy
from tests.fleet.servers import PgBouncer
from tests.runtime.stores import processes
from tests.runtime.stores.deleting import DeletingTests
from tests.runtime.stores.processes import heard, outcome, root, spawned, until
from tests.runtime.stores.sharing import SharedStoreTests


@pytest.fixture
def target(conninfo):
    return conninfo


@pytest.fixture
async def connect(conninfo):
    async with AsyncExitStack() as stack:

        def connect(conninfo=conninfo, **options):
            store = PostgresJobStore(conninfo, **{"timeout": 60, **options})
            stack.push_async_callback(store.aclose)
            return store

        yield connect


@pytest.fixture
def store(connect):
    return connect()


class TestSharing(SharedStoreTests):
    async def summarized(self, target):
        with psycopg.connect(target, autocommit=True) as other:
            await until(lambda: asyncio.sleep(0, other.execute("SELECT 1 FROM orchestral.spend_days").fetchone()))


class TestDeleting(DeletingTests):
    @pytest.fixture
    def media(self, tmp_path):
        return DirectoryMediaStore(tmp_path)


def test_a_runtime_needs_a_media_store(store):
    with pytest.raises(InputError, match=r"MEDIA_STORE_REQUIRED.*S3MediaStore"):
        InlineRuntime(store=store)


def by_port(conninfo, postgres, port):
    return conninfo.replace(f":{postgres.port}/", f":{port}/")


def rows_of(postgres, conninfo, query):
    return asyncio.to_thread(postgres.execute, query, conninfo)


async def let_the_grace_pass(postgres, conninfo, connected):
    """Once only so many stores are connected, age every heartbeat. Waiting would make the test depend on timing."""
    here = "(SELECT oid FROM pg_database WHERE datname = current_database())"
    locks = f"SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND database = {here}"
    await until(lambda: rows_of(postgres, conninfo, f"SELECT 1 WHERE (SELECT count(*) FROM ({locks}) l) = {connected}"))
    await rows_of(postgres, conninfo, "UPDATE orchestral.owners SET alive_until = alive_until - interval '601 s'")


async def test_heartbeats_extend_an_owners_grace(postgres, conninfo, connect):
    await connect(reconnect_grace=1).get("a")
    extended = "SELECT 1 FROM orchestral.owners WHERE alive_until > connected_at + interval '1.5 s'"
    await until(lambda: rows_of(postgres, conninfo, extended))


async def test_an_owner_that_is_cut_off_keeps_its_job_for_the_grace_and_no_longer(postgres, conninfo, store, connect):
    async with Proxy(postgres.port) as proxy:
        owner = connect(by_port(conninfo, postgres, proxy.port), reconnect_grace=600)
        await owner.commit([Admit(root("a"), claim=True)])
        proxy.cut()
        for _ in range(20):
            assert await store.claim("a") is None
            await asyncio.sleep(0.05)
        proxy.heal()
        assert await owner.commit([Emit("a", "note", 1)], Lease("a", 1)) == [1]
        proxy.cut()
        await let_the_grace_pass(postgres, conninfo, connected=1)
        assert await store.claim("a")


async def test_after_an_outage_for_all_the_first_one_back_evicts_nobody(postgres, conninfo, connect):
    async with Proxy(postgres.port) as early, Proxy(postgres.port) as late:
        first, second = (connect(by_port(conninfo, postgres, each.port), reconnect_grace=600) for each in (early, late))
        await first.get("a")
        await second.commit([Admit(root("a"), claim=True)])
        early.cut()
        late.cut()
        await let_the_grace_pass(postgres, conninfo, connected=0)
        early.heal()
        assert await first.claim("a") is None
        await let_the_grace_pass(postgres, conninfo, connected=1)
        assert await first.claim("a")


async def test_a_store_closes_at_any_moment_of_a_reconnect(postgres, conninfo, connect, monkeypatch):
    """On Python 3.11, closing the pool swallows a cancel that arrives in one particular turn of the loop."""
    close_pool, threads, closers = AsyncConnectionPool.close, [], []

    async def close_the_store():
        for _ in range(turns):
            await asyncio.sleep(0)
        await store.aclose()

    async def close_both(pool, timeout):
        threads.append(threading.current_thread())
        closers.append(asyncio.create_task(close_the_store()))
        for _ in range(6):  # the time that the request to close takes to arrive
            await asyncio.sleep(0)
        await close_pool(pool, timeout)

    monkeypatch.setattr(AsyncConnectionPool, "close", close_both)
    for turns in range(16):
        threads.clear()
        async with Proxy(postgres.port) as proxy:
            store = connect(by_port(conninfo, postgres, proxy.port))
            await store.get("a")
            proxy.cut()
            await until(lambda: asyncio.sleep(0, threads))
            await asyncio.to_thread(threads[0].join, 30)
            assert not threads[0].is_alive(), turns


async def test_a_store_closes_while_the_server_does_not_answer(postgres, conninfo, connect):
    async with Proxy(postgres.port) as proxy:
        store = connect(by_port(conninfo, postgres, proxy.port), timeout=5)
        await store.get("a")
        proxy.cut(silently=True)
        write = store.commit([Poke("a")])
        async with asyncio.timeout(60):
            await store.aclose()
            assert await outcome(write) == "STORE_CLOSED"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("pool_mode = session", "ok"),
        ("pool_mode = transaction", "STORE_POOLED"),
        ("pool_mode = transaction\ndefault_pool_size = 1", "STORE_POOLED"),
        ("pool_mode = transaction\nserver_round_robin = 1", "STORE_POOLED"),
    ],
    ids=["session", "transaction", "one session", "round robin"],
)
async def test_pgbouncer_is_refused_unless_it_keeps_sessions(postgres, conninfo, connect, mode, expected):
    with tempfile.TemporaryDirectory() as folder:
        pooler = PgBouncer(Path(folder), postgres, mode)
        pooler.start()
        try:
            for _ in range(4):  # the pooler has more idle sessions each time
                store = connect(by_port(conninfo, postgres, pooler.port))
                assert await outcome(store.commit([Poke("a")])) == expected
                await store.aclose()
        finally:
            pooler.stop()


async def test_a_migration_waits_for_older_processes(store, connect, tmp_path, monkeypatch):
    await store.commit([Admit(root("a"))])
    monkeypatch.setattr(_schema, "MIGRATIONS", shutil.copytree(_schema.MIGRATIONS, tmp_path / "migrations"))
    (_schema.MIGRATIONS / "999_next.sql").write_text("SELECT 1")
    newer = connect()
    with pytest.raises(StoreError, match=r"STORE_LOCKED.*older Orchestral"):
        await newer.get("a")
    await store.aclose()
    assert await newer.get("a")


@asynccontextmanager
async def flaky_network(postgres, conninfo, lose, then=lambda: None):
    """A proxy that cuts a connection once: as it carries the marked write, or the reply to that."""
    cuts, pumps = [], []

    async def serve(from_client, to_client):
        marked = False

        async def pump(reader, writer, carries):
            nonlocal marked
            with suppress(OSError):
                while data := await reader.read(2**16):
                    marked = marked or b"marked" in data
                    # The server says that it is ready for a query once it has committed.
                    if marked and carries == lose and not cuts and (lose == "request" or b"Z\0\0\0\5" in data):
                        cuts.append(then())
                        break
                    writer.write(data)
            writer.close()

        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", postgres.port)
        except OSError:
            to_client.close()
            return
        pumps.append(asyncio.gather(pump(from_client, to_server, "request"), pump(from_server, to_client, "reply")))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        store = PostgresJobStore(by_port(conninfo, postgres, port), timeout=5)
        try:
            yield store, cuts
        finally:
            await store.aclose()
            await asyncio.gather(*pumps)


@pytest.mark.parametrize("lose", ["request", "reply"])
async def test_a_write_whose_connection_breaks_is_applied_once(postgres, conninfo, lose):
    async with flaky_network(postgres, conninfo, lose) as (store, cuts):
        admission, seq = await store.commit([Admit(root("a")), Emit("a", "marked", 1)])
        assert (admission.holder, seq, len(cuts)) == (None, 1, 1)
        assert len(await store.events("a", 0, 9)) == 1


async def test_a_write_in_doubt_outwaits_a_crash_while_later_ones_fail(postgres, conninfo):
    async with flaky_network(postgres, conninfo, "reply", then=postgres.crash) as (store, cuts):
        in_doubt = store.commit([Admit(root("a")), Emit("a", "marked", 1)])
        await until(lambda: asyncio.sleep(0, cuts))
        assert await outcome(store.commit([Emit("a", "later", 1)])) == "STORE_UNAVAILABLE"
        assert not in_doubt.done()
        await asyncio.to_thread(postgres.start)
        assert (await in_doubt)[1] == 1
        assert len(await store.events("a", 0, 9)) == 1


async def test_a_server_that_is_down_is_an_error_until_it_is_back(postgres, connect):
    store = connect(timeout=2)
    await store.commit([Admit(root("a"), claim=True)])
    postgres.stop()
    uses = store.commit([Emit("a", "note", 1)]), store.get("a"), connect().get("a")
    assert await asyncio.gather(*map(outcome, uses)) == ["STORE_UNAVAILABLE"] * 3
    postgres.start()
    assert await store.commit([Emit("a", "note", 1)], Lease("a", 1)) == [1]


@pytest.mark.parametrize("stop", ["stop", "crash"])
async def test_a_restart_loses_no_write_and_repeats_none(postgres, store, stop):
    await store.commit([Admit(root("a"), claim=True)])
    restart = asyncio.create_task(asyncio.to_thread(lambda: (getattr(postgres, stop)(), postgres.start())))
    seqs = []
    while not restart.done() or len(seqs) < 20:
        seqs += await store.commit([Emit("a", "note", 1)], Lease("a", 1))
    await restart
    assert seqs == [event.seq for event in await store.events("a", 0, 10**6)]


async def test_after_a_restart_the_living_keep_their_jobs_and_the_dead_do_not(postgres, conninfo, store, connect):
    await store.commit([Admit(root("alive"), claim=True)])
    async with spawned(processes.own_a_job, conninfo) as owner:
        await heard(owner)
        postgres.stop()
    postgres.start()
    other = connect()
    assert await other.orphans(0) == [], "everyone gets time to come back"
    await until(lambda: other.orphans(0))
    assert await other.orphans(0) == ["owned"]


async def test_writers_that_cross_do_not_deadlock(postgres, conninfo, connect):
    stores, ids = [connect() for _ in range(4)], [f"job-{n}" for n in range(6)]
    await stores[0].commit([Admit(root(id)) for id in ids])

    async def write(store, seed):
        shuffler = random.Random(seed)
        for _ in range(40):
            order = shuffler.sample(ids, len(ids))
            await store.commit([write for id in order for write in (Emit(id, "note", 1), Poke(id), Retire(id))])

    await asyncio.gather(*(write(store, seed) for seed, store in enumerate(stores)))
    assert {(pulse.last_seq, pulse.pokes) for pulse in (await stores[0].pulses(ids)).values()} == {(160, 160)}
    await asyncio.gather(*(store.aclose() for store in stores))
    assert postgres.execute("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()", conninfo) == [
        (0,)
    ]


async def test_a_deadlock_with_another_program_is_survived(postgres, conninfo, store):
    await store.commit([Entry("a", call, "0") for call in ("first", "second")])
    with psycopg.connect(conninfo) as other:
        other.execute("SET deadlock_timeout = '1min'")
        other.execute("SELECT FROM orchestral.entries WHERE call = 'second' FOR UPDATE")
        writing = store.commit([Entry("a", call, "1") for call in ("first", "second")])
        await until(lambda: asyncio.to_thread(postgres.execute, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        other.execute("SELECT FROM orchestral.entries WHERE call = 'first' FOR UPDATE")
    await writing
    assert [entry.data_json for entry in await store.entries("a")] == ["1", "1"]


async def test_a_lock_that_is_held_too_long_is_named(conninfo, connect):
    store = connect(timeout=2)
    await store.commit([Admit(root("a"))])
    with psycopg.connect(conninfo) as other:
        other.execute("LOCK orchestral.events")
        assert await outcome(store.commit([Emit("a", "note", 1)])) == "STORE_LOCKED"
    assert await store.commit([Emit("a", "note", 1)]) == [1]


async def test_a_watcher_hears_of_other_writers_until_it_stops(store, connect):
    other, stopped, changed = connect(), [], asyncio.Event()
    await store.get("a")
    store.watch(lambda: stopped.append(True))()
    store.watch(changed.set)
    for id in "abc":
        changed.clear()
        await other.commit([Admit(root(id))])
        await changed.wait()
    assert stopped == []


@pytest.mark.parametrize(
    ("query", "code"),
    [
        ("INSERT INTO orchestral.orchestral_migrations VALUES (999)", "STORE_TOO_NEW"),
        ("DROP TABLE orchestral.orchestral_migrations", "STORE_FOREIGN"),
    ],
)
async def test_another_schema_is_refused_untouched(postgres, conninfo, store, connect, query, code):
    await store.commit([Admit(root("a"))])
    await store.aclose()
    postgres.execute(query, conninfo)
    assert await outcome(store.commit([Admit(root("b"))])) == code
    assert postgres.execute("SELECT id FROM orchestral.jobs", conninfo) == [("a",)]
    assert await connect(schema="user").query() == []


async def test_a_role_needs_only_a_schema_of_its_own(postgres, conninfo, connect):
    postgres.execute(f"CREATE ROLE modest LOGIN PASSWORD '{postgres.password}'")
    store = connect(conninfo.replace("//postgres:", "//modest:"))
    assert await outcome(store.get("a")) == "STORE_READ_ONLY"
    postgres.execute("CREATE SCHEMA orchestral AUTHORIZATION modest", conninfo)
    await store.commit([Admit(root("a"), claim=True)])
    postgres.restart()
    assert await store.commit([Emit("a", "note", 1)], Lease("a", 1)) == [1]


async def test_a_key_that_no_index_can_hold_is_refused(store):
    with pytest.raises(InputError, match="2,000 bytes"):
        await store.commit([Admit(root("a", key=random.Random(0).randbytes(5000).hex()))])


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://postgres:SECRET@127.0.0.1:{port}/postgres",
        "postgresql://postgres:SECRET%zz@127.0.0.1:{port}/postgres",
        "postgresql://postgres:a@SECRET@127.0.0.1:{port}/postgres",
        "postgresql://postgres:SECRET/a@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password=a SECRET",
    ],
)
async def test_no_error_holds_the_password(postgres, connect, template, caplog):
    with pytest.raises((InputError, StoreError)) as caught:
        await connect(template.format(port=postgres.port)).get("a")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value)) + caplog.text


async def test_three_processes_never_pass_a_limit_of_three(conninfo):
    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(spawned(processes.call_under_a_limit, conninfo)) for _ in range(3)]
        calls = [call for worker in workers for call in await heard(worker)]
    changes = sorted(change for began, ended in calls for change in ((began, 1), (ended, -1)))
    assert len(calls) == 90
    assert max(itertools.accumulate(change for _, change in changes)) == 3


async def enter(store, concurrency, rates=None):
    async with store.limiter.hold(concurrency, rates or {}):
        return time.monotonic()


async def test_a_frozen_worker_keeps_its_slots_and_a_dead_one_does_not(conninfo, store):
    async with spawned(processes.hold_slots, conninfo, 3) as worker:
        await heard(worker)
        worker.send_signal(signal.SIGSTOP)
        waiting = asyncio.create_task(enter(store, {"acme": 3, "acme:draw": 1}))
        await enter(store, {"acme:draw": 1})  # a call that waits holds no place
        assert not (await asyncio.wait([waiting], timeout=1.5))[0]
    await waiting


async def test_slots_are_kept_through_a_restart_and_given_back_after_an_outage(postgres, store, connect):
    holder = connect(timeout=2)
    async with holder.limiter.hold({"acme": 1}, {}):
        postgres.restart()
        waiting = asyncio.create_task(enter(store, {"acme": 1}))
        assert not (await asyncio.wait([waiting], timeout=1.5))[0]
        postgres.stop()
    assert await outcome(holder.commit([Poke("a")])) == "STORE_UNAVAILABLE"
    postgres.start()
    await waiting


async def test_cancelled_calls_leave_no_place_taken(store):
    await store.get("a")
    for n in range(60):
        call = asyncio.create_task(enter(store, {"acme": 1}))
        await asyncio.sleep(n * 0.0001)
        call.cancel()
    async with asyncio.timeout(60):
        await enter(store, {"acme": 1})


async def test_a_rate_holds_across_stores(store, connect):
    await store.get("a")
    began, other = time.monotonic(), connect()
    starts = await asyncio.gather(*(enter(each, {}, {"acme": Rate(2, 0.3)}) for each in [store, other] * 4))
    assert all(start - began >= 0.3 * (n // 2) for n, start in enumerate(sorted(starts)))
