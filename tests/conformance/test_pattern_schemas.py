import pytest

import orchestral_patterns as catalog
from orchestral_core import input_schema, resolve_exposure, to_json, to_json_schema, validate
from orchestral_core._internal import issues_of
from tests.conformance.compare import assert_matches, each_case

ENTRIES = {entry["id"]: entry for entry in catalog.MANIFEST["patterns"]}


def build(pattern_id):
    entry = ENTRIES[pattern_id]
    return getattr(catalog, entry["export"])(*[pytest.fail] * len(entry["requiredOps"]))


def default_prompts(pattern_id):
    return getattr(catalog, f"{pattern_id.removeprefix('meta_').replace('-', '_').upper()}_DEFAULT_PROMPTS", {})


def expand(value):
    if isinstance(value, dict):
        return "x" * value["$repeat"] if "$repeat" in value else {key: expand(item) for key, item in value.items()}
    return [expand(item) for item in value] if isinstance(value, list) else value


def describe(pattern, given):
    facts = {
        "kind": pattern.kind,
        "namespace": pattern.namespace,
        "exposureMode": pattern.exposure_mode,
        "exposure": resolve_exposure(pattern.exposure),
        "slots": list(pattern.asset_needs),
        "requiredOps": ENTRIES[pattern.id]["requiredOps"],
        "alternatives": [
            {
                "id": alternative.id,
                "target": alternative.via.pattern_id,
                "when": alternative.applies_when.kind,
                "preserves": alternative.preserves,
                "losses": alternative.losses,
            }
            for alternative in pattern.alternatives
        ],
        "inputFields": sorted(to_json_schema(input_schema(pattern))["properties"]),
        "outputFields": sorted(to_json_schema(pattern.outputs)["properties"]),
        "promptKeys": sorted(default_prompts(pattern.id)),
    }
    if pattern.kind == "meta":
        facts["plannedDispatches"] = pattern.planned_dispatches(validate(input_schema(pattern), given["value"]))
    return facts


@each_case("pattern-schemas")
def test_pattern_schemas(given, expect):
    pattern = build(given["pattern"])
    if given["check"] == "describe":
        assert_matches(describe(pattern, given), expect)
        return
    schema = input_schema(pattern) if given["check"] == "input" else pattern.outputs
    value = expand(given["value"])
    if not expect["ok"]:
        with pytest.raises(ValueError) as refusal:
            validate(schema, value)
        paths = [issue["path"][: len(expect["path"])] for issue in issues_of(refusal.value)]
        assert expect["path"] in paths
        return
    validated = to_json(validate(schema, value))
    assert_matches(validated, {key: item for key, item in value.items() if key != "undeclared"})
    if given["check"] == "input":
        assert validated.keys() - value.keys() == expect["gains"].keys()
        assert_matches(validated, expect["gains"])
