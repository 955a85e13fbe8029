import json
from collections import Counter
from operator import itemgetter

from orchestral_core import input_schema, to_json, validate
from tests.conformance.compare import assert_matches, each_case
from tests.patterns.catalog.harness import Harness


def as_multiset(ops):
    return Counter(json.dumps([op["op"], op["args"]]) for op in ops)


@each_case("meta-flows")
async def test_meta_flows(given, expect):
    async with Harness(given) as harness:
        schema = input_schema(harness.runtime.registry.get(given["pattern"]))
        job = await harness.submit(to_json(validate(schema, given["input"])))
        step_ids = Counter(
            [event.step_id async for event in harness.runtime.events(job.id) if event.type == "job:step"]
        )

    assert job.status == expect["status"], job.error
    if "errorCode" in expect:
        assert job.error.code == expect["errorCode"]
    if "errorToken" in expect:
        assert job.error.code == expect["errorToken"] or job.error.message.startswith(expect["errorToken"])
    if "output" in expect:
        assert_matches(job.output, expect["output"])
    assert_matches(harness.asks, expect["asks"])
    assert as_multiset(harness.ops) == as_multiset(expect["ops"])
    assert harness.most_encoding <= 3
    if "calls" in expect:
        assert_matches(sorted(harness.calls, key=itemgetter("id")), sorted(expect["calls"], key=itemgetter("id")))
    assert harness.called(*expect.get("notCalled", ())) == []
    assert Counter(expect.get("stepIds", ())) <= step_ids
