"""Models on a marketplace, where each names its own fields: from an input to those, and from its output back."""

import mimetypes
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from orchestral_core import InputError, ProviderError, ResolvedAssetRef
from orchestral_core._internal import MODALITIES
from orchestral_patterns.atomics import atomic_patterns

from ..http import Call, InputFile
from .audio import transcript_output
from .fields import extra, present, request_body

Target: TypeAlias = str | Sequence[str] | Callable[[Any], Mapping[str, Any]] | None
"""Where a key or a slot goes: a field, several fields, a function from its value to fields, or nowhere.

A slot's field takes one URL, or a list of them if its name ends in `[]`. A slot's function is given the list.
"""

TRANSCRIPTION = "automatic-speech-recognition"

_MAX_INLINE_BYTES = 256 * 1024
# Undeclared keys with a meaning of ours. Any other is the model's own field, and is sent as it is.
_CONVENTIONS = ("size", "n", "aspectRatio", "seed", "timestamps", "format", "durationSeconds", "providerOptions")
_MEDIA_KEYS = {
    "image": ("images", "image"),
    "video": ("video", "videos"),
    "audio": ("audio", "audios", "audio_file", "audio_url"),
}


class FieldMap:
    """Translates a pattern's input into one marketplace model's request, and its result into the pattern's output.

    Media that the model has no field for makes it step aside before anything is paid.
    """

    def __init__(
        self, capability: str, usual: Mapping[str, Target], own: Mapping[str, Target] | None, output: str | None
    ) -> None:
        self._capability = capability
        self._targets = {**usual, **{_camel_case(key): target for key, target in (own or {}).items()}}
        self._path = output.split(".") if output else []
        (pattern,) = (pattern for pattern in atomic_patterns() if pattern.id == capability)
        self.slots = [need.slot for need in pattern.asset_needs]
        for key, target in self._targets.items():
            is_names = isinstance(target, Sequence) and all(isinstance(name, str) for name in target)
            if not (target is None or callable(target) or is_names):
                raise InputError(f"fields[{key!r}] must be a field's name, a list of names, a function or None.")

    async def body(self, input: BaseModel, call: Call, upload: Callable[[InputFile], Awaitable[str]]) -> dict[str, Any]:
        values = input.model_dump(mode="json", by_alias=True, exclude_none=True)
        ours = {*self._targets, *_CONVENTIONS}
        fields = {name: value for name, value in (input.model_extra or {}).items() if _camel_case(name) not in ours}
        values = {_camel_case(name): value for name, value in values.items()}
        if values.get("n", 1) != 1 and "n" not in self._targets:
            raise call.error("unsupported", "it has no field for n, so name one in fields")
        for key, target in self._targets.items():
            if key in values and key not in self.slots:
                fields |= present(_map_value(call, key, target, values[key]))
        for slot in self.slots:
            if refs := call.ctx.assets_in(slot):
                fields |= await self._map_media(call, slot, refs, upload)
        return request_body(input, call, fields)

    async def output(self, input: BaseModel, call: Call, result: Any) -> Any:
        for step in self._path:
            try:
                result = result[int(step)] if isinstance(result, list) else result[step]
            except (LookupError, TypeError, ValueError):
                # The checkpoint stays, so the result can be fetched once the path is right.
                raise call.error("blocked", f"its result has nothing at output={'.'.join(self._path)!r}") from None
        if self._capability == TRANSCRIPTION:
            return transcript_output(call, result, extra(input, "timestamps"))
        wanted = MODALITIES[self._capability].output
        if isinstance(result, Mapping):
            result = next((result[key] for key in _MEDIA_KEYS[wanted] if key in result), result)
        urls = list(dict.fromkeys(_urls_in(result)))
        assets = await call.download_all([url for url in urls if _may_be(wanted, url)] or urls)
        # Sound in an MP4 or WebM file looks like video from its first bytes.
        doubtful = ("other", "video") if wanted == "audio" else ("other",)
        for accepted in ((wanted,), doubtful):
            if found := [asset for asset in assets if asset.modality in accepted]:
                return found
        raise call.no_result(f"its result holds no {wanted}")

    async def _map_media(
        self, call: Call, slot: str, refs: Sequence[ResolvedAssetRef], upload: Callable[[InputFile], Awaitable[str]]
    ) -> Mapping[str, Any]:
        if not (target := self._targets.get(slot)):
            raise call.error("unsupported", f"it has no field for the slot {slot!r}, so name one in fields")
        names = [] if callable(target) else [name for name in _names(target) if len(refs) == 1 or name.endswith("[]")]
        if not (names or callable(target)):
            raise call.error("unsupported", f"its field for {slot!r} takes one file, so name a list in fields")
        urls = [await _link_to(await call.file(ref), upload) for ref in refs]
        if callable(target):
            return target(urls)
        return {name.removesuffix("[]"): urls if name.endswith("[]") else urls[0] for name in names}


async def _link_to(file: InputFile, upload: Callable[[InputFile], Awaitable[str]]) -> str:
    if len(file.data) > _MAX_INLINE_BYTES:
        try:
            return await upload(file)
        except ProviderError as error:
            if error.details.get("reason") != "unknown_model":  # a gateway may pass on the queue's routes alone
                raise
    return file.data_url


def _may_be(modality: str, url: str) -> bool:
    """False for what is plainly something else, such as a clip's cover or its log."""
    mime = mimetypes.guess_type(url.partition("?")[0])[0] or "application/octet-stream"
    return mime.startswith((modality, "application/octet-stream"))


def _map_value(call: Call, key: str, target: Target, value: Any) -> Mapping[str, Any]:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # many models take whole seconds only
    if not callable(target):
        return dict.fromkeys(_names(target), value)
    try:
        return target(value)
    except ValueError as error:
        raise call.error("invalid_input", f"{key} cannot be {value!r} ({error})") from error


def _names(target: str | Sequence[str] | None) -> Sequence[str]:
    return [target] if isinstance(target, str) else target or []


def _camel_case(key: str) -> str:
    return to_camel(key) if "_" in key else key


def _urls_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value.startswith(("https://", "http://", "data:")):
            yield value
    elif isinstance(value, Mapping):
        yield from _urls_in(value["url"] if "url" in value else list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _urls_in(item)
