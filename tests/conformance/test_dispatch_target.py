from orchestral_core import DispatchRefusal, resolve_dispatch_target, to_json
from tests.conformance.compare import assert_matches, each_case
from tests.conformance.fixtures import fixture_registry


@each_case("dispatch-target")
def test_dispatch_target(given, expect):
    target = resolve_dispatch_target(fixture_registry(given.get("patterns", ())), given["call"], given["audience"])
    if not isinstance(target, DispatchRefusal):
        assert_matches({"patternId": target.pattern.id, "parsedInput": target.input}, expect)
        return
    issues = target.issues or []
    fields = sorted({issue["path"][0] for issue in issues if issue["path"]}, key=str)
    codes = [issue.get("params", {}).get("code") for issue in issues]
    assert_matches(to_json(target) | {"fields": fields, "planCodes": codes}, expect)
