from pydantic.alias_generators import to_snake

from orchestral_patterns.plan import preflight_plan, validate_plan
from tests.conformance.compare import assert_matches, each_case
from tests.conformance.fixtures import MockModel, fixture_registry, parameters


@each_case("plan-validate")
def test_plan_validate(given, expect):
    registry = fixture_registry(given.get("patterns", ()))
    options = {to_snake(name): value for name, value in given.get("options", {}).items()}
    options["inputs"] = parameters(options.pop("params", None))
    problems = validate_plan(given.get("plan"), registry, **options)
    actual = {"shapeValid": all(problem.code != "PLAN_SCHEMA" for problem in problems), "problems": problems}
    if "levels" in expect:
        actual["levels"] = preflight_plan(
            given["plan"], registry=registry, router=MockModel({}).router, **options
        ).levels
    assert_matches(actual, expect)
