import math

import pytest
from pydantic import BaseModel, ConfigDict, model_validator

from orchestral_core import Primary, RegistryError, Tool, WireModel, define_atomic_pattern
from orchestral_patterns import TextGenerationOutput
from orchestral_patterns.plan import (
    Plan,
    PlanInvalid,
    assert_plan_valid,
    create_plan_meta,
    plan_to_meta,
    validate_plan,
)
from tests.conformance.fixtures import fixture_registry
from tests.patterns.plan.plans import codes, draw, plan, step, write

REGISTRY = fixture_registry([{"id": "acme__inner", "kind": "atomic", "exposure": "agent-tool"}])


class Counted(WireModel):
    count: int = 1


def reading(prompt, **more):
    return plan(write("a"), write("b", prompt, system="$a.text", **more), text="$b.text")


@pytest.mark.parametrize("reference", ["$a.text.foo", "$a.text[0]", "$a.usage[0]", "$a.cost.usd", "$a[0]"])
def test_a_path_that_no_output_can_have_is_refused(reference):
    assert codes(validate_plan(reading(reference), REGISTRY)) == ["REF_PATH_UNKNOWN"]


@pytest.mark.parametrize("reference", ["$a.cost", "$a.usage", "$a.usage.inputTokens", "$input.count"])
def test_a_value_that_cannot_be_text_is_refused_where_text_is_needed(reference):
    (found,) = validate_plan(reading(reference), REGISTRY, inputs=Counted)
    assert (found.code, found.details["issues"][0]["path"]) == ("PLAN_STEP_INPUT_INVALID", ["prompt"])
    as_output = plan(write("a"), text="$a.text", other=reference)
    assert codes(validate_plan(as_output, REGISTRY, inputs=Counted)) == ["OUTPUT_NOT_SCALAR"]


def test_types_that_may_overlap_pass():
    assert validate_plan(reading("x", topK="$a.cost", stopSequences=["$a.finishReason"]), REGISTRY) == []


@pytest.mark.parametrize(
    ("prompt", "found"),
    [("$AAPL outlook", ["REF_SYNTAX"]), ("$$AAPL outlook", []), ("$$a.text", []), ("$$5, $a.text", ["REF_IN_LITERAL"])],
)
def test_two_dollar_signs_start_a_literal(prompt, found):
    assert codes(validate_plan(reading(prompt), REGISTRY)) == found


@pytest.mark.parametrize(
    "value", [math.nan, math.inf, b"bytes", {1: "a"}, {"\ud800": 1}, "\ud800", {"a"}, 10**5000], ids=type
)
def test_what_is_not_json_is_reported_at_its_place(value):
    (found,) = validate_plan(plan(write("a", extra=[value]), text="$a.text"), REGISTRY)
    assert (found.code, found.path) == ("PLAN_INPUT_NOT_SERIALISABLE", ["steps", 0, "input", "extra", 0])


def test_data_that_contains_itself_is_refused():
    loop = []
    loop += [loop, loop]
    assert codes(validate_plan(plan(write("a", extra=loop), text="$a.text"), REGISTRY)) == ["SCHEMA"]
    assert codes(validate_plan({"steps": [], "output": loop}, REGISTRY)) == ["SCHEMA"]


def test_null_is_not_an_absent_key():
    assert codes(validate_plan(plan({**write("a"), "assets": None}, text="$a.text"), REGISTRY)) == ["SCHEMA"]


def test_a_reference_is_not_judged_by_a_check_that_needs_its_value():
    class Left(BaseModel):
        left: int

    class Right(BaseModel):
        right: int

    class Picky(BaseModel):
        model_config = ConfigDict(extra="forbid")
        url: str
        side: Left | Right

        @model_validator(mode="after")
        def _secure(self):
            if not self.url.startswith("https:"):
                raise ValueError("not secure")
            return self

    tool = Tool(description="Picky.", inputs=Picky)
    picky = define_atomic_pattern(id="acme__picky", primary=Primary(tool=tool), outputs=TextGenerationOutput)
    patterns = {"acme__picky": picky, "text-generation": REGISTRY.get("text-generation")}

    def problems(**input):
        steps = [write("a"), {"id": "b", "pattern": "acme__picky", "input": input}]
        return codes(validate_plan(plan(*steps, a="$a.text", b="$b.text"), patterns))

    assert problems(url="$a.text", side={"left": 1}) == []
    assert problems(url="https:", side={"left": "$a.latencyMs"}) == []
    assert problems(url="http:", side={"left": 1}) == ["STEP_INPUT_INVALID"]
    assert problems(url="$a.text", side={"left": 1}, stray=1) == ["STEP_INPUT_INVALID"]


def test_assert_plan_valid_lists_every_problem():
    with pytest.raises(PlanInvalid, match="Did you mean 'text'") as raised:
        assert_plan_valid(plan(write("a"), draw("b"), text="$a.txt"), REGISTRY)
    assert [found["code"] for found in raised.value.details["problems"]] == [
        "PLAN_REF_PATH_UNKNOWN",
        "PLAN_STEP_UNUSED",
    ]


def test_plan_to_meta_refuses_what_no_registry_could_cure():
    with pytest.raises(RegistryError, match="PLAN_ID_INVALID"):
        plan_to_meta(plan(write("a"), text="$a.text"), id="saved", lookup={})
    with pytest.raises(PlanInvalid, match="no step 'b'"):
        plan_to_meta(plan(write("a"), a="$a.text", b="$b.text"), id="meta_saved", lookup={})
    saved = plan_to_meta(plan(write("a"), draw("b", "$a.text"), assets=["$b.assets[0]"]), id="meta_saved", lookup={})
    assert (saved.origin, saved.exposure, saved.description) == ("plan", "no-tool", "A plan of 2 steps.")
    assert saved.planned_dispatches({}) == ["text-generation", "text-to-image"]


def test_a_stored_plan_is_not_changed_through_the_data_it_was_made_from():
    data = plan(write("a", stopSequences=["end"]), text="$a.text")
    saved = plan_to_meta(data, id="meta_saved", lookup=REGISTRY)
    data["steps"][0]["input"]["stopSequences"].clear()
    assert saved.plan.steps[0].input["stopSequences"] == ["end"]


def test_a_call_is_judged_for_its_callers_audience():
    inner = Plan.model_validate(plan(step("a", "acme__inner", prompt="x"), assets=["$a.assets[0]"]))
    check_call = create_plan_meta(REGISTRY.get).check_call
    assert check_call(inner, "agent-loop") == []
    (issue,) = check_call(inner, "chat-turn")
    assert issue["path"] == ["steps", 0, "pattern"]
    assert issue["params"] == {"code": "PLAN_PATTERN_NOT_EXPOSED", "details": {"audience": "chat-turn"}}
    assert len(create_plan_meta(REGISTRY.get, audience="chat-turn").check_call(inner, "agent-loop")) == 1


@pytest.mark.parametrize(
    ("input", "patterns"), [(None, []), ({"steps": 3}, []), ({"steps": [7, {"pattern": 1}, {"pattern": "x"}]}, ["x"])]
)
def test_the_one_shot_declares_its_dispatches_for_any_input(input, patterns):
    assert create_plan_meta(REGISTRY.get).planned_dispatches(input) == patterns


def test_the_example_that_models_are_taught_is_valid():
    example = create_plan_meta(REGISTRY.get).tool.description.partition("Example: ")[2]
    assert validate_plan(Plan.model_validate_json(example), REGISTRY, audience="agent-loop") == []
