from orchestral_core import ResolveContext, format_routing_explanation
from orchestral_core.routing import ModelExcludedError, NoModelForCapabilityError
from tests.conformance.compare import assert_matches, each_case
from tests.conformance.routers import build_router


@each_case("router")
def test_router(given, expect):
    router = build_router(given)
    request = given["capability"], given["tags"], ResolveContext.model_validate(given["context"])
    check = router.check_satisfiable(*request)
    try:
        resolved = {"model": router.resolve(*request).id}
    except NoModelForCapabilityError as error:
        resolved = {"error": {"code": error.code, "reason": error.reason}}
    except ModelExcludedError as error:
        resolved = {"error": {"code": error.code, "diagnostic": error.diagnostic}}
    explanation = router.explain(*request)
    actual = {
        "check": {"ok": check.ok, "reason": check.reason, "candidates": [model.id for model in check.candidates]},
        "resolve": resolved,
        "explain": explanation,
        "text": format_routing_explanation(explanation),
    }
    assert_matches(actual, expect)
