"""Converting a model's result to a pattern's output."""

import mimetypes
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from orchestral_core import AtomicPattern, to_json_schema
from orchestral_core._internal import MODALITIES

from .._providers.audio import transcript_output
from .._providers.fields import extra
from .._providers.outputs import media_output
from ..http import Call

_MEDIA_KEYS = {
    "image": ("images", "image"),
    "video": ("video", "videos"),
    "audio": ("audio", "audios", "audio_file", "audio_url"),
}


class ResultReader:
    """Extracts a pattern's output from a model's result, at the dotted `path` or by searching the result."""

    def __init__(self, pattern: AtomicPattern[Any, Any], path: str | None) -> None:
        self._is_transcript = pattern.id == "automatic-speech-recognition"
        self._path = path.split(".") if path else []
        self.modality = MODALITIES[pattern.id].output if pattern.id in MODALITIES else _modality_of(pattern)

    async def output(self, input: BaseModel, call: Call, result: Any) -> dict[str, Any]:
        for step in self._path:
            try:
                result = result[int(step)] if isinstance(result, list) else result[step]
            except (LookupError, TypeError, ValueError):
                # The checkpoint stays, so the result can be fetched once the path is right.
                raise call.error("blocked", f"its result has nothing at output={'.'.join(self._path)!r}") from None
        if self._is_transcript:
            return transcript_output(call, result, extra(input, "timestamps"))
        if self.modality in _MEDIA_KEYS:
            return await _media(input, call, result, self.modality)
        if isinstance(result, list) and all(isinstance(item, str) for item in result):
            result = "".join(result)  # a language model's tokens
        fields = result if isinstance(result, Mapping) else {"text" if isinstance(result, str) else "value": result}
        return {"modality": self.modality or "text", **fields}


async def _media(input: BaseModel, call: Call, result: Any, wanted: str) -> dict[str, Any]:
    if isinstance(result, Mapping):
        result = next((result[key] for key in _MEDIA_KEYS[wanted] if key in result), result)
    urls = list(dict.fromkeys(_urls_in(result)))
    assets = await call.download_all([url for url in urls if _may_be(wanted, url)] or urls)
    # Sound in an MP4 or WebM file looks like video from its first bytes.
    doubtful = ("other", "video") if wanted == "audio" else ("other",)
    for accepted in ((wanted,), doubtful):
        if found := [asset for asset in assets if asset.modality in accepted]:
            return media_output(input, call, wanted, found)
    raise call.no_result(f"its result contains no {wanted}")


def _modality_of(pattern: AtomicPattern[Any, Any]) -> Any:
    """Return the only value that the output's `modality` can have, if there is one."""
    schema = to_json_schema(pattern.outputs) if pattern.outputs is not None else {}
    modality = schema.get("properties", {}).get("modality", {})
    return modality.get("const") or next(iter(modality.get("enum", ())), None)


def _may_be(modality: str, url: str) -> bool:
    """Return false if the URL is clearly another kind of file, such as a clip's cover or its log."""
    mime = mimetypes.guess_type(url.partition("?")[0])[0] or "application/octet-stream"
    return mime.startswith((modality, "application/octet-stream"))


def _urls_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value.startswith(("https://", "http://", "data:")):
            yield value
    elif isinstance(value, Mapping):
        yield from _urls_in(value["url"] if "url" in value else list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _urls_in(item)
