"""A model on a marketplace: the pattern that it serves, and how its orders and results are translated."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from orchestral_core import AtomicPattern, InputError, ModelCapability, input_schema, to_json_schema
from orchestral_patterns.atomics import atomic_patterns, utility_patterns

from ..http import Call, InputFile, Provider
from .field_map import FieldMap, Target
from .results import ResultReader
from .schema import InputSchema, SchemaCache

Capability: TypeAlias = str | AtomicPattern[Any, Any]
SchemaOption: TypeAlias = Mapping[str, Any] | Literal[False] | None


class MarketplaceModel:
    """Builds a model's orders and reads its results, so that the adapter only has to queue them.

    `usual` maps each supported built-in capability to the field names to send when there is no schema. For any other
    pattern, `usual_file_field` is a template that makes a slot's field name from its modality.
    """

    def __init__(
        self,
        capability: Capability,
        usual: Mapping[str, Mapping[str, Target]],
        usual_file_field: str,
        fetch_schema: Callable[[Call], Awaitable[Any]] | None,
        fields: Mapping[str, Target] | None,
        output: str | None,
        schema: SchemaOption,
    ) -> None:
        self._pattern = pattern = _pattern_of(capability, usual)
        names = usual.get(pattern.id) or _usual_names(pattern, usual_file_field)
        self._fields = FieldMap(pattern.asset_needs, names, fields or {})
        self._schema = SchemaCache(fetch_schema if schema is None else None, _given_schema(schema))
        self.results = ResultReader(pattern, output)

    async def order(
        self, input: BaseModel, call: Call, upload: Callable[[InputFile], Awaitable[str]], can_inline: bool = True
    ) -> dict[str, Any]:
        return await self._fields.order(input, call, await self._schema.get(call), upload, can_inline)

    def serve(
        self,
        api: Provider,
        model_id: str,
        function: Callable[[Any, Call], Awaitable[Any]],
        search: Callable[[Any, Call], Awaitable[Any]] | None = None,
    ) -> ModelCapability:
        async def preview(input: BaseModel, call: Call) -> dict[str, Any]:
            return await self._fields.preview(input, call, await self._schema.get(call))

        slots = [need.slot for need in self._pattern.asset_needs]
        return api.model(model_id, self._pattern.id, slots=slots, preview=preview, search=search)(function)


def _pattern_of(capability: Capability, usual: Mapping[str, Any]) -> AtomicPattern[Any, Any]:
    if isinstance(capability, AtomicPattern):
        inputs = input_schema(capability)
        if not (isinstance(inputs, type) and issubclass(inputs, BaseModel)):
            raise InputError(f"the input of {capability.id} is not a pydantic model, so it has no fields to send.")
        return capability
    known = {it.id: it for it in atomic_patterns() if it.id in usual} | {it.id: it for it in utility_patterns()}
    if not isinstance(capability, str) or capability not in known:
        message = f"this adapter does not serve {capability!r:.80}. Use one of {', '.join(known)}, or an AtomicPattern."
        raise InputError(message, code="CAPABILITY_UNSUPPORTED")
    return known[capability]


def _usual_names(pattern: AtomicPattern[Any, Any], file_field: str) -> dict[str, Target]:
    keys = to_json_schema(input_schema(pattern)).get("properties", {})
    names: dict[str, Target] = {key: to_snake(key) for key in keys}
    for need in pattern.asset_needs:
        if [other.modality for other in pattern.asset_needs].count(need.modality) == 1:
            names[need.slot] = file_field.format(need.modality)
    return names


def _given_schema(schema: SchemaOption) -> InputSchema | None:
    try:
        return InputSchema.from_openapi(schema, "") if schema else None
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InputError(
            "schema must be the model's OpenAPI document, the JSON Schema of its input, or False."
        ) from None
