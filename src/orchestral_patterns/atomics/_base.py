"""The base classes and the factory that the atomic patterns share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import ConfigDict, Field, GetJsonSchemaHandler
from pydantic.alias_generators import to_camel

from orchestral_core import Alternative, AssetKind, AssetNeed, AtomicPattern, Omittable, Primary, Tool, WireModel

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

NonEmpty: TypeAlias = Annotated[str, Field(min_length=1)]
Count: TypeAlias = Annotated[int, Field(ge=0)]
Positive: TypeAlias = Annotated[int, Field(ge=1)]
Handle: TypeAlias = Omittable[str]
Handles: TypeAlias = Omittable[str | list[str]]

REFERENCES = "Existing media to use, by slot. Values are handles such as image_1."


class AtomicInput(WireModel):
    """The base of an atomic's input. Undeclared keys are kept in `model_extra`, for the adapter."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Slot:
    """Marks a field of a `SlotModel` as a slot."""

    modality: AssetKind
    description: str
    cardinality: Literal["single", "array"] = "single"
    required: bool = False

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        single = self.cardinality == "single"
        takes = f"One {self.modality} handle." if single else f"One or more {self.modality} handles."
        used = f"the latest {self.modality if single else 'batch'}" if self.required else "none"
        return {**handler(schema), "description": f"{self.description} {takes} If omitted, {used} is used."}


class SlotModel(WireModel):
    """A pattern's slots, written out as fields so that type checkers see them."""

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def asset_needs(cls) -> tuple[AssetNeed, ...]:
        """Return the slots as `AssetNeed` objects, in field order."""
        return tuple(
            AssetNeed(slot=to_camel(name), **vars(marker))
            for name, field in cls.model_fields.items()
            for marker in field.metadata
            if isinstance(marker, Slot)
        )


def atomic(
    id: str,
    inputs: type[InputT],
    outputs: type[OutputT],
    *,
    description: str,
    search_hint: str,
    namespace: str,
    alternatives: Sequence[Alternative] | None,
    slots: type[SlotModel] = SlotModel,
    canvas: bool = False,
    exposure_mode: Literal["always-load", "deferred"] = "deferred",
) -> AtomicPattern[InputT, OutputT]:
    return AtomicPattern(
        id=id,
        description=description,
        primary=Primary(tool=Tool(description=description, inputs=inputs)),
        outputs=outputs,
        search_hint=search_hint,
        namespace=namespace,
        exposure={"chatTurn": True, "agentLoop": True, "canvas": True} if canvas else None,
        exposure_mode=exposure_mode,
        asset_needs=slots.asset_needs(),
        alternatives=tuple(alternatives or ()),
    )
