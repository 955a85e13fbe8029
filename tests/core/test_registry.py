import logging
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from orchestral_core import (
    DEFAULT_AGENT_FINISH_SPEC,
    AgentLoop,
    AgentPattern,
    Alternative,
    DefaultAgentFinishOutputs,
    Deliverable,
    FinishFacts,
    InputError,
    ManifestError,
    PatternRegistry,
    RegistryError,
    ResolveContext,
    Via,
    pick_alternative,
    resolve_exposure,
    to_json,
    validate,
    when_always,
    when_capability_unavailable,
)
from orchestral_core._internal import issues_of, to_job_error
from orchestral_core.routing import create_default_capability_router
from orchestral_runtime import InlineRuntime
from tests.core.builders import RecordingLogger, a_meta


def manifest(*names, **fields):
    return {"patterns": [{"id": f"meta_{name}", "kind": "meta", "export": name, **fields} for name in names]}


def an_alternative(id, when=when_always):
    via = Via(pattern_id="meta_b", map_input=dict, map_output=dict)
    return Alternative(id=id, description=id, applies_when=when, via=via)


def test_a_registry_reads_like_a_collection():
    registry, first, second = PatternRegistry(), a_meta("meta_b"), a_meta("meta_a")
    assert (registry or None) is registry
    registry.register(first)
    registry.register(second)
    assert list(registry) == registry.values() == [first, second]
    assert len(registry) == registry.size() == 2
    assert "meta_a" in registry and registry.has("meta_a") and not registry.has("meta_c")
    assert (registry.get("meta_a"), registry.get("meta_c")) == (second, None)


def test_a_refused_registration_fails_a_job_with_its_own_code():
    registry = PatternRegistry()
    registry.register(a_meta())
    with pytest.raises(RegistryError) as raised:
        registry.register(a_meta())
    assert to_job_error(raised.value).code == "PATTERN_ALREADY_REGISTERED"


def test_registering_a_factory_says_to_call_it():
    with pytest.raises(RegistryError, match="Call its factory"):
        PatternRegistry().register(a_meta)


def test_an_unbounded_output_is_reported_through_logging(caplog):
    class Caption(BaseModel):
        text: str

    PatternRegistry().register(a_meta(outputs=Caption))
    [(name, level, message)] = caplog.record_tuples
    warning, remedy = message.splitlines()
    assert (name, level, warning) == (
        "orchestral",
        logging.WARNING,
        "[patterns] OUTPUTS_UNBOUNDED_FIELDS (meta_a): text",
    )
    assert "Field(max_length=" in remedy


def test_outputs_without_a_json_schema_register_with_a_warning():
    class Handle:
        pass

    class Opaque(BaseModel, arbitrary_types_allowed=True):
        handle: Handle

    registry = PatternRegistry(logger := RecordingLogger())
    registry.register(a_meta(outputs=Opaque))
    assert "meta_a" in registry
    assert logger.warnings == ["[patterns] OUTPUTS_UNAUDITED_FIELDS (meta_a): (root)"]


def test_changing_an_entry_does_not_change_the_registry():
    registry, own = PatternRegistry(), an_alternative("own")
    registry.register(a_meta(alternatives=[own]))
    registry.get_entry("meta_a").alternatives.clear()
    assert registry.get_entry("meta_a").alternatives == [own]
    assert not registry.get("meta_a").alternatives


def test_picking_stops_at_the_first_alternative_that_applies():
    registry = PatternRegistry()
    pattern = a_meta(alternatives=[an_alternative("first"), an_alternative("second", when_capability_unavailable())])
    registry.register(pattern)
    router = create_default_capability_router(lambda capability: pytest.fail("the router was asked"))
    assert pick_alternative(registry, router, pattern, ResolveContext(), [], []).id == "first"


def test_a_scope_leaves_a_pattern_that_somebody_else_registered_since():
    registry, pattern = PatternRegistry(), a_meta()
    with registry.scope() as scope:
        scope.add(pattern)
        scope.add(a_meta("meta_b"))
        registry.unregister("meta_a")
        registry.register(pattern)
    assert list(registry) == [pattern]


