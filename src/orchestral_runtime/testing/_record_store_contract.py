"""The contract of `RecordStore`, as tests."""

import asyncio
from typing import Any

from orchestral_core import TranscriptMessage
from orchestral_core.record import (
    Admission,
    Admit,
    Call,
    CallTotals,
    Cap,
    Delivery,
    Emit,
    Enqueue,
    Entry,
    Intent,
    Join,
    Lease,
    Move,
    Overspend,
    Poke,
    Progress,
    Pulse,
    Question,
    RecordStore,
    Release,
    Replace,
    Reply,
    Reschedule,
    Retire,
    Row,
    RowFilter,
    Settle,
    StoredEvent,
)

from ._contract_checks import expect, refused
from ._job_store_contract import AWKWARD_TEXT, JobStoreContract


def root(id: str, **fields: Any) -> Row:
    return Row(id, id, None, "p", id, "queued", "{}", None, None, "pattern", 1, 1)._replace(**fields)


def child(id: str, parent: Row, **fields: Any) -> Row:
    return root(id, root_id=parent.root_id, parent_id=parent.id, **fields)


def call(id: str, job_id: str, **fields: Any) -> Call:
    return Call(id, job_id, job_id, job_id, "key", "p", "step", "acme:draw", "open", 1)._replace(**fields)


def message(seq: int, raw: object) -> TranscriptMessage:
    return TranscriptMessage(seq=seq, ts=1, kind="user", raw=raw)


