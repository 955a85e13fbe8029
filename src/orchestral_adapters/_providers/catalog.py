"""A provider's table of capabilities."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from orchestral_core import InputError

from ..http import Call

T = TypeVar("T")

_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


class Handler(NamedTuple):
    """The function that serves a capability, and the slots whose media it sends."""

    serve: Callable[[Any, Call], Awaitable[Any]]
    slots: Collection[str] = ()


def look_up(provider: str, table: Mapping[str, T], capability: str) -> T:
    if capability not in table:
        message = f"the {provider} adapter does not serve {capability!r}. Use one of {', '.join(table)}."
        raise InputError(message, code="CAPABILITY_UNSUPPORTED")
    return table[capability]


def as_path(name: str, example: str) -> str:
    """Check a name that will be part of a URL, and reject it if it could change the URL's meaning."""
    if not _PATH.fullmatch(name):
        raise InputError(f"{name!r} is not an id such as {example!r}. Copy it from the provider's site.")
    return name
