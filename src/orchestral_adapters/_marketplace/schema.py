"""Reading and caching a model's input schema."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from pydantic.alias_generators import to_snake

from orchestral_core import ProviderError

from .._providers.json_schema import follow, violation
from ..http import Call

_RETRY_SECONDS = 60.0
_MAX_DEPTH = 8
_FILE_NAME = re.compile(r"(.*_)?(url|image|img|video|audio|mask|frame|file)s?")
_FILLER_WORDS = ("url", "urls", "file", "files", "path", "input")
_MODALITY_WORDS = {
    **dict.fromkeys(("image", "img", "frame", "mask", "photo", "picture"), "image"),
    **dict.fromkeys(("video", "clip"), "video"),
    **dict.fromkeys(("audio", "speaker", "voice", "sound", "speech", "music", "wav"), "audio"),
    **dict.fromkeys(("archive", "data", "zip", "embedding", "weight", "weights", "lora"), "other"),
}


@dataclass(frozen=True, eq=False)
class SchemaField:
    """A property of a model's input. A property of a nested object has a dotted name."""

    name: str
    schema: Any
    required: bool
    root: Any

    @property
    def branches(self) -> list[Mapping[str, Any]]:
        """The schema, and every schema that it refers to or offers as an alternative."""
        return list(_branches(self.schema, self.root))

    def keyword(self, name: str) -> Any:
        return next((branch[name] for branch in self.branches if name in branch), None)

    @property
    def choices(self) -> list[Any]:
        return [choice for branch in self.branches for choice in branch.get("enum", ())]

    @property
    def description(self) -> str:
        return str(self.keyword("description") or "").lower()

    def problem(self, value: Any) -> str | None:
        return violation(value, self.schema, self.root, self.name)

    def children(self) -> list["SchemaField"]:
        prefix = f"{self.name}." if self.name else ""
        return [
            SchemaField(prefix + name, schema, name in branch.get("required", ()), self.root)
            for branch in self.branches
            for name, schema in branch.get("properties", {}).items()
        ]


@dataclass(frozen=True, eq=False)
class FileField:
    """A field that takes one file or a list, each as a URL or as an object with the URL under `key`."""

    field: SchemaField
    is_list: bool
    key: str | None

    @classmethod
    def of(cls, field: SchemaField) -> "FileField | None":
        items = field.keyword("items")
        item = field if items is None else SchemaField(field.name, items, True, field.root)
        if _is_url(item):
            return cls(field, items is not None, None)
        urls = [child for child in item.children() if _is_url(child)]
        urls = [child for child in urls if child.required] or urls
        if len(urls) == 1 and all(child.name == urls[0].name for child in item.children() if child.required):
            return cls(field, items is not None, urls[0].name.rpartition(".")[2])
        return None

    @property
    def role(self) -> str:
        """The name without the parts common to file fields: `start_image` for `input_start_image_urls`."""
        return role_of(self.field.name)

    @property
    def modality(self) -> str | None:
        for words in (self.role.split("_")[::-1], re.findall(r"[a-z]+", self.field.description)):
            if found := [_MODALITY_WORDS[word] for word in words if word in _MODALITY_WORDS]:
                return found[0]
        return None

    def value(self, urls: list[str]) -> Any:
        items = [{self.key: url} if self.key else url for url in urls]
        return items if self.is_list else items[0]


def role_of(name: str) -> str:
    return "_".join(word.removesuffix("s") for word in to_snake(name).split("_") if word not in _FILLER_WORDS)


class InputSchema:
    """The fields of one model."""

    def __init__(self, schema: Any, root: Any) -> None:
        self.whole = SchemaField("", schema, True, root)
        top = self.whole.children()
        if not top:
            raise ValueError("it lists no fields")
        self.files = [file for field in top if (file := FileField.of(field))]
        self.fields = {field.name: field for field in [*top, *(child for each in top for child in each.children())]}

    @classmethod
    def from_openapi(cls, document: Any, model_id: str) -> "InputSchema":
        """Read the schema from fal's or Replicate's OpenAPI document, or from a plain JSON Schema."""
        if "properties" in document:
            return cls(document, document)
        paths = document.get("paths") or {}
        if "/predictions" in paths or not paths:
            return cls(document["components"]["schemas"]["Input"], document)
        route: Any = paths.get(f"/{model_id}") or next((each for each in paths.values() if "post" in each), {})
        return cls(route["post"]["requestBody"]["content"]["application/json"]["schema"], document)


class SchemaCache:
    """Fetches a model's schema on first use, and caches it. After a transient failure, it retries in a minute."""

    def __init__(self, fetch: Callable[[Call], Awaitable[Any]] | None, known: InputSchema | None = None) -> None:
        self._fetch = fetch
        self._schema = known
        self._next_try = 0.0
        self._locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()

    async def get(self, call: Call) -> InputSchema | None:
        async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            if self._schema is None and self._fetch is not None and time.monotonic() >= self._next_try:
                try:
                    self._schema = InputSchema.from_openapi(await self._fetch(call), call.model_id)
                except (ProviderError, LookupError, TypeError, ValueError, AttributeError) as error:
                    self._next_try = time.monotonic() + _RETRY_SECONDS
                    if not isinstance(error, ProviderError) or error.http_status == 404:
                        self._fetch = None
                    call.warn_once(
                        "its input schema cannot be fetched, so orders use the usual field names, unchecked. "
                        "Compare them with the model's page, or pass schema="
                    )
        return self._schema


def _branches(schema: Any, root: Any, depth: int = 0) -> Iterator[Mapping[str, Any]]:
    if isinstance(schema, Mapping) and depth < _MAX_DEPTH:
        yield schema
        referred = [follow(schema["$ref"], root)] if "$ref" in schema else []
        for part in [*referred, *(part for key in ("allOf", "anyOf", "oneOf") for part in schema.get(key, ()))]:
            yield from _branches(part, root, depth + 1)


def _is_url(field: SchemaField) -> bool:
    is_text = any(branch.get("type") == "string" and "enum" not in branch for branch in field.branches)
    is_marked = field.keyword("format") in ("uri", "binary")
    return is_text and (is_marked or bool(_FILE_NAME.fullmatch(to_snake(field.name.rpartition(".")[2]))))
