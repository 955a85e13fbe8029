"""What holds for any store that processes share. Subclasses give the fixtures `target` and `store`."""

import asyncio
import itertools
import random
import signal
from collections import Counter
from contextlib import AsyncExitStack, aclosing

import pytest

from orchestral_core import InputError, OwnershipLost
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import Admit, Call, Cap, Emit, Entry, Intent, Lease, Move, Overspend, RowFilter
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

DAY = 86_400_000


class SharedStoreTests:
    async def summarized(self, target):
        """Wait until the store has summed the ledger's older calls by day. SQLite does that as it writes."""

    async def test_a_long_ledger_sums_as_it_does_in_memory(self, target, store):
        pick, memory = random.Random(0).choice, InMemoryJobStore()

        def call(n):
            labels = random.Random(n).choice
            line = Call(
                str(n), "a", "a", "a", "key", "p", "", pick([None, "x:1"]), "open", n * DAY // 256, pick([None, 2.0])
            )
            return line._replace(
                status=pick(["open", "billed"]),
                cost=pick([None, 0.0, 0.25]),
                session_id=labels([None, "0", "ada"]),
                metadata_json=labels([None, '{"team":"red"}', '{"team":"0","x":"y"}']),
            )

        async def both(ask):
            ours, theirs = await ask(store), await ask(memory)
            assert Counter(ours) == Counter(theirs)

        calls = [call(n) for n in range(0, 2600, 2)]
        calls[7] = calls[7]._replace(status="reused", price=0.0, cost=0.0)
        await both(lambda each: each.commit([Admit(root("a")), *calls]))
        await self.summarized(target)
        late = [call(n) for n in range(0, 2600, 39)]  # new calls and changes to old ones, before and after the summary
        await both(lambda each: each.commit(late))
        groupings = [], ["session", "model"], ["day", "pattern"], ["month", "metadata.team"]
        moments = 0, 1, DAY - 1, DAY, 3 * DAY + 5, 7 * DAY, 8 * DAY, 9 * DAY + 5, 2**62
        for span in itertools.combinations_with_replacement(moments, 2):
            asked = pick(groupings), *span, pick([None, None, "ada"])
            await both(lambda each, asked=asked: each.call_totals(*asked))
        caps = Cap("session", "month", 0), Cap("metadata.team", None, 0), Cap(None, "day", 0)
        intents = [Intent(call(n)._replace(id="new", cost=1.0), (cap,)) for n in range(1, 2600, 400) for cap in caps]
        await both(lambda each: each.commit(intents))

    async def test_a_limit_that_is_prepared_beside_other_writes_counts_each_call_once(self, target, store):
        def call(n):
            return Call(str(n), "a", "a", "a", "key", "p", "", "x:1", "billed", n, cost=1.0, session_id="ada")

        async def keep_writing():
            for n in range(3000, 3030):
                await store.commit([call(n)], sync=False)

        await store.commit([Admit(root("a")), *map(call, range(3000))])
        caps = Cap("session", "month", 0), Cap(None, None, 0)
        async with aclosing(open_store(target)) as other:
            await asyncio.gather(keep_writing(), store.prepare_caps(caps), other.prepare_caps(caps))
        assert await store.commit([Intent(call(3030), (cap,)) for cap in caps]) == [Overspend(0, 3030.0)] * 2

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
