"""Recognising a draw: a compute that uses only randomness or the clock, and so keeps its value."""

import ast
import builtins
import dis
import inspect
import linecache
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from orchestral_core._internal import describe_bytecode

from .._base.keys import canonical, digest

_SOURCES = frozenset({"random", "_random", "secrets", "uuid", "time", "datetime", "_datetime"})
_PURE_MODULES = frozenset({"math", "string", "zoneinfo", "itertools", "operator"})
_IMPURE_BUILTINS = frozenset({"open", "input", "print", "eval", "exec", "__import__", "globals", "next", "setattr"})
_MUTATORS = frozenset({"append", "extend", "insert", "pop", "remove", "clear", "add", "update", "setdefault"})


def draw_fingerprint(function: Callable[[], Any], *, keep: bool) -> str | None:
    """A hash of a draw's code and of the values that it captures; `None` for any other compute."""
    survey = _Survey(keep)
    is_pure = survey.visit(function)
    return digest("\n".join(survey.parts))[:16] if keep or (is_pure and survey.has_source) else None


class _Survey:
    """Follows the names that a function refers to. Each method returns whether all that it met is allowed in a draw."""

    def __init__(self, keep: bool) -> None:
        self.parts: list[str] = []
        self.has_source = False
        self._keep = keep
        self._seen: set[FunctionType] = set()

    def visit(self, value: object) -> bool:
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
        if isinstance(value, partial):
            return self._all([value.func, *value.args, *value.keywords.values()])
        if isinstance(value, random.Random) or isinstance(owner, random.Random):  # whose state is ignored
            return self._module("random", getattr(value, "__name__", ""))
        if isinstance(value, ModuleType):
            return self._module(value.__name__, "")
        if callable(value):
            module = getattr(owner if isinstance(owner, type) else value, "__module__", None) or ""
            if module in _SOURCES or module in _PURE_MODULES:
                return self._module(module, getattr(value, "__name__", ""))
            if isinstance(value, FunctionType):
                return self._function(value)
            if owner is not None and self._keep and not isinstance(owner, ModuleType):
                return self._all([getattr(value, "__func__", None), owner])
            return module == "builtins" and getattr(value, "__name__", "") not in _IMPURE_BUILTINS
        if type(value).__module__ in ("datetime", "zoneinfo", "uuid") or isinstance(value, range | bytes):
            self.parts.append(repr(value))
            return True
        with suppress(Exception):
            self.parts.append(canonical(sorted(value, key=canonical) if isinstance(value, set | frozenset) else value))
            return True
        return False

    def _all(self, values: list[object]) -> bool:
        # A kept function's fingerprint needs every part, allowed or not.
        return all([self.visit(each) for each in values] if self._keep else map(self.visit, values))

    def _module(self, name: str, member: str) -> bool:
        self.has_source |= name in _SOURCES
        self.parts.append(member)
        return name in _SOURCES or name in _PURE_MODULES

    def _function(self, function: FunctionType) -> bool:
        if function in self._seen:
            return True
        names, imports, is_mutating = _references(function.__code__)
        if is_mutating and not self._keep:
            return False
        is_helper = bool(self._seen)
        self._seen.add(function)
        values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                values.append(cell.cell_contents)
        values += [function.__globals__.get(name, getattr(builtins, name, None)) for name in names]
        if is_mutating:  # what it changes, such as a log or a counter, differs on every run
            values = [each for each in values if not isinstance(each, list | dict | set | int)]
        if self._keep and is_helper:  # a library's internals are not the user's code
            values = []
        if not (self._all(values) and all(self._module(name, "") for name in imports)) and not self._keep:
            return False
        self.parts.append(_source_of(function.__code__, function.__code__.co_filename))
        return True


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=1024)
def _references(code: CodeType) -> tuple[list[str], list[str], bool]:
    """The globals that code reads, the modules that it imports, and whether it may change something outside itself."""
    steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
    names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    imports = sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"})
    assigns = any(
        step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in steps
    )
    calls_mutator = any(
        owner.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        and owner.argval not in code.co_cellvars
        and step.argval in _MUTATORS
        for owner, step in pairwise(steps)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD")
    )
    return names, imports, assigns or calls_mutator


@lru_cache(maxsize=1024)
def _source_of(code: CodeType, filename: str) -> str:
    """The function's body, the same after it is moved or reformatted."""
    with suppress(SyntaxError, ValueError):
        found = [
            ast.unparse(ast.Module(node.body, []) if isinstance(node.body, list) else node.body)
            for node in ast.walk(ast.parse("".join(linecache.getlines(filename))))
            if isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef)
            and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        ]
        if found:
            return "\n".join(found)
    return describe_bytecode(code)