def test_a_manifest_that_fails_partway_registers_nothing():
    registry, held = PatternRegistry(), a_meta("meta_b")
    registry.register(held)
    with pytest.raises(RegistryError, match="PATTERN_ALREADY_REGISTERED"):
        registry.add_from_manifest(manifest("a", "b"), {"a": lambda: a_meta(), "b": lambda: a_meta("meta_b")})
    assert list(registry) == [held]
    assert registry.resolve_short_name("meta_a") is None


def test_operations_may_be_snake_case_methods_and_reach_the_factory():
    ops, given = SimpleNamespace(concat_videos=print), []
    module = SimpleNamespace(a=lambda ops: given.append(ops) or a_meta())
    result = PatternRegistry().add_from_manifest(manifest("a", requiredOps=["concatVideos"]), module, ops)
    assert (result.registered, given) == (["meta_a"], [ops])


def test_missing_operations_are_named_and_a_dicts_own_methods_do_not_count():
    with pytest.raises(ManifestError, match="meta_a needs copy, trim"):
        PatternRegistry().add_from_manifest(manifest("a", required_ops=["copy", "trim"]), {"a": a_meta}, {})


def test_a_misspelt_missing_ops_is_refused():
    with pytest.raises(InputError, match="missing_ops"):
        PatternRegistry().add_from_manifest(manifest("a"), {}, missing_ops="raise")


@pytest.mark.parametrize(
    ("exposure", "surfaces"),
    [
        (None, {"chatTurn", "agentLoop", "host"}),
        ("tool", {"chatTurn", "agentLoop", "host"}),
        ("agent-tool", {"agentLoop", "host"}),
        ("no-tool", {"host"}),
        ({}, {"host"}),
        ({"chatTurn": True, "agent_loop": True, "host": False}, {"chatTurn", "agentLoop"}),
        ({"slash": True, "canvas": True}, {"slash", "canvas", "host"}),
    ],
)
def test_exposure(exposure, surfaces):
    assert {surface for surface, shown in to_json(resolve_exposure(exposure)).items() if shown} == surfaces


@pytest.mark.parametrize("exposure", ["no_tool", {"chat": True}, {"slash": "no"}])
def test_a_misspelt_exposure_is_refused(exposure):
    with pytest.raises(RegistryError, match="PATTERN_EXPOSURE_INVALID"):
        resolve_exposure(exposure)


def test_the_default_finish_gives_its_deliverables_in_order_and_no_warning():
    registry = PatternRegistry(logger := RecordingLogger())
    registry.register(AgentPattern(id="agent_a", loop=AgentLoop(system="Work.")))
    agent = registry.get("agent_a")
    payload = validate(agent.finish.inputs, {"summary": "x" * 4096})
    made = [Deliverable(asset_id="v", modality="video", label="x" * 256), Deliverable(asset_id="i", modality="image")]
    output = validate(agent.outputs, agent.finish.compose(payload, FinishFacts(step_count=3, deliverables=made)))
    assert to_json(output) == {
        "assets": [{"assetId": "v", "modality": "video", "label": "x" * 256}, {"assetId": "i", "modality": "image"}],
        "summary": "x" * 4096,
        "stepCount": 3,
    }
    assert (agent.outputs, logger.warnings) == (DefaultAgentFinishOutputs, [])


@pytest.mark.parametrize(
    ("payload", "path"),
    [
        ({"summary": ""}, ["summary"]),
        ({"summary": "x" * 4097}, ["summary"]),
        ({"summary": "x", "deliverables": [{"handle": ""}]}, ["deliverables", 0, "handle"]),
        ({"summary": "x", "deliverables": [{"handle": "h", "label": "x" * 257}]}, ["deliverables", 0, "label"]),
    ],
)
def test_a_finish_that_would_not_fit_the_output_is_refused_as_input(payload, path):
    with pytest.raises(ValueError) as raised:
        validate(DEFAULT_AGENT_FINISH_SPEC.inputs, payload)
    assert [issue["path"] for issue in issues_of(raised.value)] == [path]


async def test_running_an_edited_pattern_drops_the_old_alternatives_but_keeps_attached_ones():
    old, edited = (a_meta(extensible=True, alternatives=[an_alternative(id)]) for id in ("old", "edited"))
    runtime = InlineRuntime(models=[], patterns=[old])
    runtime.registry.attach_alternative("meta_a", an_alternative("attached"))

    await runtime.run(edited, {"n": 1})

    assert [each.id for each in runtime.registry.get_entry("meta_a").alternatives] == ["edited", "attached"]
