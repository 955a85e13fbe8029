"""The `references` input field, in which a caller fills a pattern's slots with handles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_snake

from .._assets.types import AssetNeed
from .._base.errors import RegistryError
from .._base.schema import Omittable, WireModel
from .kinds import AtomicPattern, InputT, OutputT, Primary

_omittable: Any = Omittable  # subscripted with types that are created at run time


class _References(WireModel):
    model_config = ConfigDict(extra="forbid")


def derive_references_schema(pattern_id: str, needs: Sequence[AssetNeed]) -> type[BaseModel] | None:
    """Return a model with one optional field for each slot and no others, or `None` if there are no slots."""
    if not needs:
        return None
    needs = [AssetNeed.model_validate(need) for need in needs]
    slots = [need.slot for need in needs]
    fields: dict[str, Any] = {}
    for need in needs:
        if slots.count(need.slot) > 1:
            message = f"{pattern_id} declares the slot {need.slot!r} twice. Give each slot its own name."
            raise RegistryError(message, code="DERIVE_REFERENCES_DUPLICATE_SLOT")
        name = to_snake(need.slot)
        if not name.isidentifier() or name.startswith("_") or hasattr(BaseModel, name):
            name = f"slot_{len(fields)}"
        while name in fields or (name != need.slot and name in slots):
            name += "_"
        handles = _omittable[str if need.cardinality == "single" else str | list[str]]
        fields[name] = (handles, Field(None, alias=need.slot, description=_hint(need)))
    return create_model("References", __base__=_References, **fields)


def _hint(need: AssetNeed) -> str:
    single = need.cardinality == "single"
    takes = f"One {need.modality} handle." if single else f"One or more {need.modality} handles."
    omitted = "none is used" if not need.required else f"the latest {need.modality if single else 'batch'} is used"
    return " ".join(filter(None, [need.description, takes, f"If omitted, {omitted}."]))


def extend_inputs_with_references(pattern_id: str, inputs: type[InputT], needs: Sequence[AssetNeed]) -> type[InputT]:
    """Return a subclass of `inputs` with a `references` field for the slots, or `inputs` itself if there are none."""
    if not needs:
        return inputs
    references: Any = derive_references_schema(pattern_id, needs)
    if not (isinstance(inputs, type) and issubclass(inputs, BaseModel)) or inputs.__pydantic_root_model__:
        message = f"{pattern_id} has slots, so its input must be a pydantic model with fields."
        raise RegistryError(message, code="EXTEND_REFERENCES_UNSUPPORTED_INPUTS")
    field = Field(None, description="Existing media to use, by slot. Values are handles such as image_1.")
    return create_model(
        inputs.__name__,
        __base__=inputs,
        __doc__=inputs.__doc__,
        __module__=inputs.__module__,
        references=(_omittable[references], field),
    )


def define_atomic_pattern(
    *, id: str, primary: Primary[InputT] | None = None, outputs: type[OutputT] | None = None, **fields: Any
) -> AtomicPattern[InputT, OutputT]:
    """Create an `AtomicPattern`, adding a `references` field to its input for the slots in `asset_needs`.

    Args:
        id: The capability that models must declare. Name your own as `<vendor>__<name>`.
        primary: The pattern's description, input schema and required model tags.
        outputs: The output schema.
        **fields: Other fields of `AtomicPattern`, such as `asset_needs`.

    Raises:
        RegistryError: If `primary` is missing, or the slots cannot be added to the input.
    """
    if primary is None:
        message = f"{id} has no primary. Pass primary=Primary(tool=Tool(description=..., inputs=...))."
        raise RegistryError(message, code="ATOMIC_PATTERN_NO_PRIMARY")
    needs = tuple(map(AssetNeed.model_validate, fields.pop("asset_needs", None) or ()))
    tool = replace(primary.tool, inputs=extend_inputs_with_references(id, primary.tool.inputs, needs))
    return AtomicPattern(id=id, primary=replace(primary, tool=tool), outputs=outputs, asset_needs=needs, **fields)
