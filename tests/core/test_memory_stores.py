import pytest

from orchestral_core import OrchestralError
from orchestral_core._internal import to_job_error
from orchestral_core.memory import InMemoryAssetStore, InMemoryJobStore, InMemoryTranscriptStore
from tests.core.builders import a_job


async def code_of(awaitable):
    with pytest.raises(OrchestralError) as raised:
        await awaitable
    return to_job_error(raised.value).code


def broken(*args):
    raise RuntimeError("broken")


async def test_a_refused_write_fails_a_job_with_its_own_code():
    store = InMemoryJobStore()
    await store.insert(a_job())
    assert await code_of(store.update("missing", {})) == "JOB_NOT_FOUND"
    assert await code_of(store.update("a", {"status": "paused"})) == "JOB_STORE_INVALID_STATUS"


async def test_inserting_a_taken_id_is_refused_after_the_key_is_looked_up():
    store, done = InMemoryJobStore(), a_job(status="done", output=1)
    await store.insert(done)
    assert await code_of(store.insert(a_job())) == "JOB_STORE_DUPLICATE_ID"
    assert await code_of(store.insert_if_absent(a_job(idempotency_key="other"))) == "JOB_STORE_DUPLICATE_ID"
    assert await store.insert_if_absent(a_job()) == done
    assert await store.query() == [done]


async def test_a_patch_cannot_change_the_id():
    store = InMemoryJobStore()
    await store.insert(a_job())
    assert await code_of(store.update("a", {"id": "b", "status": "done"})) == "JOB_STORE_ID_IMMUTABLE"
    assert await store.query() == [a_job()]


async def test_no_writer_reader_or_subscriber_can_rewrite_a_stored_row():
    store, job, seen = InMemoryJobStore(), a_job(input={"tags": ["kept"]}), []
    store.subscribe(lambda event: event.job.input["tags"].clear())
    store.subscribe(lambda event: seen.append(event.job.input))
    await store.insert(job)
    for copy in (job, await store.get("a"), await store.find_by_idempotency_key("a"), *await store.query()):
        copy.input["tags"].append("spoilt")
    assert [(await store.get("a")).input] == seen == [{"tags": ["kept"]}]


async def test_a_failing_error_handler_stops_neither_the_write_nor_delivery():
    store, events = InMemoryJobStore(on_subscriber_error=broken), []
    store.subscribe(broken)
    store.subscribe(events.append)
    await store.insert(a_job())
    await store.update("a", {"status": "running"})
    assert [event.type for event in events] == ["job:submitted", "job:started"]


async def test_a_minted_handle_skips_a_name_that_another_modality_took():
    store = InMemoryAssetStore()
    await store.record("c", {"assetId": "i", "modality": "image", "origin": "upload", "handle": "video_1"})
    videos = [await store.record("c", {"assetId": id, "modality": "video", "origin": "upload"}) for id in "ab"]
    assert [video.handle for video in videos] == ["video_2", "video_3"]


async def test_contexts_whose_names_run_together_share_no_asset():
    store = InMemoryAssetStore()
    await store.record("a::b", {"assetId": "c", "modality": "image", "origin": "upload"})
    other = await store.record("a", {"assetId": "b::c", "modality": "video", "origin": "upload"})
    assert (other.context_id, other.handle) == ("a", "video_1")
    assert await store.list_context("a") == [other]


def message(seq, raw=None):
    return {"seq": seq, "ts": 0, "kind": "assistant", "raw": raw}


async def test_runs_whose_names_run_together_share_no_transcript():
    store = InMemoryTranscriptStore()
    await store.append("a::b", "c", message(0))
    await store.clear("a")
    assert await store.read("a", "b::c") == await store.read_all("a") == []
    assert len(await store.read("a::b", "c")) == 1


async def test_a_transcript_is_read_as_a_copy_in_seq_order():
    store = InMemoryTranscriptStore()
    for agent, seq in [("x#10", 0), ("x#1", 10), ("y#1", 0), ("x#1", 2)]:
        await store.append("run", agent, message(seq, {"parts": [seq]}))
    (await store.read("run", "x#1"))[0].raw["parts"].clear()
    assert [m.raw for m in await store.read("run", "x#1")] == [{"parts": [2]}, {"parts": [10]}]
    assert [(m.agent_id, m.seq) for m in await store.read_all("run", "x#")] == [("x#1", 2), ("x#1", 10), ("x#10", 0)]
