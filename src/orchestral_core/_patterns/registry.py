"""The registry of patterns and their alternatives, and functions that find the alternatives for a request."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from .._base.errors import RegistryError
from .._base.logger import DiagnosticsLogger, console_diagnostics_logger
from .._models.router import CapabilityRouter, ResolveContext
from .alternatives import Alternative, Condition
from .kinds import AgentPattern, AtomicPattern, BasePattern, MetaPattern, Pattern
from .listing import resolve_namespace
from .registration import KIND_RULE, kind_of_id, not_a_pattern, short_name, stored_form, warnings_for

if TYPE_CHECKING:
    from .manifest import ManifestResult, MissingOps


@dataclass(frozen=True, slots=True)
class RegistryEntry:
    """A registered pattern with its alternatives. Its own come first, followed by any that were attached."""

    pattern: Pattern
    alternatives: list[Alternative]


class PatternRegistry:
    """The collection of patterns that a runtime can run, in the order of registration.

    It supports `len`, `in` and iteration. Warnings about patterns go to `logger`, which defaults to the standard
    `logging` module.

    ```python
    from orchestral_patterns import atomic_patterns

    registry = PatternRegistry()
    for pattern in atomic_patterns():
        registry.register(pattern)
    assert "text-to-image" in registry
    ```
    """

    def __init__(self, logger: DiagnosticsLogger | None = None) -> None:
        self._logger = console_diagnostics_logger if logger is None else logger
        self._entries: dict[str, RegistryEntry] = {}
        self._given: dict[str, BasePattern[Any, Any]] = {}
        self._ids_by_short_name: dict[str, str] = {}

    def register(self, pattern: BasePattern[Any, Any]) -> None:
        """Add a pattern.

        Raises:
            RegistryError: If the pattern is invalid or its id is taken. The registry is then unchanged.
        """
        if not isinstance(pattern, AtomicPattern | MetaPattern | AgentPattern):
            raise not_a_pattern(pattern)
        self._check_name(pattern)
        entry = RegistryEntry(stored_form(pattern), list(pattern.alternatives or ()))
        for code, text, remedy in warnings_for(entry.pattern):
            self._logger.warn(f"[patterns] {code} ({pattern.id}): {text}", remedy)
        self._entries[pattern.id], self._given[pattern.id] = entry, pattern
        self._ids_by_short_name[short_name(pattern.id)] = pattern.id

    def _replace(self, pattern: BasePattern[Any, Any]) -> None:
        """Replace the pattern that has this id, keeping the alternatives that were attached to it."""
        if (old := self._entries.get(pattern.id)) is not None and self._given[pattern.id] is not pattern:
            attached = [each for each in old.alternatives if each not in (self._given[pattern.id].alternatives or ())]
            scratch = PatternRegistry(self._logger)
            scratch.register(pattern)
            self._entries[pattern.id], self._given[pattern.id] = scratch._entries[pattern.id], pattern
            self._entries[pattern.id].alternatives.extend(attached)

    def _check_name(self, pattern: Pattern) -> None:
        if pattern.id in self._entries:
            message = f"{pattern.id} is already registered. Unregister it first, or choose another id."
            raise RegistryError(message, code="PATTERN_ALREADY_REGISTERED")
        if kind_of_id(pattern.id) != pattern.kind:
            message = f"{pattern.id} cannot be of kind {pattern.kind}. {KIND_RULE}"
            raise RegistryError(message, code="PATTERN_ID_KIND_MISMATCH")
        if (holder := self._ids_by_short_name.get(short_name(pattern.id))) is not None:
            message = f"{pattern.id} and {holder} have the same short name. Rename one of them."
            raise RegistryError(message, code="PATTERN_SHORTNAME_CONFLICT")

    def unregister(self, pattern_id: str) -> bool:
        """Remove a pattern and all of its alternatives, and return whether it was registered."""
        if self._entries.pop(pattern_id, None) is None:
            return False
        del self._given[pattern_id], self._ids_by_short_name[short_name(pattern_id)]
        return True

    def get(self, pattern_id: str) -> Pattern | None:
        """Return the pattern with this full id, or `None`."""
        entry = self._entries.get(pattern_id)
        return None if entry is None else entry.pattern

    def get_entry(self, pattern_id: str) -> RegistryEntry | None:
        """Return the pattern together with a copy of its list of alternatives, or `None`."""
        entry = self._entries.get(pattern_id)
        return None if entry is None else RegistryEntry(entry.pattern, list(entry.alternatives))

    def has(self, pattern_id: str) -> bool:
        """Equivalent to `pattern_id in registry`."""
        return pattern_id in self._entries

    def size(self) -> int:
        """Equivalent to `len(registry)`."""
        return len(self._entries)

    def values(self) -> list[Pattern]:
        """Equivalent to `list(registry)`."""
        return [entry.pattern for entry in self._entries.values()]

    def __contains__(self, pattern_id: object) -> bool:
        return pattern_id in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def __bool__(self) -> bool:
        # Otherwise `registry or PatternRegistry()` would discard an empty registry that is filled later.
        return True

    def __iter__(self) -> Iterator[Pattern]:
        return iter(self.values())

    def resolve_short_name(self, name: str) -> str | None:
        """Return the full id whose part after the last slash is `name`, or `None`."""
        return self._ids_by_short_name.get(name)

    def by_namespace(self, namespace: str) -> list[Pattern]:
        """Return the patterns in a namespace, whether it is declared or inferred."""
        return [pattern for pattern in self if resolve_namespace(pattern) == namespace]

    def attach_alternative(self, pattern_id: str, alternative: Alternative) -> Callable[[], None]:
        """Add an alternative to a registered pattern, and return a function that removes it.

        Raises:
            RegistryError: If the pattern is not registered, or was not created with `extensible=True`.
        """
        entry = self._entries.get(pattern_id)
        if entry is None:
            message = f"{pattern_id} is not registered. Register it before attaching an alternative."
            raise RegistryError(message, code="PATTERN_NOT_FOUND")
        if not entry.pattern.extensible:
            message = f"{pattern_id} does not accept attached alternatives. Create it with extensible=True."
            raise RegistryError(message, code="PATTERN_NOT_EXTENSIBLE")
        entry.alternatives.append(alternative)

        def detach() -> None:
            if alternative in entry.alternatives:
                entry.alternatives.remove(alternative)

        return detach

    def scope(self) -> RegistryScope:
        """Return a `RegistryScope`, for registering patterns that can later be removed together."""
        return RegistryScope(self)

    def add_from_manifest(
        self,
        manifest: object,
        module: object,
        ops: object = None,
        *,
        only: Collection[str] | None = None,
        missing_ops: MissingOps = "throw",
    ) -> ManifestResult:
        """Register the patterns that a manifest lists. If any of them fails, none is registered.

        A factory receives `ops` for each required parameter, and for a parameter named `ops`. A required parameter that
        is named after one of the pattern's `requiredOps` receives only that operation.

        Args:
            manifest: An `OrchestralManifest`, or its JSON.
            module: An object or a mapping that holds the factory functions named in the manifest.
            ops: An object or a mapping that holds the operations that your application provides.
            only: The ids of the patterns to register. The default is all of them.
            missing_ops: Whether to raise (`"throw"`) or to `"skip"` a pattern whose operations are missing.

        Raises:
            RegistryError: If the manifest or one of its patterns is invalid, or operations are missing.
        """
        from .manifest import ManifestResult, build_patterns  # most programs have no manifest

        patterns, skipped = build_patterns(manifest, module, ops, only, missing_ops)
        scope = self.scope()
        try:
            for pattern in patterns:
                scope.add(pattern)
        except BaseException:
            scope.dispose()
            raise
        return ManifestResult(registered=[pattern.id for pattern in patterns], skipped=skipped)


class RegistryScope:
    """A group of registrations that are removed together, by `dispose` or at the end of a `with` block.

    The patterns are not isolated: until then, every user of the registry can see them.
    """

    def __init__(self, registry: PatternRegistry) -> None:
        self._registry = registry
        self._own: dict[str, RegistryEntry] = {}

    def add(self, pattern: BasePattern[Any, Any]) -> None:
        """Register a pattern as part of this scope."""
        self._registry.register(pattern)
        self._own[pattern.id] = self._registry._entries[pattern.id]

    def dispose(self) -> None:
        """Unregister this scope's patterns. A pattern that has since replaced one of them is left in place."""
        for pattern_id, entry in self._own.items():
            if self._registry._entries.get(pattern_id) is entry:
                self._registry.unregister(pattern_id)
        self._own.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.dispose()


