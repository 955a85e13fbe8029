from orchestral_core import (
    Alternative,
    AtomicPattern,
    Condition,
    PatternRegistry,
    Primary,
    ResolveContext,
    Tool,
    Via,
    applicable_alternatives,
    pick_alternative,
    read_requires_semantics,
    silent_diagnostics_logger,
    to_available_alternative,
    when_always,
    when_capability_unavailable,
    when_preserves_required,
)
from tests.conformance.compare import assert_matches, each_case
from tests.conformance.routers import build_router

BUILDERS = {
    "whenAlways": lambda: when_always,
    "whenCapabilityUnavailable": when_capability_unavailable,
    "whenPreservesRequired": when_preserves_required,
}


def build_alternative(spec):
    when = spec["when"]
    return Alternative(
        id=spec["id"],
        description=f"about {spec['id']}",
        applies_when=BUILDERS[when["builder"]](*when.get("args", [])) if "builder" in when else Condition(**when),
        via=Via(pattern_id=f"meta_{spec['id']}", map_input=lambda value: value, map_output=lambda value: value),
        preserves=spec.get("preserves"),
        losses=spec.get("losses"),
    )


@each_case("alternatives")
def test_alternatives(given, expect):
    pattern = AtomicPattern(
        id=given["capability"],
        primary=Primary(tool=Tool(description="A tool.", inputs=dict)),
        alternatives=[build_alternative(spec) for spec in given["alternatives"]],
    )
    registry = PatternRegistry(silent_diagnostics_logger)
    if given.get("registered", True):
        registry.register(pattern)
    requested = read_requires_semantics(given.get("input"))
    ctx = ResolveContext.model_validate(given["context"])
    request = registry, build_router(given), pattern, ctx, given["tags"], requested
    picked = pick_alternative(*request)
    applicable = [to_available_alternative(alternative) for alternative in applicable_alternatives(*request)]
    assert_matches({"requested": requested, "picked": picked and picked.id, "applicable": applicable}, expect)
