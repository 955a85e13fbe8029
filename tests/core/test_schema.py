import gc
import math
import weakref
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model

from orchestral_core import ImageAsset, Omittable, WireModel, sum_costs, to_json, to_json_schema, validate
from orchestral_core._internal import issues_of


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Mode(Enum):
    OFF = 0
    AUTO = "auto"


class Accepted(WireModel):
    is_ok: Literal[True]
    type: Literal[1, 2] = 1
    default: Literal[0] = 0


class Refused(WireModel):
    is_ok: Literal[False]


@dataclass
class Boxed:
    reply: Accepted


def paths_refused(schema, value):
    with pytest.raises(ValueError) as raised:
        validate(schema, value)
    return [issue["path"] for issue in issues_of(raised.value)]


@pytest.mark.parametrize(
    ("type", "value", "parsed"),
    [
        (int, 3.0, 3),
        (int | str, 3.0, 3),
        (float, 3, 3.0),
        (Literal[True], True, True),
        (Literal[1, 2], 1.0, 1),
        (Literal[True, 1], 1, 1),
        (Literal[True] | float, 1, 1.0),
        (Level, 1, Level.LOW),
        (Level, 2.0, Level.HIGH),
        (Mode, "auto", Mode.AUTO),
    ],
)
def test_json_has_one_type_of_number(type, value, parsed):
    result = validate(create_model("Holder", x=(list[type], ...)), {"x": [value]}).x[0]
    assert (result, result.__class__) == (parsed, parsed.__class__)


@pytest.mark.parametrize(
    ("type", "value"),
    [
        *((int, value) for value in (1.5, True, "3", None, 1e300)),
        *((Literal[True], value) for value in (1, 1.0, "true", [])),
        (Literal[False], 0),
        (Literal[1, 2], True),
        (Level, True),
        (Level, 3),
        (Mode, False),
        (float, True),
        (bool, 1.0),
        (str, 3.0),
        (Annotated[int, Field(le=2)], 3.0),
        (Omittable[int], None),
    ],
)
def test_nothing_is_coerced_between_json_types(type, value):
    assert paths_refused(create_model("Holder", x=(type, ...)), {"x": value}) == [["x"]]


def test_constants_are_exact_inside_nested_models_unions_and_dataclasses():
    reply = Annotated[Accepted | Refused, Field(discriminator="is_ok")]
    assert validate(reply, {"isOk": False}) == Refused(is_ok=False)
    assert len(paths_refused(reply, {"isOk": 0})) == 1
    assert validate(Boxed, {"reply": {"is_ok": True}}) == Boxed(Accepted(is_ok=True))
    lookalikes = {"reply": {"isOk": 1, "type": True, "default": False}}
    assert paths_refused(Boxed, lookalikes) == [["reply", "isOk"], ["reply", "type"], ["reply", "default"]]


def test_a_whole_float_is_not_reported_beside_a_real_mistake():
    assert paths_refused(tuple[int, str], [3.0, 4]) == [[1]]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(-(2**53), 2**53), st.floats(allow_nan=False, allow_infinity=False))
def test_respelling_an_integer_changes_no_other_number(whole, other):
    assert validate(tuple[int, float], [float(whole), other]) == (whole, other)


@pytest.mark.parametrize("value", [math.nan, b"bytes", {1, 2}, "\ud800"])
def test_what_is_not_json_is_refused(value):
    assert paths_refused(Any, value) == [[]]


def test_a_json_schema_keeps_the_order_in_which_it_was_written():
    assert to_json_schema(int | str)["anyOf"] == [{"type": "integer"}, {"type": "string"}]
    assert to_json_schema(str | int)["anyOf"] == [{"type": "string"}, {"type": "integer"}]
    assert list(to_json_schema(Accepted)["properties"]) == ["isOk", "type", "default"]


def test_an_unhashable_schema_validates():
    assert validate(Annotated[int, ["a note"]], 3) == 3


def test_validating_does_not_keep_a_class_alive():
    class Passing(BaseModel):
        ok: Literal[True]

    validate(Passing, {"ok": True})
    reference = weakref.ref(Passing)
    del Passing
    gc.collect()
    assert reference() is None


def test_an_assets_url_must_parse_and_keeps_its_spelling():
    asset = {"assetId": "a", "modality": "image", "url": "HTTPS://Example.com:443/a/../b?sig=%2f"}
    assert to_json(validate(ImageAsset, asset)) == asset
    for url in ("https://", "https://exa mple.com/", "/a.png"):
        assert paths_refused(ImageAsset, asset | {"url": url}) == [["url"]]


@pytest.mark.parametrize("costs", [[1, math.nan], [1, math.inf], [math.inf, -math.inf], [1e308, 1e308], [1, None]])
def test_a_cost_that_is_no_number_makes_the_total_unknown(costs):
    assert sum_costs(costs) is None


def test_a_wire_model_is_built_only_when_it_is_used():
    class Lazy(Accepted):
        pass

    assert not Lazy.__pydantic_complete__
    assert Lazy(is_ok=True).is_ok
