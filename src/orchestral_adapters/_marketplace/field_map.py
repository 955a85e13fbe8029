"""Converting a pattern's input to the order for one model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic.alias_generators import to_camel, to_snake

from orchestral_core import AssetNeed, InputError, ProviderError

from .._providers.fields import present, request_body
from .._providers.inputs import MARKETPLACE_FORMATS, input_file, picture_size
from ..http import Call, InputFile
from .matching import BadValue, NoField, OrderBuilder, ratio_of
from .schema import FileField, InputSchema

Target: TypeAlias = str | Sequence[str] | Callable[[Any], Mapping[str, Any]] | None
"""The destination of a key or a slot: a field, several fields, a function that returns fields, or `None`.

A slot's field receives one URL, or a list of URLs if its name ends in `[]`. A slot's function receives the list.
"""

Links: TypeAlias = Mapping[str, list[str]]

_MAX_INLINE_BYTES = 256 * 1024
_RATIO_TOLERANCE = 0.03
"""Models round a picture's edges: their 16:9 is often 1344x768."""
# Undeclared keys that this library interprets. Any other key is taken as the model's own field.
_CONVENTIONS = ("size", "n", "aspectRatio", "seed", "timestamps", "durationSeconds")
_NOT_FIELDS = ("references", "providerOptions")


class FieldMap:
    """Builds a model's orders, using the user's `own` mapping first and then the model's schema.

    If the model has no field for an input, or requires a field that nothing fills, it is skipped before anything is
    uploaded or paid for. Without a schema, the `usual` names are sent unchecked.
    """

    def __init__(self, needs: Sequence[AssetNeed], usual: Mapping[str, Target], own: Mapping[str, Target]) -> None:
        self._needs = {need.slot: need for need in needs}
        self._usual = usual
        self._own = {key if key in self._needs else _camel_case(key): target for key, target in own.items()}
        for key, target in self._own.items():
            is_names = isinstance(target, Sequence) and all(isinstance(name, str) for name in target)
            if not (target is None or callable(target) or is_names):
                raise InputError(f"fields[{key!r}] must be a field's name, a list of names, a function or None.")

    async def preview(self, input: BaseModel, call: Call, schema: InputSchema | None) -> dict[str, Any]:
        """Return the order, with a placeholder for each file's link."""
        links = {
            slot: [f"https://files.invalid/{slot}/{number}" for number in range(1, len(refs) + 1)]
            for slot in self._needs
            if (refs := call.ctx.assets_in(slot))
        }
        return await self._checked(input, call, schema, links)

    async def order(
        self,
        input: BaseModel,
        call: Call,
        schema: InputSchema | None,
        upload: Callable[[InputFile], Awaitable[str]],
        can_inline: bool,
    ) -> dict[str, Any]:
        body = await self.preview(input, call, schema)
        if not call.ctx.assets:
            return body
        # A voice memo in an MP4 file is stored as video, so the slot says what it is.
        refs = [ref.model_copy(update={"modality": self._needs[ref.slot].modality}) for ref in call.ctx.assets]
        files = [(ref.slot, await input_file(call, ref, MARKETPLACE_FORMATS)) for ref in refs]

        async def with_links(inline_bytes: int) -> dict[str, Any]:
            links: dict[str, list[str]] = {}
            for slot, file in files:
                link = (
                    file.data_url if len(file.data) <= inline_bytes else await _uploaded(call, file, upload, can_inline)
                )
                links.setdefault(slot, []).append(link)
            return await self._checked(input, call, schema, links)

        try:
            return await with_links(_MAX_INLINE_BYTES if can_inline else 0)
        except ProviderError as error:
            if error.details.get("reason") != "unsupported":
                raise
        return await with_links(0)  # the schema rules out a data URL, by its length or its form

    async def _checked(self, input: BaseModel, call: Call, schema: InputSchema | None, links: Links) -> dict[str, Any]:
        values = _values(input)
        try:
            if schema is None:
                return request_body(input, call, self._by_usual_names(input, call, values, links))
            body = request_body(input, call, await self._by_schema(input, call, schema, values, links))
        except (NoField, BadValue) as error:
            raise call.error("unsupported", f"{error}. To map or omit an input, use fields=") from None
        for name, field in schema.fields.items():
            if field.required and "." not in name and field.keyword("default") is not None:
                body.setdefault(name, field.keyword("default"))
        if problem := schema.whole.problem(body):
            raise call.error("unsupported", f"the order does not fit its schema: {problem}")
        for name in body.keys() - schema.fields.keys():
            call.warn_once(f"its schema has no field {name!r}, so it may ignore that option")
        return body

    async def _by_schema(
        self, input: BaseModel, call: Call, schema: InputSchema, values: dict[str, Any], links: Links
    ) -> dict[str, Any]:
        order = OrderBuilder(schema)
        for key, target in self._own.items():
            if key in links:
                for name, value in _place_files(key, target, links[key], schema).items():
                    order.set(name, value)
            elif key in values and callable(target):
                for name, value in _place_value(call, key, target, values[key]).items():
                    order.set(name, value)
            elif key in values and not callable(target):
                for name in _names(target):
                    order.add_named(key, name, values[key])
        # A required slot can fall back on whatever field is left, so it chooses last.
        for need in sorted((self._needs[slot] for slot in links if slot not in self._own), key=lambda it: it.required):
            rivals = [it for it in map(self._needs.__getitem__, links) if it.modality == need.modality and it != need]
            is_only_source = not any(rival.required for rival in rivals)
            order.add_files(need, links[need.slot], is_only_source=is_only_source)
        ours = {*_CONVENTIONS, *_declared(input)}
        # The model's own fields come first, so that they win over a default of ours. A size decides the ratio.
        for key in sorted(values, key=lambda key: (key in ours, key == "aspectRatio")):
            if key in self._own:
                continue
            try:
                order.add_value(key, values[key])
            except ValueError as error:
                raise BadValue(f"it cannot take {key}={values[key]!r} ({error})") from None
            except (NoField, BadValue) as error:
                if not await _can_omit(input, call, key, values, error):
                    raise
        return order.body

    def _by_usual_names(self, input: BaseModel, call: Call, values: dict[str, Any], links: Links) -> dict[str, Any]:
        targets = {**self._usual, **self._own}
        if values.get("n", 1) != 1 and "n" not in targets:
            raise NoField("it has no usual field for n")
        ours = {*targets, *_CONVENTIONS, *_NOT_FIELDS, "format"}
        fields = {name: value for name, value in (input.model_extra or {}).items() if _camel_case(name) not in ours}
        for key, target in targets.items():
            if key in values and key not in self._needs:
                fields |= _place_value(call, key, target, values[key])
        for slot, urls in links.items():
            fields |= _place_files(slot, targets.get(slot), urls, None)
        return fields


