"""Field types for outputs. A bound keeps a stray blob out of rows and out of a language model's context."""

from typing import Any, ClassVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from .._assets.types import AssetKind


class _BoundedText:
    max_length: ClassVar[int]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = core_schema.str_schema() if source is cls else handler(source)
        if schema["type"] != "str":
            raise TypeError(f"a text bound fits only str, not {source}. Write Annotated[str, ...] | None.")
        return {**schema, "max_length": cls.max_length}


def bounded_text(max: int) -> Any:
    """A string of at most `max` characters. Use it as a type, or as `Annotated[str, bounded_text(80)]`."""
    return type("BoundedText", (_BoundedText,), {"max_length": max})


def opaque_token(max: int = 16384) -> Any:
    """A provider's token or cursor, used like `bounded_text`."""
    return bounded_text(max)


def url_field(max: int = 2048) -> Any:
    """A URL, used like `bounded_text`. Its format is not checked."""
    return bounded_text(max)


def asset_id_field() -> Any:
    """An asset id, used like `bounded_text`. `AssetId` is the same as a static type."""
    return bounded_text(128)


def asset_kind_field() -> Any:
    """The type `AssetKind`."""
    return AssetKind
