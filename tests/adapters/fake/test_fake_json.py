import asyncio
import datetime
import json
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, HttpUrl

from orchestral_adapters.fake import fake_model
from orchestral_core import DispatchContext, ProviderError, to_json_schema, validate
from orchestral_core.memory import InMemoryMediaStore


def answer(schema, capability="text-generation", **options):
    input = {"prompt": "plan", "responseFormat": "json", "jsonSchema": schema}
    result = asyncio.run(fake_model(capability, **options).call(input, DispatchContext(media=InMemoryMediaStore())))
    return json.loads(result.output["text"])


class Shot(BaseModel):
    idx: int
    kind: Literal["hook", "concept", "cta"]
    parent_idx: int | None
    seconds: int
    note: str | None


class Tree(BaseModel):
    children: list["Tree"]
    sibling: "Tree | None"


class Everything(BaseModel):
    shots: Annotated[list[Shot], Field(min_length=3)]
    tree: Tree
    when: datetime.datetime
    day: datetime.date
    length: datetime.timedelta
    id: uuid.UUID
    link: HttpUrl
    price: Decimal
    pair: tuple[int, str]
    tags: set[str]
    scores: dict[str, Annotated[float, Field(gt=0, lt=1)]]
    colour: Annotated[str, Field(pattern=r"^#[0-9a-f]{6}$")]


@pytest.mark.parametrize("capability", ["text-generation", "image-to-text"])
def test_a_pydantic_model_is_filled_plausibly(capability):
    value = validate(Everything, answer(to_json_schema(Everything), capability))
    assert [(shot.idx, shot.kind, shot.parent_idx) for shot in value.shots] == [
        (0, "hook", None),
        (1, "concept", None),
        (2, "cta", None),
    ]
    assert len({shot.note for shot in value.shots}) == 3
    assert all(shot.seconds > 0 for shot in value.shots)
    assert value.scores


def test_lists_have_the_length_asked_for_where_the_schema_allows():
    lists = {"prefixItems": [{"type": "array"}, {"type": "array", "maxItems": 1}], "type": "array"}
    assert [len(found) for found in answer(lists, list_length=4)] == [4, 1]


def test_examples_are_used_in_turn():
    assert answer({"type": "array", "items": {"type": "string", "examples": ["a", "b"]}}) == ["a", "b"]


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"const": None},
        {"type": ["null", "string"], "minLength": 300},
        {"type": "number", "exclusiveMinimum": 0.001, "exclusiveMaximum": 0.002},
        {"type": "number", "multipleOf": 0.25, "minimum": 0.3},
        {"type": "integer", "maximum": -5, "multipleOf": 7},
        {"type": "string", "pattern": r"^(cat|dog)-\d{2,}[^a-z]\w+\.$", "minLength": 30},
        {"type": "string", "pattern": "^[中-文]+$", "maxLength": 2},
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 2},
        {"type": "array", "items": False},
        {"allOf": [{"properties": {"a": {"minimum": 3}}}, {"properties": {"a": {"type": "integer", "maximum": 3}}}]},
        {"oneOf": [{"type": "integer", "minimum": 2, "maximum": 1}, {"type": "string"}]},
        {"anyOf": [{"type": "string"}, {"type": "integer"}], "type": "integer"},
        {
            "definitions": {"a/b": {"enum": [4]}},
            "properties": {"x": {"$ref": "#/definitions/a~1b"}, "y": {"$ref": "#"}},
        },
        {"type": "object", "patternProperties": {"^x-": {"type": "integer"}}, "additionalProperties": False},
        {"type": "object", "minProperties": 3, "propertyNames": {"enum": ["a", "b", "c"]}},
        {"properties": {"a": {}, "b": {}}, "required": ["b"], "maxProperties": 1},
        {"properties": {"a": {}}, "required": ["a"], "dependentRequired": {"a": ["b"]}},
        {"type": "array", "items": {"type": "string", "maxLength": 1}, "uniqueItems": True, "minItems": 4},
    ],
    ids=str,
)
def test_awkward_schemas_get_a_value_that_fits(schema):
    assert Draft202012Validator(schema).is_valid(answer(schema))


def bounded(kind, low_key, high_key, lows):
    return st.builds(lambda low, span: {"type": kind, low_key: low, high_key: low + span}, lows, st.integers(1, 40))


LEAVES = st.one_of(
    bounded("integer", "minimum", "exclusiveMaximum", st.integers(-(10**6), 10**6)),
    bounded("number", "exclusiveMinimum", "maximum", st.floats(-1000, 1000)),
    bounded("string", "minLength", "maxLength", st.integers(0, 80)),
    st.builds(lambda values: {"enum": values}, st.lists(st.integers() | st.text(max_size=3), min_size=1, max_size=3)),
    st.sampled_from([{"type": "boolean"}, {"type": "null"}]),
)


def containers(inner):
    return st.one_of(
        st.builds(
            lambda items, size: size | {"items": items},
            inner,
            bounded("array", "minItems", "maxItems", st.integers(0, 3)),
        ),
        st.builds(
            lambda known: {
                "type": "object",
                "properties": known,
                "required": list(known),
                "additionalProperties": False,
            },
            st.dictionaries(st.text(max_size=4), inner, max_size=3),
        ),
        st.builds(lambda options: {"anyOf": options}, st.lists(inner, min_size=1, max_size=3)),
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.recursive(LEAVES, containers, max_leaves=8))
def test_any_ordinary_schema_gets_a_value_that_fits(schema):
    assert Draft202012Validator(schema).is_valid(answer(schema))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no number"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "contain itself"),
        ({"$ref": "other.json"}, "not a path"),
        ({"not": {"type": "string"}}, "does not know 'not'"),
        ({"type": "array", "minItems": 10**9}, "over 20,000 values"),
        ({"type": "string", "minLength": 10**9}, "no text"),
        ({"allOf": [{"enum": [1]}, {"enum": [2]}]}, "nothing is allowed"),
    ],
)
def test_a_schema_that_cannot_be_met_is_refused_with_the_cause(schema, cause):
    with pytest.raises(ProviderError, match=f"{cause}.*script"):
        answer(schema)
