from types import SimpleNamespace

from orchestral_patterns.plan import format_plan_preflight, preflight_plan
from tests.conformance.compare import assert_matches
from tests.conformance.fixtures import MockModel, fixture_registry
from tests.patterns.plan.plans import animate, codes, draw, plan, step, write

HERO = [{"slot": "hero", "modality": "image", "required": True}]
FROM_HERO = plan(animate("clip", "$input.assets[slot=hero]"), assets=["$clip.assets[0]"])
REGISTRY = fixture_registry([{"id": "meta_saved", "kind": "plan", "plan": FROM_HERO, "assetNeeds": HERO}])
EDIT = plan(draw("a"), step("b", "image-to-image", {"source": "$a.assets[0]"}, prompt="bluer"), assets=["$b.assets[0]"])
NESTED = plan(draw("a"), step("b", "meta_saved", {"hero": "$a.assets[0]"}), assets=["$b.assets[0]"])


def preflight(plan, *no_model, **options):
    return preflight_plan(plan, registry=REGISTRY, router=MockModel({"noModel": no_model}).router, **options)


def test_each_step_is_routed():
    selected = {"kind": "selected", "model": "mock:m", "by": "first-candidate", "explanation": {"satisfiable": True}}
    steps = [{"id": "a", "level": 0, "kind": "atomic", "routing": selected}, {"id": "b", "level": 1}]
    assert_matches(preflight(EDIT), {"ok": True, "steps": steps, "levels": [["a"], ["b"]], "unsatisfiable": []})


def test_an_alternative_counts_only_if_it_would_be_taken():
    off, auto = preflight(EDIT, "image-to-image"), preflight(EDIT, "image-to-image", alternatives="auto")
    assert (off.ok, auto.ok, auto.unsatisfiable) == (False, True, ["b"])
    assert_matches(off.steps[1].routing.alternative, {"id": "via-caption", "wouldFire": False})
    assert "falls back to meta_image-to-image-via-caption, losing subject-identity" in format_plan_preflight(auto)


def test_an_alternative_whose_target_is_not_registered_would_not_be_taken():
    registry = fixture_registry()
    registry.unregister("meta_image-to-image-via-caption")
    router = MockModel({"noModel": ["image-to-image"]}).router
    assert not preflight_plan(EDIT, registry=registry, router=router, alternatives="auto").ok


def test_caller_slots_are_accepted_in_a_plan_and_in_a_nested_one():
    assert preflight(FROM_HERO, asset_needs=HERO).ok
    assert preflight(NESTED).steps[1].routing.nested.ok


def test_the_allowlist_reaches_a_nested_plan():
    nested = preflight(NESTED, allow=["text-to-image", "meta_saved"]).steps[1].routing.nested
    assert codes(nested.problems) == ["PATTERN_NOT_ALLOWED"]


def test_a_pin_that_is_no_candidate_is_unsatisfiable():
    def pin(spec):
        return {"pinnedModel": "other:m"} if (spec.pattern_id, spec.session_id) == ("text-to-image", "s") else None

    report = preflight(EDIT, resolve_ctx=pin, session_id="s")
    assert (report.unsatisfiable, report.steps[0].routing.reason) == (["a"], "all-excluded")


def test_a_router_need_not_explain():
    full = MockModel({}).router
    router = SimpleNamespace(check_satisfiable=full.check_satisfiable, resolve=full.resolve)
    routing = preflight_plan(EDIT, registry=REGISTRY, router=router).steps[0].routing
    assert (routing.model, routing.by) == ("mock:m", "checkSatisfiable")


def test_the_report_as_text():
    assert format_plan_preflight(preflight(NESTED, "image-to-video")).splitlines() == [
        "The plan can run: 2 steps in 2 stages.",
        "  a  text-to-image  mock:m (by first-candidate)",
        "  b  meta_saved     meta: image-to-video",
        "    The plan cannot run: 1 step in 1 stage, 1 without a model.",
        "      clip  image-to-video  no model (no-model-in-catalog)",
        "    Stages: clip",
        "Stages: a -> b",
    ]


def test_an_invalid_plan_shows_twenty_problems_and_no_steps():
    report = preflight(plan(*(write(f"s{index}") for index in range(23))))
    lines = format_plan_preflight(report).splitlines()
    assert (report.ok, report.steps, len(lines), lines[-1]) == (False, [], 22, "  and 3 more")
