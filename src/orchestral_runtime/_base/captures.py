"""Fingerprints of the values that a function captures, used to detect an outdated draw or meta result."""

import ast
import builtins
import dataclasses
import dis
import inspect
import linecache
import random
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from enum import Enum, EnumType
from functools import cached_property, lru_cache, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from orchestral_core import MetaPattern
from orchestral_core._internal import describe_bytecode

from .keys import digest

_SOURCES = frozenset({"random", "_random", "secrets", "uuid", "time", "datetime", "_datetime"})
_ALLOWED_MODULES = _SOURCES | {"math", "string", "zoneinfo", "itertools", "operator"}
_VALUE_MODULES = frozenset({"datetime", "zoneinfo", "uuid", "decimal", "fractions"})
_LIBRARIES = _VALUE_MODULES | {"builtins", "collections", "enum", "pydantic"}
_IMPURE_BUILTINS = frozenset({"open", "input", "print", "eval", "exec", "__import__", "globals", "next", "setattr"})
_MUTATORS = frozenset({"append", "extend", "insert", "pop", "remove", "clear", "add", "update", "setdefault"})
_SCALARS = (type(None), str, int, float, bool, bytes, range)
_SHORT = 64
_closures: WeakKeyDictionary[MetaPattern[Any, Any], str | None] = WeakKeyDictionary()


def draw_fingerprint(function: Callable[..., Any], *, keep: bool, reads_objects: bool = False) -> str | None:
    """Return a hash of a draw's code and of the values that it captures, or `None` for any other compute.

    A draw is a compute that uses only randomness or the clock, or that is marked `keep`. With `reads_objects`, the
    attributes of every captured object count too, which suits work that is free to run again.
    """
    return _Survey(keep, reads_objects=reads_objects).draw_fingerprint(function)


def complete_draw_fingerprint(function: Callable[..., Any], *, unhashed: Collection[str]) -> str | None:
    """Return a draw's fingerprint, or `None` if the draw may read something that the fingerprint does not cover.

    That is an attribute named in `unhashed`, or a class attribute or private attribute of a value that it captures.
    """
    survey = _Survey(keep=False)
    fingerprint = survey.draw_fingerprint(function)
    return None if fingerprint is None or survey.may_read_beyond_fields(unhashed) else fingerprint


def closure_fingerprint(pattern: MetaPattern[Any, Any]) -> str | None:
    """Return a hash of the values that `compose` captured from its factory, or `None` if there are none.

    It is computed once for each pattern, so state that changes while the process runs does not count.
    """
    if pattern not in _closures:
        survey = _Survey(keep=True, is_compose=True)
        survey.visit(pattern.compose)
        _closures[pattern] = survey.fingerprint() if survey.code or survey.data else None
    return _closures[pattern]


