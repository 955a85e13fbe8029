"""The `find_pattern` search: its selectors, its filters and its result."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestral_core import (
    AtomicPattern,
    Audience,
    CapabilityRouter,
    FindPatternInput,
    InputError,
    Pattern,
    PatternRegistry,
    resolve_namespace,
    to_json_schema,
    validate,
)
from orchestral_core._internal import (
    DeriveSchema,
    describe_issues,
    is_exposed,
    issues_of,
    look_up_pattern,
    short_name,
    shown_schema,
)

from .._base.agent_protocols import SearchRequest
from ._ranking import document_of, rank, words_of

QUERY_SYNTAX_HINT = (
    'Describe the task in words, with "+word" for a word that must occur. Or select: "select:id1,id2", '
    '"namespace:video-gen", or a prefix such as "meta_*".'
)
"""A description of the query syntax, to include in the description of a `find_pattern` tool."""
_REASONS = ("exposure", "satisfiability", "hostOnly", "modality")


class PatternSearchIndex:
    """The keyword ranking behind `find_pattern`, without any of its filters.

    It covers the patterns that the registry has when the index is created. `skipped` holds the ids of those that could
    not be indexed.
    """

    def __init__(self, registry: PatternRegistry) -> None:
        self.skipped = frozenset(pattern.id for pattern in registry if not _can_be_indexed(pattern))
        self._patterns = [pattern for pattern in registry if pattern.id not in self.skipped]

    def search(self, query: str, k: int | None = None) -> list[Pattern]:
        """Return the best `k` matches for a query in words, or all matches. Each `+word` must occur exactly."""
        return rank(query, self._patterns)[:k]


@dataclass(frozen=True)
class _Search:
    """The built-in `PatternSearch`. It searches the patterns that are registered at the time of each query."""

    registry: PatternRegistry
    router: CapabilityRouter | None
    k: int
    derive_schema: DeriveSchema | None

    def __call__(self, request: SearchRequest) -> dict[str, Any]:
        wanted, query = request.input, request.input.query.strip()
        index = PatternSearchIndex(self.registry)
        skipped = set(index.skipped)
        selected = self._select(query)
        is_ranked = selected is None
        if selected is None:
            selected = index.search(query)
        candidates = [
            pattern
            for pattern in selected
            if wanted.kind in (None, pattern.kind)
            and (request.include_only is None or pattern.id in request.include_only)
            and pattern.id not in (*request.exclude_ids, *skipped)
        ]
        reasons = [self._reason_to_drop(pattern, request) for pattern in candidates]
        kept = [pattern for pattern, reason in zip(candidates, reasons, strict=True) if reason is None]
        matches = []
        for pattern in kept[: self.k] if is_ranked else kept:
            try:
                matches.append(self._match(pattern))
            except Exception:  # one pattern whose input has no JSON schema must not hide the others
                skipped.add(pattern.id)
        was_checked = "satisfiability" in reasons or any(pattern.kind == "atomic" for pattern in kept)
        result: dict[str, Any] = {
            "matches": matches,
            "query": wanted.query,
            "filtersApplied": wanted.model_dump(exclude={"query"}),
            "satisfiabilityFiltered": self.router is not None and was_checked,
            "totalCandidates": len(candidates),
        }
        if not matches:
            dropped = {reason: reasons.count(reason) for reason in _REASONS}
            result["diagnostic"] = {"droppedBy": dropped, "suggestion": _suggestion(query, request, dropped)}
        if skipped := {id for id in skipped if request.include_only is None or id in request.include_only}:
            result["skipped"] = sorted(skipped)
        return result

    def _select(self, query: str) -> list[Pattern] | None:
        """Return the patterns that a selector names, or `None` if the query is not a selector."""
        keyword, colon, rest = query.partition(":")
        if colon and keyword.lower() == "select":
            named = (look_up_pattern(self.registry, name.strip()) for name in rest.split(","))
            return list(dict.fromkeys(pattern for pattern in named if pattern is not None))
        if colon and keyword.lower() == "namespace":
            return self.registry.by_namespace(rest.strip().removesuffix("*").removesuffix(":"))
        if re.fullmatch(r"\S*\*", query):
            return [pattern for pattern in self.registry if pattern.id.startswith(query[:-1])]
        pattern = look_up_pattern(self.registry, query)
        return None if pattern is None else [pattern]

    def _reason_to_drop(self, pattern: Pattern, request: SearchRequest) -> str | None:
        modality = request.input.modality
        if modality and pattern.kind == "atomic" and resolve_namespace(pattern) != f"{modality}-gen":
            return "modality"
        if not is_exposed(pattern, request.audience):
            return "exposure"
        if pattern.tool is None:
            return "hostOnly"
        if self.router is None or not isinstance(pattern, AtomicPattern):
            return None
        offer = self.router.check_satisfiable(pattern.id, pattern.primary.model_tags, request.resolve_ctx)
        return None if offer.ok else "satisfiability"

    def _match(self, pattern: Pattern) -> dict[str, Any]:
        assert pattern.tool is not None
        schema, outputs = to_json_schema(shown_schema(pattern, self.derive_schema)), document_of(pattern).outputs
        match = {
            "patternId": pattern.id,
            "kind": pattern.kind,
            "namespace": pattern.namespace,
            "primary": {"toolDescription": pattern.tool.description, "inputSchema": schema},
            "outputs": outputs and dict(outputs),
        }
        return {key: value for key, value in match.items() if value is not None}


def _can_be_indexed(pattern: Pattern) -> bool:
    try:
        document_of(pattern)
    except Exception:
        return False
    return True


def _suggestion(query: str, request: SearchRequest, dropped: Mapping[str, int]) -> str:
    spoken = f" {' '.join(words_of(query))} "
    if direct := [id for id in request.direct_tool_ids if f" {' '.join(words_of(short_name(id)))} " in spoken]:
        return f"You have {', '.join(direct)} among your tools already. Call it by that name."
    if dropped["satisfiability"]:
        return "No model serves the patterns that match. Look for another way, or report that it cannot be done."
    if dropped["modality"] or request.input.kind:
        return "Search again without kind and modality."
    keyword, _, names = query.partition(":")
    if keyword.lower() == "select" and names.strip():
        return f'No pattern that you can run is named {names.strip()[:200]}. Search in words, or list all with "*".'
    return 'Try other words, or "*" for all that you can run.'


def create_pattern_search(
    registry: PatternRegistry,
    *,
    router: CapabilityRouter | None = None,
    k: int = 5,
    derive_schema: DeriveSchema | None = None,
) -> Callable[[SearchRequest], dict[str, Any]]:
    """Create the built-in search, for `InlineRuntime(pattern_search=...)`.

    It returns the best `k` matches for a query in words, and every match for a selector. If you pass a `router`, atomic
    patterns that no model serves are left out.
    """
    return _Search(registry, router, k, derive_schema)


def find_pattern(
    registry: PatternRegistry,
    query: str | Mapping[str, Any],
    *,
    audience: Audience = "chat-turn",
    router: CapabilityRouter | None = None,
    include_only: Sequence[str] | None = None,
    k: int = 5,
) -> dict[str, Any]:
    """Search a registry in the way that an agent's `find_pattern` tool does.

    ```python
    find_pattern(runtime.registry, "make my photo move")["matches"][0]["patternId"]  # "image-to-video"
    ```

    `query` is either the text to search for or the tool's whole input.
    """
    try:
        input = validate(FindPatternInput, {"query": query} if isinstance(query, str) else dict(query))
    except ValueError as error:
        issues = issues_of(error)
        raise InputError(f"the search is invalid ({describe_issues(issues)}).", details={"issues": issues}) from None
    request = SearchRequest(input=input, audience=audience, include_only=include_only)
    return create_pattern_search(registry, router=router, k=k)(request)
