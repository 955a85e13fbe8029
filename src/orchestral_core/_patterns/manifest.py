"""Manifests, in which a package lists its patterns and the operations that they need from the application."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_snake

from .._base.errors import InputError, ManifestError
from .._base.schema import Omittable, WireModel, describe_issues, issues_of, validate
from .kinds import AgentPattern, AtomicPattern, MetaPattern, Pattern, PatternKind
from .registration import KIND_RULE, kind_of_id

MissingOps = Literal["throw", "skip"]
_Name = Annotated[str, Field(min_length=1)]
_ABSENT = object()


class OrchestralManifestPattern(WireModel):
    """One pattern in a manifest.

    `export` is the name of its factory function, and `required_ops` lists the operations that the application must
    provide for it.
    """

    id: _Name
    kind: PatternKind
    export: _Name
    required_ops: Omittable[list[_Name]] = None

    @model_validator(mode="after")
    def _id_carries_kind(self) -> Self:
        if kind_of_id(self.id) != self.kind:
            raise ValueError(f"{self.id} cannot be of kind {self.kind}. {KIND_RULE}")
        return self


class OrchestralManifest(WireModel):
    """The list of a package's patterns, from its `orchestral.json` file or its module's `MANIFEST`."""

    patterns: list[OrchestralManifestPattern] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _ops_belong_to_entries(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and ("requiredOps" in value or "required_ops" in value):
            raise ValueError("requiredOps belongs on each pattern that needs them")
        return value

    @model_validator(mode="after")
    def _ids_are_unique(self) -> Self:
        seen: set[str] = set()
        for entry in self.patterns:
            if entry.id in seen:
                raise ValueError(f"{entry.id} is listed twice")
            seen.add(entry.id)
        return self


class SkippedPattern(WireModel):
    """A pattern that was not registered, because the operations in `missing_ops` were not provided."""

    id: str
    missing_ops: list[str]


class ManifestResult(WireModel):
    """The result of loading a manifest: the ids that were registered, and the patterns that were skipped."""

    registered: list[str]
    skipped: list[SkippedPattern]


def build_patterns(
    manifest: object, module: object, ops: object, only: Collection[str] | None, missing_ops: MissingOps
) -> tuple[list[Pattern], list[SkippedPattern]]:
    """Return the manifest's patterns and those that were skipped. Operations are checked before any factory runs."""
    if missing_ops not in ("throw", "skip"):
        raise InputError(f'missing_ops must be "throw" or "skip", not {missing_ops!r}.')
    entries = manifest_entries(manifest, only)
    skipped = [
        SkippedPattern(id=entry.id, missing_ops=missing)
        for entry in entries
        if (missing := [op for op in entry.required_ops or () if host_operation(ops, op) is None])
    ]
    if skipped and missing_ops == "throw":
        needs = "; ".join(f"{entry.id} needs {', '.join(entry.missing_ops)}" for entry in skipped)
        raise ManifestError(
            f'{needs}. Pass them in ops, or leave those patterns out with missing_ops="skip".',
            code="MANIFEST_MISSING_OPS",
            details={"missing": [entry.model_dump() for entry in skipped]},
        )
    set_aside = {entry.id for entry in skipped}
    return [_build(entry, module, ops) for entry in entries if entry.id not in set_aside], skipped


def manifest_entries(manifest: object, only: Collection[str] | None = None) -> list[OrchestralManifestPattern]:
    try:
        entries: list[OrchestralManifestPattern] = validate(OrchestralManifest, manifest).patterns
    except ValueError as error:
        issues = issues_of(error)
        raise ManifestError(f"the manifest is invalid: {describe_issues(issues)}", details={"issues": issues}) from None
    if only is None:
        return entries
    declared = [entry.id for entry in entries]
    if unknown := [id for id in only if id not in declared]:
        raise ManifestError(
            f"the manifest does not list {unknown}. Choose from {declared}.", code="MANIFEST_UNKNOWN_PATTERN"
        )
    return [entry for entry in entries if entry.id in only]


def host_operation(ops: object, name: str) -> object:
    """Return the named operation, or `None`. A manifest may use camelCase, such as `concatVideos`."""
    return next(filter(callable, (_member(ops, spelling) for spelling in (name, to_snake(name)))), None)


def _member(holder: object, name: str) -> object:
    return holder.get(name, _ABSENT) if isinstance(holder, Mapping) else getattr(holder, name, _ABSENT)


def _build(entry: OrchestralManifestPattern, module: object, ops: object) -> Pattern:
    factory = _member(module, entry.export)
    if factory is _ABSENT:
        message = f"the module has no {entry.export}, which its manifest names for {entry.id}. Export it."
        raise ManifestError(message, code="MANIFEST_EXPORT_MISSING")
    if not callable(factory):
        message = f"{entry.export} cannot be called. Export a function that returns the pattern {entry.id}."
        raise ManifestError(message, code="MANIFEST_EXPORT_NOT_A_FACTORY")
    pattern = _call_factory(factory, ops, entry.required_ops or ())
    if not isinstance(pattern, AtomicPattern | MetaPattern | AgentPattern):
        made = type(pattern).__name__
    elif (pattern.id, pattern.kind) != (entry.id, entry.kind):
        made = f"the {pattern.kind} {pattern.id}"
    else:
        return pattern
    message = f"{entry.export} returned {made}, not the {entry.kind} {entry.id}. Correct it or the manifest."
    raise ManifestError(message, code="MANIFEST_PATTERN_MISMATCH")


def _call_factory(factory: Callable[..., object], ops: object, required_ops: Collection[str]) -> object:
    """Call a factory with its operations. An optional parameter keeps its default unless it is named `ops`."""
    try:
        parameters = list(inspect.signature(factory).parameters.values())
    except (TypeError, ValueError):
        return factory()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    operations = {to_snake(name): host_operation(ops, name) for name in required_ops}
    wanted = [each for each in named if each.default is each.empty or each.name == "ops"]
    by_position = [each for each in wanted if each.kind is each.POSITIONAL_ONLY]
    by_name = {each.name: operations.get(each.name, ops) for each in wanted if each not in by_position}
    return factory(*(operations.get(each.name, ops) for each in by_position), **by_name)
