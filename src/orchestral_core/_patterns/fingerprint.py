"""Detects whether a meta's code has changed."""

import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType

_MOST_REMEMBERED = 4096
_known: dict[int, tuple[CodeType, str]] = {}
"""Keyed by identity, because code objects from different versions of a file can compare equal."""


def fingerprint_of(compose: object) -> str | None:
    """Return `kind:hash` for the source of a function, the functions that it wraps, and their files.

    If the source is unavailable, as in a plain REPL, the bytecode is hashed instead and the kind is the Python version.
    """
    parts = [_of_code(function.__code__) for function in _functions_in(compose)]
    if not parts:
        return None
    kind = "source" if all(part.startswith("source") for part in parts) else sys.implementation.cache_tag
    return f"{kind}:{_hash(' '.join(parts))}"


def code_differs(recorded: str | None, current: str | None) -> bool:
    """Return whether two fingerprints differ. Code that is unknown or cannot be compared counts as unchanged."""
    return bool(recorded and current and recorded != current and recorded.split(":")[0] == current.split(":")[0])


def _functions_in(compose: object) -> Iterator[FunctionType]:
    pending, seen = [compose], set()
    for each in pending:
        if isinstance(each, partial):
            pending.append(each.func)
        elif inspect.ismethod(each):
            pending.append(each.__func__)
        elif isinstance(each, FunctionType) and each not in seen:
            seen.add(each)
            yield each
            for cell in each.__closure__ or ():
                with suppress(ValueError):  # the variable has no value yet
                    if inspect.iscoroutinefunction(cell.cell_contents):
                        pending.append(cell.cell_contents)
        elif each is compose and callable(each):
            pending.append(type(each).__call__)


def _of_code(code: CodeType) -> str:
    """Read the file only once, when the pattern is first built, because a deploy may replace it while we run."""
    if id(code) not in _known:
        if len(_known) >= _MOST_REMEMBERED:
            del _known[next(iter(_known))]
        linecache.checkcache(code.co_filename)
        if source := "".join(linecache.getlines(code.co_filename)):
            _known[id(code)] = (code, f"source {code.co_firstlineno} {_hash(source)}")
        else:
            _known[id(code)] = (code, _hash(describe_bytecode(code)))
    return _known[id(code)][1]


def describe_bytecode(code: CodeType) -> str:
    """Return a description of the bytecode that is the same in every process of one Python version."""
    constants = [
        describe_bytecode(each)
        if isinstance(each, CodeType)
        else sorted(map(repr, each))
        if isinstance(each, frozenset)
        else each
        for each in code.co_consts
    ]
    return repr((code.co_code, code.co_names, constants))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