class RecordStoreContract(JobStoreContract):
    """The pytest tests that every `RecordStore` must pass.

    Subclass it under a name that starts with `Test`, and add a `store` fixture that returns an empty store.
    """

    async def test_admit_finds_the_holder_and_the_previous_row(self, store: RecordStore) -> None:
        done, live = root("done", key="k", status="done"), root("live", key="k")
        writes = [
            Admit(done),
            Admit(root("w", key="k")),
            Admit(live, reuse=False),
            Admit(root("x", key="k"), reuse=False),
        ]
        results = [Admission(), Admission(holder=done), Admission(previous=done), Admission(holder=live)]
        expect(await store.commit(writes), results)
        expect(await store.commit([Admit(root("y", key="k"), reuse=False, join=False)]), [Admission(previous=live)])
        expect(await store.commit([Admit(root("z", key="k"))]), [Admission(holder=done)])

    async def test_a_retired_row_gives_up_its_key(self, store: RecordStore) -> None:
        first = root("a", key="k", status="done")
        results = await store.commit([Admit(first), Retire("k"), Admit(root("b", key="k"))])
        expect(results[2], Admission(previous=first._replace(retired=True)))

    async def test_a_new_version_finds_the_last_of_its_family(self, store: RecordStore) -> None:
        family = "f" * 64
        rows = [root(id, key=family + version) for id, version in (("a", "@2"), ("b", "@1"), ("c", "@3"))]
        stranger = Admit(root("d", key="e" * 64), family="e" * 64)
        results = await store.commit([*(Admit(row, family=family) for row in rows), stranger])
        expect([result.previous for result in results], [None, rows[0], rows[1], None])
        expect(await store.rows(RowFilter(family=family)), rows)

    async def test_an_ended_job_takes_no_child_event_or_call(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a")), Move("a", "cancelled", 2)])
        for id in ("a", "missing"):
            late = Admit(child("b", root(id))), Emit(id, "note", 3), Move(id, "done", 3), Intent(call("c", id))
            expect(await store.commit(late), [Admission(refused=True), None, None, False])
        expect(await store.rows(RowFilter()), [root("a", status="cancelled", updated_at=2)])
        expect(await store.calls(), [])

    async def test_moves_and_events_share_one_count(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a"))])
        start = Move("a", "running", 2, notes_json='{"resumedFrom":"z"}')
        expect(await store.commit([start, start, Emit("a", "note", 3, "[3]")]), [1, None, 2])
        expect(await store.commit([Move("a", "done", 4, output_json="7", data_json="[4]")]), [3])
        events = [("a", 1, "job:started", 2, None), ("a", 2, "note", 3, "[3]"), ("a", 3, "job:completed", 4, "[4]")]
        expect(await store.events("a", 0, 10), list(map(StoredEvent._make, events)))
        expect(await store.events("a", 1, 1), events[1:2])
        ended = root("a", status="done", updated_at=4, output_json="7", notes_json=start.notes_json)
        expect(await store.row("a"), ended)
        expect(await store.pulses(["a", "missing"]), {"a": Pulse("done", 3)})

    async def test_racing_events_have_no_gaps(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a"))])
        results = await asyncio.gather(*(store.commit([Emit("a", "note", n)], sync=False) for n in range(100)))
        expect(results, [[seq] for seq in range(1, 101)])

    async def test_a_refused_batch_writes_nothing_and_harms_no_other(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a"))])

        async def emit(*more: Any) -> list[Any]:
            return await store.commit([Emit("a", "note", 1), *more])

        async def be_refused() -> None:
            with refused("JOB_STORE_DUPLICATE_ID"):
                await emit(Entry("a", "call", "1"), Admit(root("b")), Admit(root("a", key="other")))

        expect(await asyncio.gather(emit(), be_refused(), emit()), [[1], None, [2]])
        expect(await store.entries("a"), [])
        expect(await store.row("b"), None)

    async def test_replace_and_settle_need_the_old_value(self, store: RecordStore) -> None:
        row, intent = root("a"), call("c", "a", price=0.1 + 0.2)
        new_row = row._replace(key="moved", spec_json="1", notes_json="2", retired=True)
        billed = intent._replace(status="billed", cost=1e-7, output_json="[]")
        await store.commit([Admit(row), Intent(intent)])
        swaps = Replace(row, new_row), Settle(intent, billed)
        expect(await store.commit(swaps * 2), [True, True, False, False])
        expect(await store.rows(RowFilter(key="moved")), [new_row])
        expect(await store.rows(RowFilter(key="a")), [])
        expect(await store.calls(), [billed])

    async def test_calls_keep_their_first_order(self, store: RecordStore) -> None:
        z, y, x = call("z", "a"), call("y", "a", key="other", status="uncertain"), call("x", "b")
        await store.commit([z, y, x, billed := z._replace(status="billed")])
        expect(await store.calls(), [billed, y, x])
        expect(await store.calls(id="y"), [y])
        expect(await store.calls(account="a"), [billed, y])
        expect(await store.calls(key="key", account="b"), [x])
        expect(await store.calls(unsettled=True), [y, x])
        await store.commit([named := x._replace(request_id="remote")])
        expect(await store.calls(request_id="remote"), [named])
        await store.commit([x])

    async def test_entries_and_joins_are_replaced_by_key(self, store: RecordStore) -> None:
        entries = [Entry("a", AWKWARD_TEXT, "2"), Entry("a", "other", "3")]
        await store.commit([Entry("a", AWKWARD_TEXT, "1"), *entries, Entry("b", "other", "4")])
        expect(sorted(await store.entries("a")), entries)
        await store.commit([Join("a", "b"), Join("a", "b"), Join("b", "c"), Join("c", "d")])
        expect(sorted(await store.joins(["a", "b"])), [Join("a", "b"), Join("b", "c")])

    async def test_a_question_changes_only_from_the_expected_state(self, store: RecordStore) -> None:
        first, second = Question("z", "a", "open", "{}"), Question("y", "a", "open", "{}")
        answered = first._replace(state="answered", answer_json="1")
        await store.commit([Admit(root("a"))])
        asked = [Reply(first, None, Emit("a", "asked", 1)), Reply(first, None), Reply(second, None)]
        expect(await store.commit(asked), [1, None, 0])
        expect(await store.commit([Reply(answered, "open"), Reply(first, "open", Emit("a", "x", 1))]), [0, None])
        expect(await store.questions("a"), [answered, second])
        expect(len(await store.events("a", 0, 10)), 1)

    async def test_only_the_holder_of_a_lease_writes(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a"), claim=True)])
        expect(await store.claim("a"), None)
        expect(await store.orphans(0), [])
        expect(await store.commit([Emit("a", "note", 1), Release("a")], Lease("a", 1)), [1, False])
        with refused("JOB_OWNERSHIP_LOST"):
            await store.commit([Emit("a", "released", 1)], Lease("a", 1))
        expect(await store.orphans(0), ["a"])
        claims = await asyncio.gather(*(store.claim("a") for _ in range(5)))
        expect([lease for lease in claims if lease], [Lease("a", 2, 1)])
        with refused("JOB_OWNERSHIP_LOST"):
            await store.commit([Emit("a", "overtaken", 1)], Lease("a", 1))
        expect(await store.pulses(["a"]), {"a": Pulse("queued", 1, token=2, owned=True)})

    async def test_a_higher_token_from_outside_takes_a_held_lease(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a"), claim=True)])
        token = 2**55 + 1
        expect(await store.claim("a", token), Lease("a", token, 1))
        expect([await store.claim("a", token), await store.claim("a", token - 1)], [None, None])
        expect(await store.claim("a", token + 1), Lease("a", token + 1, 2))
        with refused("JOB_OWNERSHIP_LOST"):
            await store.commit([Progress("a")], Lease("a", token))
        await store.commit([Progress("a")], Lease("a", token + 1))
        expect(await store.claim("a", token + 2), Lease("a", token + 2, 1))

    async def test_a_parked_job_waits_for_a_poke_or_its_time(self, store: RecordStore) -> None:
        await store.commit([Admit(root(id), claim=True) for id in "abc"])
        releases = Release("a", 0), Release("b", 0, 50), Poke("c"), Release("c", 0, 10)
        expect(await store.commit(releases), [True, True, None, False])
        expect(await store.next_wake(), 50)
        expect([sorted(await store.orphans(now)) for now in (49, 50)], [["c"], ["b", "c"]])
        expect(await store.pulses(["a"]), {"a": Pulse("queued", 0, token=1, parked=True)})
        expect(await store.pulses(["b"]), {"b": Pulse("queued", 0, token=1, parked=True, wake_at=50)})
        await store.commit([Poke("a")])
        expect(await store.claim("b"), Lease("b", 2, 1))
        expect(await store.next_wake(), None)
        expect(sorted(await store.orphans(0)), ["a", "c"])
        expect(await store.claim("a"), Lease("a", 2, 1, pokes=1))

    async def test_a_lease_ends_with_its_job_once_nobody_holds_it(self, store: RecordStore) -> None:
        await store.commit([Admit(root("held"), claim=True), Admit(root("free")), Admit(child("c", root("held")))])
        await store.commit([Move("held", "cancelled", 2), Move("free", "cancelled", 2)])
        expect(await store.pulses(["c"]), {"c": Pulse("queued", 0, token=1, owned=True)})
        expect(await store.commit([Move("c", "done", 3), Release("held", 0)], Lease("held", 1)), [1, False])
        expect([await store.claim(id, 9) for id in ("held", "free", "c", "missing")], [None] * 4)
        expect(await store.orphans(0), [])

    async def test_rows_are_filtered_and_paged(self, store: RecordStore) -> None:
        a = root("a", created_at=2, session_id="s")
        c = child("c", a, created_at=2, updated_at=9)
        rows = [root("b", created_at=2, status="done"), a, c, child("d", c, created_at=3), root("e", pattern_id="q")]
        await store.commit([Admit(row) for row in rows])
        for where, ids in (
            (RowFilter(), "dabce"),
            (RowFilter(ids=["e", "a", "a", *map(str, range(2000))]), "ae"),
            (RowFilter(ids=[]), ""),
            (RowFilter(statuses=[]), ""),
            (RowFilter(root_id="a"), "dac"),
            (RowFilter(parent_id="a"), "c"),
            (RowFilter(roots_only=True), "abe"),
            (RowFilter(roots_only=True, statuses=["queued", "running"]), "ae"),
            (RowFilter(pattern_id="q"), "e"),
            (RowFilter(session_id="s"), "a"),
            (RowFilter(created_since=2, updated_before=9), "dab"),
            (RowFilter(after=(2, "a"), limit=2), "bc"),
            (RowFilter(roots_only=True, oldest_first=True, limit=2), "ea"),
            (RowFilter(oldest_first=True, after=(2, "b")), "cd"),
        ):
            expect((where, "".join(row.id for row in await store.rows(where))), (where, ids))

    async def test_texts_name_all_media_until_the_tree_is_erased(self, store: RecordStore) -> None:
        places = "input spec output error notes entry event checkpoint paid failure ask answer rejection asset said"

        async def fill(id: str) -> set[str]:
            text = {place: f'"<{id}-{place}>"' for place in places.split()}
            row = root(id, **{f"{place}_json": text[place] for place in places.split()[:5]})
            step = f"{id}-step"
            paid = {"checkpoint_json": text["checkpoint"], "output_json": text["paid"], "failure_json": text["failure"]}
            question = Question("q", id, "open", text["ask"], text["answer"], text["rejection"])
            await store.commit(
                [Admit(row), Admit(child(step, row)), call(id, id, account="kept", status="billed", **paid)]
            )
            await store.commit([Entry(step, "c", text["entry"]), Emit(step, "e", 1, text["event"])])
            await store.commit([Reply(question, None), Join(step, "elsewhere"), Join("elsewhere", step)])
            await store.assets.record(step, {"assetId": text["asset"], "modality": "image", "origin": "step"})
            await store.transcripts.append(step, "agent", message(1, text["said"]))
            return {marker.strip('"') for marker in text.values()}

        async def named(markers: set[str]) -> set[str]:
            return {marker async for text in store.texts() for marker in markers if marker in text}

        gone, kept = await fill("gone"), await fill("kept")
        expect(await named(gone | kept), gone | kept)
        await store.erase(["gone", "missing"])
        expect(await named(gone | kept), kept)
        expect(await store.orphans(0), ["kept"])
        expect(sorted(await store.joins(["elsewhere"])), [("elsewhere", "kept-step"), ("kept-step", "elsewhere")])
        expect(await store.commit([Admit(root("gone-step")), Emit("gone-step", "e", 1)]), [Admission(), 1])

    async def test_calls_outlive_their_tree_without_their_contents(self, store: RecordStore) -> None:
        texts: dict[str, Any] = {"checkpoint_json": "1", "output_json": "2", "failure_json": "3"}
        billed, unsettled = call("b", "a", status="billed", cost=0.5), call("u", "a", account="z", status="uncertain")
        await store.commit([Admit(root("a")), billed._replace(**texts), unsettled._replace(**texts)])
        expect(await store.erase(["a"]), True)
        expect(await store.calls(), [billed, unsettled._replace(checkpoint_json="1")])

    async def test_a_job_that_is_continued_is_erased_only_with_its_successor(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a")), Admit(root("other")), Admit(root("b"), continues="a")])
        expect(await store.commit([Admit(root("c", session_id="s"), continues="a")]), [Admission(refused=True)])
        expect(await store.erase(["other", "a"]), False)
        expect(len(await store.rows(RowFilter())), 3)
        expect(await store.erase(["a", "b"]), True)
        expect(await store.commit([Admit(root("d"), continues="a")]), [Admission(refused=True)])
        expect(await store.rows(RowFilter()), [root("other")])

    async def test_a_tree_that_a_job_has_found_is_pinned_until_that_job_ends(self, store: RecordStore) -> None:
        reader = root("reader", key="k")
        await store.commit([Admit(root("holder", status="done")), Admit(root("previous", key="k", status="error"))])
        await store.commit([Admit(reader), Admit(child("step", reader, key="holder"))])
        expect([await store.erase([id]) for id in ("holder", "previous")], [False, False])
        await store.commit([Move("reader", "done", 2)])
        expect(await store.erase(["holder", "previous"]), True)

    async def test_media_is_released_once_its_last_name_is_erased(self, store: RecordStore) -> None:
        ids = own, shared, uploaded, unused = [f"sha256-{digit * 64}" for digit in "1234"]
        a = root("a", input_json=f'["{shared}", "{uploaded}"]', updated_at=7)
        await store.commit(
            [Admit(a), Admit(child("step", a)), Entry("step", "c", f'"{own}"'), call("c", "a", ended_at=9)]
        )
        await store.commit([Admit(root("b")), Emit("b", "e", 1, f'"{shared}"')])
        await store.commit([Admit(root("never added", key="b", input_json=f'"{unused}"'))])
        await store.assets.record("s", {"assetId": uploaded, "modality": "image", "origin": "upload"})
        expect(await store.named_media(ids), {own, shared, uploaded})
        await store.erase(["a"])
        expect(await store.released_media(), {own: 9})
        await store.erase(["b"])
        await store.forget_media([own])
        expect(await store.released_media(), {shared: 9})
        await store.erase([], "s")
        expect([await store.named_media(ids), set(await store.released_media())], [set(), {shared, uploaded}])

    async def test_an_owners_writes_name_media_even_once_overwritten(self, store: RecordStore) -> None:
        ids = [f"sha256-{digit * 64}" for digit in "1234567"]
        input, spec, entry, event, question, piece, output = (f'"{id}"' for id in ids)
        await store.commit([Admit(a := root("a"), claim=True)])
        for write in (
            Admit(step := child("step", a, input_json=input, spec_json=spec)),
            Replace(step, step._replace(spec_json=None)),
            Entry("a", "c", entry),
            Entry("a", "c", "null"),
            Emit("a", "e", 1, event),
            Reply(Question("q", "a", "open", question), None),
            Reply(Question("q", "a", "withdrawn", "null"), "open"),
            call("c", "a", checkpoint_json=piece),
            call("c", "a", output_json=output),
        ):
            await store.commit([write], Lease("a", 1))
        await store.erase(["a"])
        expect(set(await store.released_media()), set(ids))

    async def test_only_held_leases_count_as_working(self, store: RecordStore) -> None:
        await store.commit([Admit(root("free"))])
        expect(await store.working_since(), None)
        await store.commit([Admit(root(str(at), created_at=at), claim=True) for at in (5, 6, 7)])
        await store.commit([Release("5", 0), Move("6", "cancelled", 8)])
        expect(await store.working_since(), 6)

    async def test_handles_are_counted_by_context_and_modality(self, store: RecordStore) -> None:
        async def handle(context_id: str, asset_id: str, **fields: object) -> str | None:
            asset = {"assetId": asset_id, "modality": "image", "origin": "upload", **fields}
            return (await store.assets.record(context_id, asset)).handle

        expect([await handle("s", id) for id in "aba"], ["image_1", "image_2", "image_1"])
        expect(await handle("other", "b"), "image_1")
        expect(await handle("s", "c", referenceable=False), None)
        expect(await handle("s", "d", modality="video", handle="image_3", origin="step"), "image_3")
        expect([record.asset_id for record in await store.assets.list_context("s")], list("abd"))
        expect(await handle("s", "c"), "image_4")
        with refused("HANDLE_COLLISION"):
            await handle("s", "e", handle="image_1")
        expect([record.asset_id for record in await store.assets.list_context("s", origins=["upload"])], list("abc"))
        expect(await store.assets.find("s", "a"), (await store.assets.list_context("s"))[0])
        expect(await store.assets.find("other", "a"), None)
        await store.assets.clear("s")
        expect(await store.assets.list_context("s", include_non_referenceable=True), [])
        racing = await asyncio.gather(*(handle("other", f"racer-{n}") for n in range(20)))
        expect(set(racing), {f"image_{n}" for n in range(2, 22)})

    async def test_transcripts_are_ordered_and_replaced_by_seq(self, store: RecordStore) -> None:
        transcripts = store.transcripts
        for agent_id, seq, raw in (("a_", 10, "old"), ("a_", 10, AWKWARD_TEXT), ("a_", 2, None), ("ab", 1, {"x": [1]})):
            await transcripts.append("run", agent_id, message(seq, raw))
        await transcripts.append("other", "a_", message(1, "kept"))
        expect(await transcripts.read("run", "a_"), [message(2, None), message(10, AWKWARD_TEXT)])
        expect([found.agent_id for found in await transcripts.read_all("run")], ["a_", "a_", "ab"])
        expect([found.seq for found in await transcripts.read_all("run", "a_")], [2, 10])
        await transcripts.clear("run")
        expect(await transcripts.read_all("run"), [])
        expect(await transcripts.read("other", "a_"), [message(1, "kept")])

    async def test_caps_count_earlier_calls_and_every_later_write(self, store: RecordStore) -> None:
        def intent(id: str, *caps: Cap, **fields: Any) -> Intent:
            return Intent(call(id, "a", **{"price": 1.0, "session_id": "ada", **fields}), caps)

        daily, by_team = Cap("session", "day", 2.5), Cap("metadata.a.team", None, 1.0)
        await store.commit([Admit(root("a")), intent("before")])
        expect(await store.commit([intent("1", daily), intent("2", daily)]), [True, Overspend(0, 2.0)])
        others = [intent("3", daily, session_id=None), intent("4", daily, started_at=86_400_000)]
        expect(await store.commit(others), [True, True])
        await store.commit([intent("1", status="billed", cost=0.25).call, intent("with no cap", price=0.5)])
        expect(await store.commit([intent("5", Cap(None, "month", 9), daily)]), [Overspend(1, 1.75)])
        red = '{"a.team":"red"}'
        teams = [intent("6", by_team), intent("7", by_team, metadata_json=red), intent("8", by_team, metadata_json=red)]
        expect(await store.commit(teams), [Overspend(0, 3.75), True, Overspend(0, 1.0)])
        expect(await store.calls(id="8"), [])
        await store.erase(["a"])
        await store.commit([Admit(root("a"))])
        expect(await store.commit([intent("9", daily)]), [Overspend(0, 2.75)])

    async def test_calls_are_summed_by_group_over_a_span(self, store: RecordStore) -> None:
        day, labels = 86_400_000, {"session_id": "ada", "metadata_json": '{"team":"é\\""}'}
        calls = [
            call("1", "a", cost=0.5, price=4.0, **labels),
            call("2", "a", price=2.0, started_at=day - 1, **labels),
            call("3", "a", cost=1.0, started_at=31 * day),
            call("4", "a", cost=0.0, started_at=2, status="reused"),
        ]
        await store.commit(calls)
        found = await store.call_totals(["session", "metadata.team", "day", "month", "model", "pattern"], 0, 32 * day)
        first = CallTotals(("ada", 'é"', "1970-01-01", "1970-01", "acme:draw", "p"), 2, 0.5, 1, 2.0)
        expect(set(found), {first, CallTotals((None, None, "1970-02-01", "1970-02", "acme:draw", "p"), 1, 1.0, 0, 0.0)})
        expect(await store.call_totals([], 2, 31 * day), [CallTotals((), 1, 0.0, 1, 2.0)])
        expect(await store.call_totals([], 0, 32 * day, "nobody"), [])
        expect(await store.latest_calls(2, 2), [calls[2], calls[1]])

    async def test_roots_are_found_by_the_media_that_their_trees_mention(self, store: RecordStore) -> None:
        media_id = f"sha256-{'1' * 64}"
        mentions = Emit("b", "note", 1, f'{{"assetId":"{media_id}"}}')
        await store.commit([Admit(root("a")), Admit(root("b")), mentions])
        expect(await store.rows(RowFilter(roots_only=True, media_id=media_id)), [root("b")])
        expect(await store.rows(RowFilter(roots_only=True, media_id=media_id, session_id="ada")), [])

    async def test_roots_are_found_by_metadata(self, store: RecordStore) -> None:
        both, one = (
            root("a", notes_json='{"metadata":{"x":"1","y":"2"}}'),
            root("b", notes_json='{"metadata":{"x":"1"}}'),
        )
        await store.commit([Admit(both), Admit(one), Admit(root("c"))])
        expect(await store.rows(RowFilter(roots_only=True, metadata={"x": "1"})), [both, one])
        expect(await store.rows(RowFilter(roots_only=True, metadata={"x": "1", "y": "2"})), [both])
        expect(await store.rows(RowFilter(roots_only=True, metadata={"x": "2"})), [])

    async def test_a_delivery_follows_its_job_and_is_claimed_once(self, store: RecordStore) -> None:
        done, late = Delivery("done", "{}", 1, 5), Delivery("cancelled", "{}", 1, 1)
        await store.commit([Admit(root("a")), Move("a", "done", 2), Enqueue(done, "a", "done")])
        await store.commit([Move("a", "cancelled", 3), Enqueue(late, "a", "cancelled"), Enqueue(done, "a", "done")])
        await store.erase(["a"])
        expect((await store.deliveries(4, 10), await store.deliveries(5, 10)), ([], [done]))
        expect(await store.commit([Reschedule(done, 9, 1), Reschedule(done, None)]), [True, False])
        expect(await store.deliveries(9, 10), [claimed := done._replace(due_at=9, attempts=1)])
        expect(await store.commit([Reschedule(claimed, None)]), [True])
        expect(await store.deliveries(9, 10), [])

    async def test_a_closed_store_opens_again(self, store: RecordStore) -> None:
        await store.commit([Admit(root("a"))])
        await store.aclose()
        await store.aclose()
        expect(await store.row("a"), root("a"))