def applicable_alternatives(
    registry: PatternRegistry,
    router: CapabilityRouter,
    pattern: Pattern,
    ctx: ResolveContext,
    required_tags: Sequence[str],
    requested_semantics: Sequence[str],
) -> list[Alternative]:
    """Return the pattern's registered alternatives whose conditions hold, in order."""
    listed = entry.alternatives if (entry := registry.get_entry(pattern.id)) else ()
    return [a for a in listed if _holds(a.applies_when, router, pattern.id, ctx, required_tags, requested_semantics)]


def pick_alternative(
    registry: PatternRegistry,
    router: CapabilityRouter,
    pattern: Pattern,
    ctx: ResolveContext,
    required_tags: Sequence[str],
    requested_semantics: Sequence[str],
) -> Alternative | None:
    """Return the first alternative whose condition holds, or `None`. Later conditions are not evaluated."""
    listed = entry.alternatives if (entry := registry.get_entry(pattern.id)) else ()
    found = (a for a in listed if _holds(a.applies_when, router, pattern.id, ctx, required_tags, requested_semantics))
    return next(found, None)


def _holds(
    when: Condition, router: CapabilityRouter, id: str, ctx: ResolveContext, tags: Sequence[str], wanted: Sequence[str]
) -> bool:
    if when.kind == "capability-unavailable":
        return not router.check_satisfiable(id, tags if when.required_tags is None else when.required_tags, ctx).ok
    return when.kind == "always" or any(meaning in wanted for meaning in when.semantics or ())
