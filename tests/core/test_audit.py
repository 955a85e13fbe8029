from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, WithJsonSchema, create_model

from orchestral_core import (
    DispatchEnvelope,
    ImageAsset,
    Omittable,
    asset_id_field,
    asset_kind_field,
    audit_outputs_schema,
    bounded_text,
    opaque_token,
    url_field,
    validate,
)


class Caption(BaseModel):
    text: str


class Tree(BaseModel):
    name: str
    children: list["Tree"]


@pytest.mark.parametrize(
    ("type", "unbounded", "not_traversed"),
    [
        (str | None, ["x"], []),
        (Omittable[str], ["x"], []),
        (str | int | bool, ["x"], []),
        (Annotated[Any, WithJsonSchema({"type": ["string", "null"]})], ["x"], []),
        (Annotated[Any, Field(description="Anything.", examples=[1])], [], ["x"]),
        (dict[str, Any], [], ["x{*}"]),
        (dict[Annotated[str, Field(pattern="^a")], str], ["x{*}"], []),
        (tuple[Caption, Caption], ["x[0].text", "x[1].text"], []),
        (Tree, ["x.name"], ["x.children[]"]),
        (Literal["a"] | bounded_text(5) | None, [], []),
        (list[ImageAsset], [], []),
        (DispatchEnvelope, [], []),
    ],
)
def test_audit(type, unbounded, not_traversed):
    audit = audit_outputs_schema(create_model("Outputs", x=(type, ...)))
    assert (audit.unbounded, audit.not_traversed) == (unbounded, not_traversed)


def test_models_that_all_contain_each_other_are_each_entered_once():
    names = [f"Node{n}" for n in range(14)]
    nodes = {name: create_model(name, text=(str, ...), child=("AnyNode", ...)) for name in names}
    for node in nodes.values():
        node.model_rebuild(_types_namespace={"AnyNode": reduce(or_, nodes.values())})
    assert len(audit_outputs_schema(nodes["Node0"]).unbounded) == len(names)


def test_a_class_is_audited_once_and_callers_cannot_spoil_the_result():
    rendered = []

    class Outputs(BaseModel, json_schema_extra=lambda schema: rendered.append(schema)):
        text: str

    audit_outputs_schema(Outputs).unbounded.clear()
    assert audit_outputs_schema(Outputs).unbounded == ["text"]
    assert len(rendered) == 1


@pytest.mark.parametrize(
    ("type", "most"),
    [
        (bounded_text(3), 3),
        (Annotated[str, bounded_text(3)], 3),
        (opaque_token(), 16384),
        (url_field(), 2048),
        (asset_id_field(), 128),
    ],
)
def test_a_bound_counts_characters(type, most):
    assert validate(type, "") == ""
    assert validate(type, "🦊" * most) == "🦊" * most
    with pytest.raises(ValueError, match=f"at most {most}"):
        validate(type, "x" * (most + 1))


def test_a_bound_on_another_type_is_refused_and_not_ignored():
    with pytest.raises(TypeError, match="applies only to str"):
        create_model("Outputs", x=(Annotated[str | None, bounded_text(3)], ...))


def test_text_is_not_a_kind_of_asset():
    assert validate(asset_kind_field(), "archive") == "archive"
    with pytest.raises(ValueError):
        validate(asset_kind_field(), "text")
