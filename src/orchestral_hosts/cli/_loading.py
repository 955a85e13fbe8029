"""Loads the user's runtime from `--app module:attribute` or from `orchestral.toml`."""

from __future__ import annotations

import functools
import inspect
import os
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestral_core import InputError

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime


def load_config(file: Path, words: Iterable[str] = (), state: Path | None = None, **options: Any) -> InlineRuntime:
    """Build the config file's runtime, applying `--state` and each `--set KEY=VALUE`."""
    from ..config import load_runtime

    return load_runtime(file, read_overrides(words, state), **options)


def read_overrides(words: Iterable[str], state: Path | None) -> dict[str, Any]:
    from ..config._reading import read_value

    overrides = {}
    for word in words:
        key, is_pair, value = word.partition("=")
        if not (key and is_pair):
            raise InputError("write --set as KEY=VALUE, such as limits.budget=2.", code="CONFIG_INVALID")
        overrides[key] = read_value(value)
    if state is not None:
        overrides["stores.folder"] = str(state.expanduser().absolute())
    return overrides


def load_app(spec: str) -> InlineRuntime:
    """Load the runtime that `module:attribute` names. The attribute may also be a function that returns one."""
    from orchestral_runtime import InlineRuntime

    found = load_attribute(spec)
    if not isinstance(found, InlineRuntime):
        message = (
            f"{spec} provides a {type(found).__name__}. Name an InlineRuntime, or a plain function that returns one."
        )
        raise InputError(message, code="APP_INVALID")
    return found


def load_attribute(spec: str) -> object:
    """Import `module:attribute`, and call it if it is a function. The current folder is added to the import path."""
    module, _, attribute = spec.partition(":")
    if not module or not attribute or module.endswith(".py"):
        message = f"cannot load {spec}. Write --app as module:attribute, such as studio:runtime for studio.py."
        raise InputError(message, code="APP_INVALID")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found = pkgutil.resolve_name(spec)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot load {spec}: {error}. Write --app as module:attribute.", code="APP_INVALID"
        ) from error
    if inspect.iscoroutinefunction(found):
        raise InputError(f"{spec} is async. Make it a plain function that returns the runtime.", code="APP_INVALID")
    return found() if inspect.isroutine(found) or isinstance(found, functools.partial) else found
