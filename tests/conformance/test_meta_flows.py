import json
from collections import Counter
from operator import itemgetter

from orchestral_core import input_schema, to_json, validate
from tests.conformance.compare import assert_matches, each_case
from tests.patterns.catalog.stage import Stage


def as_multiset(ops):
    return Counter(json.dumps([op["op"], op["args"]]) for op in ops)


@each_case("meta-flows")
async def test_meta_flows(given, expect):
    async with Stage(given) as stage:
        schema = input_schema(stage.runtime.registry.get(given["pattern"]))
        job = await stage.submit(to_json(validate(schema, given["input"])))
        step_ids = Counter([event.step_id async for event in stage.runtime.events(job.id) if event.type == "job:step"])

    assert job.status == expect["status"], job.error
    if "errorCode" in expect:
        assert job.error.code == expect["errorCode"]
    if "errorToken" in expect:
        assert job.error.code == expect["errorToken"] or job.error.message.startswith(expect["errorToken"])
    if "output" in expect:
        assert_matches(job.output, expect["output"])
    assert_matches(stage.asks, expect["asks"])
    assert as_multiset(stage.ops) == as_multiset(expect["ops"])
    assert stage.most_encoding <= 3
    if "calls" in expect:
        assert_matches(sorted(stage.calls, key=itemgetter("id")), sorted(expect["calls"], key=itemgetter("id")))
    assert stage.called(*expect.get("notCalled", ())) == []
    assert Counter(expect.get("stepIds", ())) <= step_ids