class _Survey:
    """Follows the names that a function refers to, and sorts what it finds into code and data.

    `is_pure` becomes false at the first thing that a draw may not use. For a `keep` function the survey continues
    anyway, and skips anything with no stable description, such as a client. For a `compose` it also skips globals and
    the source of async functions, which the pattern's code fingerprint covers.
    """

    def __init__(self, keep: bool, *, is_compose: bool = False, reads_objects: bool = False) -> None:
        self.code: list[str] = []
        self.data: list[object] = []
        self.has_source, self.is_pure = False, True
        self._keep, self._is_compose, self._reads_objects = keep, is_compose, reads_objects
        self._seen: set[FunctionType] = set()
        self._names_used: set[str] = set()
        self._described: dict[int, tuple[object, str]] = {}

    def draw_fingerprint(self, function: Callable[..., Any]) -> str | None:
        try:
            self.visit(function)
        except Exception:  # a proxy that works only in a context, such as Flask's `current_app`
            self.is_pure = False
        if not self._keep and not (self.is_pure and self.has_source):
            return None  # before the data is read, which may be large
        fingerprint = self.fingerprint()
        return fingerprint if self._keep or self.is_pure else None

    def may_read_beyond_fields(self, unhashed: Collection[str]) -> bool:
        """Return whether the code mentions a name in `unhashed`, or a non-field attribute of a described value."""
        names = set(unhashed).union(*(_non_fields_of(value) for value, _ in self._described.values()))
        return not self._names_used.isdisjoint(names)

    def fingerprint(self) -> str:
        try:
            data = [self.describe(value) for value in self.data]
        except Exception:  # data that contains itself, say, or a number too long to print
            data, self.is_pure = [], False
        return digest("\n".join([*self.code, *data]))[:16]

    def visit(self, value: object) -> None:
        if not (self.is_pure or self._keep):
            return
        if self._reads_objects and type(value).__module__.partition(".")[0] not in sys.stdlib_module_names:
            self.data.append(getattr(value, "__dict__", None))
            self.visit(type(value).__call__ if callable(value) else None)
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
        name = getattr(value, "__name__", "") if callable(value) else ""
        if isinstance(value, partial):
            for each in (value.func, *value.args, *value.keywords.values()):
                self.visit(each)
        elif isinstance(value, random.Random) or isinstance(owner, random.Random):  # whose state is ignored
            self._module("random", name)
        elif isinstance(value, ModuleType):
            self._module(value.__name__, "")
        elif not callable(value) or isinstance(value, EnumType):
            self.data.append(value)
        elif (module := getattr(owner if isinstance(owner, type) else value, "__module__", "")) in _ALLOWED_MODULES:
            self._module(module, name)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif owner is not None and self._keep and not isinstance(owner, ModuleType):
            self._names_used.add(name)
            self.visit(getattr(value, "__func__", None))
            self.visit(owner)
        elif self._is_compose:  # a class, a builtin, a step function or another callable object
            self.data.append(name or value)
        else:
            self.is_pure &= module == "builtins" and name not in _IMPURE_BUILTINS

    def _module(self, name: str, member: str) -> None:
        self.has_source |= name in _SOURCES
        self.is_pure &= name in _ALLOWED_MODULES
        self.code.append(member)

    def _function(self, function: FunctionType) -> None:
        code, is_helper = function.__code__, bool(self._seen)
        is_source_known = self._is_compose and (not is_helper or inspect.iscoroutinefunction(function))
        has_values = function.__closure__ or function.__defaults__ or function.__kwdefaults__
        if function in self._seen or (is_source_known and not has_values):
            return
        uses = _references(code)
        self._seen.add(function)
        self._names_used |= uses.names
        self.is_pure &= not uses.changed
        variables = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                variables[name] = cell.cell_contents
        if not (self._is_compose or (self._keep and is_helper)):  # a library's internals are not the user's code
            variables |= {name: function.__globals__.get(name, getattr(builtins, name, None)) for name in uses.globals}
        for value in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.visit(value)
        for name, value in variables.items():
            if name not in uses.changed:  # a log, a cache or a counter differs on every run
                for part in self._parts_read(value, uses.attributes.get(name, [""])):
                    self.visit(part)
        for name in uses.imports:
            self._module(name, "")
        if (self.is_pure or self._keep) and not is_source_known:
            self.code.append(_source_of(code, code.co_filename))

    def _parts_read(self, value: object, attributes: list[str]) -> list[object]:
        """Return only the attributes that are read, so `settings.size` does not depend on the rest of `settings`."""
        if isinstance(value, ModuleType) and (self._keep or value.__name__ in _ALLOWED_MODULES):
            return [value]
        fields = {} if callable(value) else getattr(value, "__dict__", {})
        return [fields[name] for name in attributes] if fields.keys() >= set(attributes) else [value]

    def describe(self, value: Any) -> str:
        """Return a short text that is equal for equal data, in any process. Shared parts are read only once."""
        if id(value) not in self._described:
            text = self._describe_in_full(value)
            if len(text) <= _SHORT and type(value) in _SCALARS:
                return text
            self._described[id(value)] = value, digest(text)  # the value is kept, so that its id stays its own
        return self._described[id(value)][1]

    def _describe_in_full(self, value: Any) -> str:
        if type(value) in _SCALARS:
            return repr(value)
        has_behaviour = not self._names_used.isdisjoint(_methods_of(value.__class__))
        self.is_pure &= not has_behaviour and not isinstance(value, Path)  # either can reach the outside world
        if isinstance(value, Enum):
            return f"{value.name}={self.describe(value.value)}"
        if isinstance(value, PurePath | str | int | float) or type(value).__module__ in _VALUE_MODULES:
            return repr(str(value))
        if isinstance(value, list | tuple | set | frozenset | EnumType):
            items = [self.describe(each) for each in value]
            is_unordered = isinstance(value, set | frozenset) or "shuffle" in self._names_used
            return f"[{','.join(sorted(items) if is_unordered else items)}]"
        if (fields := _fields_of(value)) is None:
            self.is_pure = False
            return "?"
        if has_behaviour and not isinstance(value, BaseModel):  # a service, whose methods may change its state
            fields = {name: each for name, each in fields.items() if not isinstance(each, list | dict | set | int)}
        return f"{{{','.join(sorted(f'{self.describe(k)}:{self.describe(v)}' for k, v in fields.items()))}}}"


