"""Adds a model's own options to a pattern's input schema, and infers capabilities from modalities."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, create_model

from .._base.schema import Omittable
from .._models.capability import MODALITIES, Modality

_omittable: Any = Omittable  # subscripted with a type that is created at run time


@dataclass(frozen=True)
class Lift:
    """Marks a model option to be shown as a top-level input field, as in `Annotated[str, Lift()]`."""


@dataclass(frozen=True)
class FromSlot:
    """Marks a model option that is filled from a slot and so is hidden, as in `Annotated[str, FromSlot("source")]`."""

    slot: str


def derive_llm_facing_input_schema(base: type[BaseModel], model_options: type[BaseModel] | None) -> type[BaseModel]:
    """Return the input schema `base` extended with one model's options, to show to a language model.

    Options appear under `providerOptions`, unless they are marked with `Lift` or `FromSlot`. Calls are still validated
    against `base`.
    """
    if model_options is None:
        return base
    lifted: dict[str, Any] = {}
    nested: dict[str, Any] = {}
    for name, field in model_options.model_fields.items():
        marks = {type(mark) for mark in field.metadata}
        if FromSlot not in marks:
            (lifted if Lift in marks else nested)[name] = (field.annotation, field)
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in base.model_fields.items()
        if name not in ("provider_options", "providerOptions")
    }
    fields |= lifted
    if nested:
        options = create_model("ProviderOptions", __config__=model_options.model_config, **nested)
        fields["provider_options"] = (_omittable[options], Field(None, alias="providerOptions"))
    return create_model(base.__name__, __config__=base.model_config, __doc__=base.__doc__, **fields)


def derive_capabilities(inputs: Collection[Modality], outputs: Collection[Modality]) -> list[str]:
    """Infer a model's capabilities from its input and output modalities.

    Text input with audio output is taken to mean `text-to-speech`, never `text-to-audio`.
    """
    implied: dict[tuple[Modality, Modality], str] = {}
    for capability, (source, output, _) in MODALITIES.items():
        implied.setdefault((source, output), capability)
    found = [capability for (source, output), capability in implied.items() if source in inputs and output in outputs]
    return [*found, "embedding"] if inputs and "embedding" in outputs else found
