"""The JSON models of a plan and its output, and a plan's canonical serialization."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, Tag
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from orchestral_core import Asset, MetaEnvelope, Omittable, Usd, WireModel, to_json

from ._references import CALLER, FIELD, ID, LABEL, PRODUCER, SLOT, VALUE

MAX_OUTPUT_VALUE = 65536
_KEY_ORDER = ("id", "description", "parameters", "slots", "concurrency", "steps", "output")


class Closed(WireModel):
    """An object that refuses unknown keys, and whose JSON Schema describes each field."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


def _matching(pattern: str, wanted: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise PydanticCustomError("string_pattern_mismatch", "Input should be {wanted}", {"wanted": wanted})
        return text

    return check


def written_as(pattern: str, wanted: str) -> tuple[AfterValidator, Any]:
    """Return annotations for a string that must match `pattern`. Errors describe the format in words, as `wanted`."""
    return AfterValidator(_matching(pattern, wanted)), Field(json_schema_extra={"pattern": f"^(?:{pattern})$"})


def keyed_by(pattern: str) -> Any:
    """Return an annotation that adds a mapping's key pattern to its JSON Schema."""
    return Field(json_schema_extra={"propertyNames": {"pattern": f"^{pattern}$"}})


StepId = Annotated[str, *written_as(ID, "a letter, then up to 63 letters, digits, _ or -")]
FieldName = Annotated[str, AfterValidator(_matching(FIELD, "a letter or _, then up to 63 letters, digits or _"))]
SlotName = Annotated[str, AfterValidator(_matching(SLOT, "a letter, then up to 63 letters, digits or _"))]
_ModelId = Annotated[str, *written_as(r"[^:\s]{1,64}:.{1,256}", "provider:model_id, such as fal:fal-ai/flux/dev")]
_Label = Annotated[str, *written_as(LABEL, "1 to 64 letters, digits, _ or -")]
_Value = Annotated[str, *written_as(VALUE.pattern, "a reference such as $step.text")]
_Produced = Annotated[str, *written_as(PRODUCER.pattern, "$step.assets[0] or $step.assets[label=name]")]
_Media = Annotated[
    str,
    *written_as(
        f"{PRODUCER.pattern}|{CALLER.pattern}",
        "$step.assets[0], $step.assets[label=name] or $input.assets[slot=name]; a handle goes in input.references",
    ),
]
_Binding = Annotated[
    Annotated[_Media, Tag("one")] | Annotated[list[_Media], Field(min_length=1, max_length=32), Tag("list")],
    Discriminator(lambda value: "list" if isinstance(value, list) else "one"),
]
_Attempts = Annotated[int, Field(ge=1, le=5, description="The first try counts.")]
_Delay = Annotated[int, Field(ge=0, le=60_000)]


class NoRetry(Closed):
    kind: Literal["none"]


class FixedRetry(Closed):
    kind: Literal["fixed"]
    max_attempts: _Attempts
    delay_ms: _Delay


class ExponentialRetry(Closed):
    kind: Literal["exponential"]
    max_attempts: _Attempts
    base_ms: _Delay
    max_ms: Omittable[Annotated[int, Field(ge=0, le=300_000)]] = None


class PlanStep(Closed):
    """One run of a pattern."""

    id: StepId
    """The name that references use. Renaming a step pays for it again."""
    pattern: Annotated[str, Field(min_length=1, max_length=128)]
    """A full pattern id."""
    input: dict[str, Any]
    """The pattern's input. A string that is wholly a reference, such as $idea.text, is replaced by its value."""
    assets: Omittable[Annotated[dict[SlotName, _Binding], keyed_by(SLOT)]] = None
    """The media for each of the pattern's slots, such as $still.assets[0]."""
    retry: Omittable[Annotated[NoRetry | FixedRetry | ExponentialRetry, Field(discriminator="kind")]] = None
    # Hidden from a language model that writes a plan, which is not allowed to use it.
    model: SkipJsonSchema[Omittable[_ModelId]] = None


class PlanExport(Closed):
    """An asset that the plan returns."""

    from_: Annotated[_Produced, Field(alias="from")]
    label: _Label


class PlanExports(Closed):
    """What the plan returns."""

    assets: Omittable[Annotated[list[PlanExport], Field(max_length=64)]] = None
    values: Omittable[Annotated[dict[FieldName, _Value], Field(max_length=64), keyed_by(FIELD)]] = None
    """Texts by name, each a reference."""


class Plan(Closed):
    """Steps joined by $ references."""

    description: Omittable[Annotated[str, Field(min_length=1, max_length=512)]] = None
    steps: Annotated[list[PlanStep], Field(min_length=1, max_length=64)]
    """Each after the steps that it reads."""
    output: PlanExports


class PlanAsset(Asset):
    """An asset under the label that the plan gave it."""

    label: Annotated[str, Field(max_length=64)]


class PlanStepCost(WireModel):
    """What a step cost when it first ran."""

    id: Annotated[str, Field(max_length=64)]
    pattern: Annotated[str, Field(max_length=128)]
    cost: Usd | None


class PlanOutput(MetaEnvelope):
    """The output of every plan."""

    assets: Annotated[list[PlanAsset], Field(max_length=64)]
    values: Annotated[
        dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=MAX_OUTPUT_VALUE)]],
        Field(max_length=64),
    ]
    steps: Annotated[list[PlanStepCost], Field(max_length=64)]
    latency_ms: Annotated[int, Field(ge=0)]


def stable_json(plan: Plan) -> str:
    """Serialize a plan as indented JSON, with known keys in a fixed order and all others sorted.

    Each plan then has exactly one form, so diffs show only real changes and its hash can serve as its version.
    """
    data = to_json(plan)
    for step in data["steps"]:
        step.update({key: _sorted(step[key]) for key in ("input", "assets") if key in step})
    ordered = {key: data[key] if key == "steps" else _sorted(data[key]) for key in _KEY_ORDER if key in data}
    return json.dumps(ordered, indent=2, ensure_ascii=False) + "\n"


def version_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _sorted(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_sorted(item) for item in value]
    if not isinstance(value, dict):
        return value
    # Keep the order of a JSON Schema's properties, because it affects what a language model writes.
    return {name: _sorted(value[name], name) for name in (value if key == "properties" else sorted(value))}
