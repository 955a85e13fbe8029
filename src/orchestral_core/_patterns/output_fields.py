"""Field types for outputs. A length limit keeps large values out of the store and a language model's context."""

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
            raise TypeError(f"a length limit applies only to str, not {source}. Write Annotated[str, ...] | None.")
        return {**schema, "max_length": cls.max_length}


def bounded_text(max: int) -> Any:
    """Return a field type for a string of at most `max` characters.

    Use it directly as an annotation, or as `Annotated[str, bounded_text(80)]`, which type checkers accept.
    """
    return type("BoundedText", (_BoundedText,), {"max_length": max})


def opaque_token(max: int = 16384) -> Any:
    """Return a field type for a provider's token or cursor. Use it like `bounded_text`."""
    return bounded_text(max)


def url_field(max: int = 2048) -> Any:
    """Return a field type for a URL. Use it like `bounded_text`. Only the length is checked."""
    return bounded_text(max)


def asset_id_field() -> Any:
    """Return a field type for an asset id. `AssetId` is the equivalent that type checkers accept."""
    return bounded_text(128)


def asset_kind_field() -> Any:
    """Return the type `AssetKind`, for use as a field type."""
    return AssetKind
