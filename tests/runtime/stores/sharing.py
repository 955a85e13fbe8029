"""What holds for any store that processes share. Subclasses give the fixtures `target` and `store`."""

import asyncio
import signal
from contextlib import AsyncExitStack

import pytest

from orchestral_core import InputError, OwnershipLost
from orchestral_core.record import Admit, Emit, Entry, Lease, Move, RowFilter
from tests.runtime.stores.processes import (
    admit_200,
    heard,
    open_store,
    own_a_job,
    own_a_job_and_fork,
    root,
    spawned,
    until,
)


class SharedStoreTests:
    async def test_eight_processes_that_start_together_admit_each_key_once(self, target, store):
        async with AsyncExitStack() as stack:
            processes = [await stack.enter_async_context(spawned(admit_200, target)) for _ in range(8)]
            assert [await heard(process) for process in processes] == ["ready"] * 8
            for process in processes:
                process.stdin.write(b"go\n")
            won = [key for process in processes for key in await heard(process)]
        assert sorted(won) == sorted(f"key-{n}" for n in range(200))
        assert len(await store.rows(RowFilter())) == 200

    async def test_a_frozen_owner_keeps_its_job_and_a_killed_one_does_not(self, target, store):
        async with spawned(own_a_job, target) as owner:
            assert await heard(owner) == "owning"
            owner.send_signal(signal.SIGSTOP)
            assert (await store.pulses(["owned"]))["owned"].owned
            assert (await store.orphans(0), await store.claim("owned")) == ([], None)
        await until(lambda: store.orphans(0))
        assert not (await store.pulses(["owned"]))["owned"].owned
        assert await store.claim("owned") == Lease("owned", 2, 1)

    @pytest.mark.parametrize("end", ["killed", "closed"])
    async def test_a_fork_is_an_owner_of_its_own_and_outlives_its_parent(self, target, store, end):
        async with spawned(own_a_job_and_fork, target) as parent:
            assert [await heard(parent), await heard(parent)] == [[], []]
            parent.kill() if end == "killed" else parent.stdin.write(b"close\n")
            assert await heard(parent) == ["late", "owned"]
        assert [row.id for row in await store.rows(RowFilter())] == ["early", "late", "owned"]

    async def test_a_store_that_is_left_open_does_not_block_exit(self, target, store):
        async with spawned(own_a_job, target, "and-exit") as owner:
            assert await owner.wait() == 0
        assert await store.row("owned") == root("owned")

    async def test_a_closed_store_is_dead_and_fenced_once_overtaken(self, target, store):
        other = open_store(target)
        await other.commit([Admit(root(id), claim=True) for id in "ab"])
        await other.aclose()
        assert await store.claim("a") == Lease("a", 2, 1)
        with pytest.raises(OwnershipLost):
            await other.commit([Emit("a", "note", 1)], Lease("a", 1))
        await store.commit([Move("b", "cancelled", 2)])
        assert await store.orphans(0) == []
        await other.aclose()

    async def test_a_store_that_is_dropped_stops_counting_as_alive(self, target, store):
        await open_store(target).commit([Admit(root("a"), claim=True)])
        await until(lambda: store.orphans(0))

    def test_one_store_serves_one_loop_after_another(self, target):
        store = open_store(target)

        async def walk_away():
            store.commit([Admit(root("a"), claim=True)]).cancel()

        async def go_on():
            return await store.commit([Emit("a", "note", 1)], Lease("a", 1)), await store.orphans(0)

        asyncio.run(walk_away())
        assert asyncio.run(go_on()) == ([1], [])
        asyncio.run(store.aclose())

    async def test_closing_first_writes_what_was_given(self, store):
        waits = [store.commit([Admit(root(f"job-{n}"))]) for n in range(50)]
        await store.aclose()
        assert len(await asyncio.gather(*waits)) == len(await store.rows(RowFilter())) == 50

    async def test_a_value_that_cannot_be_stored_fails_only_its_own_batch(self, store):
        bad = [Entry("a", "call", "\ud800"), Emit("a", "note", 2**70)]
        batches = [[Admit(root("a"))], *([Emit("a", "lost", 1), write] for write in bad), [Emit("a", "note", 1)]]
        results = await asyncio.gather(*map(store.commit, batches), return_exceptions=True)
        assert [type(result) for result in results] == [list, InputError, InputError, list]
        assert [(event.seq, event.type) for event in await store.events("a", 0, 9)] == [(1, "note")]

    async def test_large_batches_rows_and_reads(self, store):
        large = root("large", input_json=f'"{"é" * 2**21}"')
        children = [root(f"child-{n}", root_id="large", parent_id="large") for n in range(3000)]
        await store.commit([Admit(row) for row in (large, *children)])
        (admission,) = await store.commit([Admit(root("again", key="large"))])
        assert admission.holder == large
        assert sorted(await store.rows(RowFilter(root_id="large"))) == sorted([large, *children])
        assert len(await store.pulses([row.id for row in children])) == 3000

    async def test_texts_are_one_snapshot_that_a_reader_may_leave(self, store):
        filler = [Admit(root(f"filler-{n}", input_json="0" * 2**20)) for n in range(4)]
        await store.commit([Admit(root("a")), *filler, Entry("a", "call", '"moving"')])
        for _ in range(6):
            texts = store.texts()
            await anext(texts)
            await texts.aclose()
        texts = store.texts()
        first = await anext(texts)
        await store.commit([Move("a", "done", 2, '"moving"'), Entry("a", "call", "null")])
        assert '"moving"' in [first, *[text async for text in texts]]