def _values(input: BaseModel) -> dict[str, Any]:
    dumped = input.model_dump(mode="json", by_alias=True, exclude_none=True)
    # Many models take whole numbers only.
    values = {key: int(it) if isinstance(it, float) and it.is_integer() else it for key, it in dumped.items()}
    return {
        _camel_case(key) if to_snake(_camel_case(key)) == key else key: value
        for key, value in values.items()
        if _camel_case(key) not in _NOT_FIELDS
    }


def _declared(input: BaseModel) -> dict[str, Any]:
    """Return the default of each field that the pattern declares."""
    return {_camel_case(field.alias or name): field.default for name, field in type(input).model_fields.items()}


async def _can_omit(input: BaseModel, call: Call, key: str, values: Mapping[str, Any], error: Exception) -> bool:
    """Return whether the order still means the same without this input."""
    value, defaults = values[key], _declared(input)
    # `mode` says what kind of model to choose, and `format` how to present a transcript.
    is_hint = (key == "mode" and key in defaults) or (key == "format" and "language" in defaults)
    if is_hint or (key, value) in (("n", 1), ("size", "auto"), ("aspectRatio", "auto"), ("timestamps", "none")):
        return True
    if key == "aspectRatio":
        return (ratio := ratio_of(value)) is not None and await _has_ratio_already(call, ratio, values.get("size"))
    is_default = key in defaults and value == defaults[key]
    if key == "timestamps" or (is_default and (isinstance(error, NoField) or key == "outputFormat")):
        call.warn_once(f"{error}, so the model's own default applies")
        return True
    return False


async def _has_ratio_already(call: Call, ratio: Fraction, size: object) -> bool:
    """Return whether the size, or else the picture that sets the result's shape, already has this ratio."""
    shape = ratio_of(size)
    if shape is None and (refs := call.ctx.assets_in("startFrame") or call.ctx.assets_in("source")):
        pixels = refs[0].modality == "image" and await picture_size(call, refs[0])
        shape = Fraction(*pixels) if pixels else None
    return shape is not None and abs(shape / ratio - 1) <= _RATIO_TOLERANCE


async def _uploaded(
    call: Call, file: InputFile, upload: Callable[[InputFile], Awaitable[str]], can_inline: bool
) -> str:
    try:
        return await upload(file)
    except ProviderError as error:
        if can_inline and error.details.get("reason") == "unknown_model":  # a gateway may lack the route
            return file.data_url
        if error.kind == "invalid_input":  # the model never saw the input, so another may well take it
            raise call.error("blocked", f"the upload of {file.name} failed (HTTP {error.http_status})") from error
        raise


def _place_value(call: Call, key: str, target: Target, value: Any) -> Mapping[str, Any]:
    try:
        return present(target(value)) if callable(target) else dict.fromkeys(_names(target), value)
    except ValueError as error:
        raise call.error("invalid_input", f"{key} cannot be {value!r} ({error})") from error


def _place_files(slot: str, target: Target, urls: list[str], schema: InputSchema | None) -> Mapping[str, Any]:
    if callable(target):
        return target(urls)
    fields: dict[str, Any] = {}
    for name in _names(target):
        file = FileField.of(schema.fields[name]) if schema and name in schema.fields else None
        if name.endswith("[]"):
            fields[name.removesuffix("[]")] = urls
        elif len(urls) == 1 or (file and file.is_list):
            fields[name] = file.value(urls) if file else urls[0]
    if not fields:
        raise NoField(f"its field for {slot!r} takes one file" if target else f"it has no field for the slot {slot!r}")
    return fields


def _names(target: str | Sequence[str] | None) -> Sequence[str]:
    return [target] if isinstance(target, str) else target or []


def _camel_case(key: str) -> str:
    return to_camel(key) if "_" in key else key