def _fields_of(value: object) -> dict[Any, Any] | None:
    if isinstance(value, dict | BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else None


def _non_fields_of(value: object) -> set[str]:
    """Return the names of the class attributes and private attributes of a value that is described by its fields."""
    if (fields := _fields_of(value)) is None:
        return set()
    private = value.__private_attributes__ if isinstance(value, BaseModel) else ()
    return {*private, *(name for name, _ in _members_of(value.__class__))} - fields.keys()


def _members_of(kind: type) -> Iterator[tuple[str, object]]:
    """Yield what a user's class and its bases define."""
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in _LIBRARIES:
            yield from vars(base).items()


@lru_cache(maxsize=1024)
def _methods_of(kind: type) -> frozenset[str]:
    """Return the names of the methods and properties that a user's class defines."""
    methods = (FunctionType, property, cached_property, classmethod, staticmethod)
    return frozenset(name for name, member in _members_of(kind) if isinstance(member, methods))


class _References(NamedTuple):
    globals: list[str]
    imports: list[str]
    names: frozenset[str]
    """Every global and attribute that the code mentions."""
    attributes: dict[str, list[str]]
    """The attributes read from each outer variable. An empty name means that the variable is used whole."""
    changed: frozenset[str]
    """The outer variables that the code assigns to, or whose contents it changes."""


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=1024)
def _references(code: CodeType) -> _References:
    steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
    attributes: dict[str, list[str]] = {}
    changed = set()
    for index, step in enumerate(steps):
        if not (
            step.opname.endswith("_GLOBAL") or (step.opname.endswith("_DEREF") and step.argval in code.co_freevars)
        ):
            continue
        end = index + 1
        while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            end += 1
        path = [each.argval for each in steps[index + 1 : end]] or [""]
        attributes.setdefault(step.argval, []).append(path[0])
        following = [each.opname for each in steps[end : end + 3]]
        if step.opname.startswith("STORE") or path[-1] in _MUTATORS or _assigns_into(following):
            changed.add(step.argval)
    return _References(
        sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}),
        sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"}),
        frozenset(name for each in _nested(code) for name in each.co_names),
        attributes,
        frozenset(changed),
    )


def _assigns_into(following: list[str]) -> bool:
    """Whether the instructions after the load of `x` are those of `x.a = v`, `x.a += v`, `x[k] = v` or `x[k] += v`."""
    return (
        following[:1] == ["STORE_ATTR"]
        or following[:2] == ["COPY", "LOAD_ATTR"]
        or following[1:2] == ["STORE_SUBSCR"]
        or following[1:] == ["COPY", "COPY"]
    )


@lru_cache(maxsize=1024)
def _source_of(code: CodeType, filename: str) -> str:
    """Return the function's body in a form that does not change when it is moved or reformatted."""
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
