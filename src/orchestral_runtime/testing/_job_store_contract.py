"""The contract of `JobStore`, as tests."""

import asyncio
from typing import Any

from orchestral_core import Job, JobFilter, JobStore

from ._contract_checks import expect, refused

AWKWARD_TEXT = "'; -- %s ? \\0 \\u0000 \0 \1\2 é 🦊"


def job(id: str, **fields: Any) -> Job:
    defaults = {"pattern_id": "p", "idempotency_key": id, "status": "queued", "created_at": 1, "updated_at": 1}
    return Job.model_validate({"id": id, "input": {}, **defaults, **fields})


class JobStoreContract:
    """The pytest tests that every `JobStore` must pass.

    Subclass it under a name that starts with `Test`, and add a `store` fixture that returns an empty store.
    """

    async def test_a_job_comes_back_as_it_was_stored(self, store: JobStore) -> None:
        stored = job(
            "a",
            status="error",
            input={"z": [1, 2.5, None, True], "a": {"n": 2**53}},
            output=[0],
            error={"code": "X", "message": "m", "details": {"k": 1}, "producedAssets": ["asset"]},
            session_id="s",
            job_kind="agent",
            resumed_from="earlier",
            created_at=2**42,
        )
        await store.insert(stored)
        expect(await store.get("a"), stored)
        expect(await store.get("A"), None)

    async def test_any_text_stays_text(self, store: JobStore) -> None:
        stored = job(AWKWARD_TEXT, session_id=AWKWARD_TEXT, input={AWKWARD_TEXT: AWKWARD_TEXT})
        await store.insert(stored)
        expect(await store.get(AWKWARD_TEXT), stored)
        expect(await store.find_by_idempotency_key(AWKWARD_TEXT), stored)
        expect(await store.query(JobFilter(session_id=AWKWARD_TEXT)), [stored])
        expect(await store.query(JobFilter(session_id=AWKWARD_TEXT.partition("\0")[0])), [])

    async def test_callers_get_copies(self, store: JobStore) -> None:
        given = job("a", input={"list": []})
        await store.insert(given)
        given.input["list"].append("given")
        (await store.query())[0].input["list"].append("read")
        expect(await store.get("a"), job("a", input={"list": []}))

    async def test_an_id_is_used_once(self, store: JobStore) -> None:
        await store.insert(job("a"))
        with refused("JOB_STORE_DUPLICATE_ID"):
            await store.insert(job("a", idempotency_key="other"))
        with refused("JOB_STORE_DUPLICATE_ID"):
            await store.insert_if_absent(job("a", idempotency_key="other"))
        expect(await store.query(), [job("a")])

    async def test_only_queued_running_and_done_rows_hold_their_key(self, store: JobStore) -> None:
        for status in ("queued", "running", "done", "error", "cancelled", "stale"):
            first = job(status, status=status)
            holder = first if status in ("queued", "running", "done") else None
            await store.insert(first)
            expect(await store.find_by_idempotency_key(status), holder)
            second = job(f"after-{status}", idempotency_key=status)
            expect(await store.insert_if_absent(second), holder or second)
            expect(await store.get(second.id), None if holder else second)

    async def test_the_newest_row_holds_a_shared_key(self, store: JobStore) -> None:
        for id, created_at in (("old", 1), ("new", 3), ("middle", 2)):
            await store.insert(job(id, idempotency_key="k", created_at=created_at))
        newest = await store.get("new")
        expect(await store.find_by_idempotency_key("k"), newest)
        expect(await store.insert_if_absent(job("another", idempotency_key="k")), newest)

    async def test_one_of_many_racing_inserts_wins(self, store: JobStore) -> None:
        held = await asyncio.gather(*(store.insert_if_absent(job(f"j{n}", idempotency_key="k")) for n in range(30)))
        expect(await store.query(), held[:1])
        expect(held, held[:1] * 30)

    async def test_an_update_replaces_the_fields_that_it_names(self, store: JobStore) -> None:
        await store.insert(job("a", session_id="s", output={"old": 1}))
        await store.update("a", {"status": "done", "output": {"new": 2}, "updated_at": 5})
        expect(await store.get("a"), job("a", session_id="s", status="done", output={"new": 2}, updated_at=5))

    async def test_a_refused_update_changes_nothing(self, store: JobStore) -> None:
        await store.insert(job("a", status="done"))
        with refused("JOB_STORE_ILLEGAL_TRANSITION"):
            await store.update("a", {"status": "running", "output": 1})
        with refused("JOB_NOT_FOUND"):
            await store.update("b", {"status": "running"})
        with refused("JOB_NOT_FOUND"):
            await store.conditional_update("b", {"status": "running"}, "queued")
        expect(await store.conditional_update("a", {"output": 1}, "running"), False)
        expect(await store.query(), [job("a", status="done")])

    async def test_one_of_many_racing_conditional_updates_wins(self, store: JobStore) -> None:
        await store.insert(job("a"))
        patches = [{"status": "done", "output": n, "updated_at": 2} for n in range(20)]
        won = await asyncio.gather(*(store.conditional_update("a", patch, "queued") for patch in patches))
        expect(won.count(True), 1)
        expect(await store.get("a"), job("a", status="done", output=won.index(True), updated_at=2))

    async def test_a_query_filters_and_gives_the_newest_first(self, store: JobStore) -> None:
        await store.insert(job("b", created_at=2, session_id="s"))
        await store.insert(job("c", created_at=1, status="done", session_id="s"))
        await store.insert(job("a", created_at=2, pattern_id="q"))
        await store.insert(job("d", created_at=3, status="error"))
        for wanted, ids in (
            (None, "dabc"),
            (JobFilter(status=["done", "error"]), "dc"),
            (JobFilter(pattern_id="q"), "a"),
            (JobFilter(since=2), "dab"),
            (JobFilter(session_id="s", status=["queued"]), "b"),
        ):
            expect("".join(found.id for found in await store.query(wanted)), ids)
