import pytest

from orchestral_core import Job, OrchestralError
from orchestral_core.memory import InMemoryJobStore
from orchestral_runtime.sqlite import SqliteJobStore
from tests.conformance.compare import assert_matches, each_case


@pytest.fixture
def subscriber_errors():
    return []


@pytest.fixture(params=["memory", "sqlite"])
async def store(request, tmp_path, subscriber_errors):
    def count(error, event):
        subscriber_errors.append(error)

    if request.param == "memory":
        store = InMemoryJobStore(on_subscriber_error=count)
    else:
        store = SqliteJobStore(tmp_path / "jobs.db", on_subscriber_error=count)
    yield store
    await store.aclose()


def complete(job):
    defaults = {"patternId": "p", "idempotencyKey": job["id"], "status": "queued", "input": {}, "createdAt": 1}
    return Job.model_validate({**defaults, "updatedAt": job.get("createdAt", 1), **job})


async def perform(store, op, unsubscribe):
    match op["op"]:
        case "insert":
            return await store.insert(complete(op["job"]))
        case "insertIfAbsent":
            return await store.insert_if_absent(complete(op["job"]))
        case "update":
            return await store.update(op["id"], op["patch"])
        case "conditionalUpdate":
            return await store.conditional_update(op["id"], op["patch"], op["ifStatus"])
        case "get":
            return await store.get(op["id"])
        case "findByIdempotencyKey":
            return await store.find_by_idempotency_key(op["key"])
        case "query":
            return await store.query(op.get("filter"))
        case "unsubscribe":
            return unsubscribe()
    pytest.fail(f"unknown op {op['op']}")


def always_raise(event):
    raise RuntimeError("a broken subscriber")


@each_case("job-store")
async def test_job_store(store, subscriber_errors, given, expect):
    if given.get("throwingSubscriber"):
        store.subscribe(always_raise)
    events, steps = [], []
    unsubscribe = store.subscribe(events.append)
    for op in given["ops"]:
        try:
            step = {"result": await perform(store, op, unsubscribe)}
        except OrchestralError as error:
            step = {"error": {"code": error.code, "details": error.details}}
        steps.append({**step, "events": events[:]})
        events.clear()
    assert_matches({"steps": steps, "subscriberErrors": len(subscriber_errors)}, expect)
    assert ["error" in step for step in steps] == [bool(step.get("error")) for step in expect["steps"]]
