"""The catalog's tools for one caller, and how a call to one becomes a job. Agents and the toolbox share this."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestral_core import (
    AssetIndex,
    Audience,
    DispatchPatternInput,
    DispatchRefusal,
    FindPatternInput,
    JobSpec,
    Pattern,
    ResolveContext,
    build_always_load_descriptors,
    build_catalog_descriptors,
    resolve_dispatch_target,
    to_asset_uri,
    to_json,
    validate,
)
from orchestral_core._internal import (
    DISPATCH_PATTERN_TOOL_NAME,
    FIND_PATTERN_TOOL_NAME,
    PORTABLE_TOOL_NAME,
    describe_issues,
    dump_json,
    is_exposed,
    issues_of,
    resolved,
)
from orchestral_core.media import MEDIA_ID

from .._base.agent_protocols import PatternSearch, SearchRequest
from .._base.config import Config
from .._base.keys import canonical, digest
from ._guards import Declared, Rejection, ToolScope, reach_of
from ._handles import HandleTable, refusal
from ._search import QUERY_SYNTAX_HINT, create_pattern_search

_MOST_LISTED = 60
_MINTED_HANDLE = re.compile(r"\b(?:image|audio|video|document|data|archive|other)_\d+\b")
_REPEATS = "An identical call gives the earlier result, so change the input for another take."


@dataclass(frozen=True)
class Answer:
    """The result of a call that needs no job, such as a search or a refusal."""

    result: Any
    rejection: Rejection | None = None


@dataclass(frozen=True)
class Dispatch:
    """A valid, allowed call to a pattern, whose handles have yet to be resolved."""

    pattern: Pattern
    parsed: Any
    input: dict[str, Any]
    reach: Sequence[Declared]


def invalid_input(tool: str, error: ValueError, code: str = "INVALID_INPUT") -> dict[str, Any]:
    issues = issues_of(error)
    message, hint = f"The arguments are invalid ({describe_issues(issues)}).", "Correct them, and call again."
    return refusal(code, message, hint, error=code, tool=tool, issues=issues)


def _without_batches(value: Any) -> Any:
    """Remove batch ids, which contain the job's id and would stop a resubmit from reusing later turns."""
    if isinstance(value, dict):
        return {key: _without_batches(item) for key, item in value.items() if key != "batchId"}
    return [_without_batches(item) for item in value] if isinstance(value, list) else value


def spelled_id(tool: str, input: Any) -> dict[str, Any] | None:
    """Return a refusal if the arguments contain a media id. Models never see ids, so it could be anyone's file."""
    if not MEDIA_ID.search(repr(input).lower()):
        return None
    message, hint = "The arguments hold an asset id.", "Name media only by handles, such as image_1."
    return refusal("ASSET_RESOLUTION_FAILED", message, hint, tool=tool, error={"code": "HANDLE_NOT_FOUND"})


def names_unknown_handle(input: Any, index: AssetIndex) -> bool:
    return any(index.resolve(handle) is None for handle in _MINTED_HANDLE.findall(dump_json(input)))


class Catalog:
    """The patterns that an agent or a toolbox may use, offered as tools or found by search."""

    def __init__(self, config: Config, scope: ToolScope, audience: Audience, *, any_name: bool = False) -> None:
        """Unless `any_name` is set, a pattern whose id is not a valid tool name is available only by dispatch."""
        self._config = config
        self._scope = scope
        self._audience = audience
        registry, search = config.registry, config.pattern_search
        self._search: PatternSearch | None = (
            create_pattern_search(registry, router=config.router) if search is True else search or None
        )
        listed = (
            registry if scope.allowlist is None else filter(None, map(registry.get, dict.fromkeys(scope.allowlist)))
        )
        offered = [
            pattern
            for pattern in listed
            if is_exposed(pattern, audience) and pattern.tool and not scope.blocks(pattern.id)
        ]
        named = [pattern for pattern in offered if any_name or PORTABLE_TOOL_NAME.fullmatch(pattern.id)]
        surface: Any = audience.replace("-", "_")
        direct = build_always_load_descriptors(named, surface=surface)
        self._direct = [tool.name for tool in direct]
        self.descriptors = direct + build_catalog_descriptors(
            include_find_pattern=self._search is not None,
            query_syntax_hint=config.catalog_options.get("query_syntax_hint", QUERY_SYNTAX_HINT),
            slot_default_note=config.catalog_options.get("slot_default_note"),
        )
        others = [pattern.id for pattern in offered if pattern.id not in self._direct]
        listing = f" The patterns include {', '.join(others)}." if 0 < len(others) <= _MOST_LISTED else ""
        self.descriptors[-1].description += f" {_REPEATS}{listing}"

    async def read(self, name: str, input: Any, caller: JobSpec) -> Answer | Dispatch:
        """Validate a call, and answer it if it needs no job. For a search, `resolve_ctx_provider` receives `caller`."""
        if name in self._direct:
            name, input = DISPATCH_PATTERN_TOOL_NAME, {"pattern_id": name, "input": input}
        search = self._search if name == FIND_PATTERN_TOOL_NAME else None
        if search is None and name != DISPATCH_PATTERN_TOOL_NAME:
            return Answer(unknown_tool(name))
        try:
            call = validate(FindPatternInput if search else DispatchPatternInput, input)
        except ValueError as error:
            return Answer(invalid_input(name, error))
        if search is not None:
            provider = self._config.resolve_ctx_provider
            wishes = ResolveContext.model_validate((provider and await resolved(provider(caller))) or {})
            return Answer(to_json(await resolved(search(self._search_request(call, wishes)))))
        registry, scope = self._config.registry, self._scope
        target = resolve_dispatch_target(registry, call, self._audience)
        if isinstance(target, DispatchRefusal):
            return Answer(to_json(target))
        reach = reach_of(registry, target.pattern, target.parsed_input)
        if (no := scope.judge(target.pattern.id, reach)) is None:
            return Dispatch(target.pattern, target.parsed_input, target.input, reach)
        fields = {"pattern_id": no.pattern_id, "caller_pattern_id": scope.chain[-1] if scope.chain else None}
        return Answer(refusal(no.code, no.message, no.hint, **fields, via=no.via, **no.facts), no)

    def _search_request(self, input: FindPatternInput, resolve_ctx: ResolveContext) -> SearchRequest:
        scope = self._scope
        blocked = [pattern.id for pattern in self._config.registry if scope.blocks(pattern.id)]
        # An agent's own tools are not found again. Another caller may want their schemas from the search.
        direct = self._direct if scope.chain else []
        return SearchRequest(
            input=input,
            audience=self._audience,
            include_only=None if scope.allowlist is None else [id for id in scope.allowlist if id not in direct],
            exclude_ids=[*scope.chain, *blocked],
            direct_tool_ids=direct,
            resolve_ctx=resolve_ctx,
        )

    def looks_ahead(self, call: Dispatch, index: AssetIndex) -> bool:
        """Return whether a call may refer to an asset that an earlier call has yet to make."""
        given = call.input.get("references")
        named = given if isinstance(given, Mapping) else {}
        takes_latest = any(need.required and need.slot not in named for need in call.pattern.asset_needs)
        return takes_latest or names_unknown_handle(call.input, index)

    async def spec_for(
        self, call: Dispatch, handles: HandleTable, index: AssetIndex, session_id: str | None
    ) -> JobSpec | Answer:
        pattern = call.pattern
        assets = await handles.resolve(call.input, pattern.asset_needs, index) if pattern.asset_needs else []
        if isinstance(assets, dict):
            hint, error = "Use only handles that a message or a result has shown.", _without_batches(assets["error"])
            return Answer(
                refusal("ASSET_RESOLUTION_FAILED", assets["message"], hint, pattern_id=pattern.id, error=error)
            )
        return JobSpec(
            pattern_id=pattern.id,
            input=call.input,
            assets=assets or None,
            session_id=session_id,
            asset_context_id=handles.context_id,
            step_key=None if pattern.kind == "atomic" else self._meaning(call, index),
        )

    def _meaning(self, call: Dispatch, index: AssetIndex) -> str | None:
        """Hash the assets behind the handles that a meta may resolve, since `image_1` differs between runs."""
        text, entries = dump_json(call.input), index.all()
        meant = [each for each in entries if dump_json(each.handle)[1:-1] in text or to_asset_uri(each.handle) in text]
        inner = filter(None, (self._config.registry.get(each.id) for each in call.reach[1:]))
        kinds = {need.modality for pattern in inner for need in pattern.asset_needs if need.required}
        if call.pattern.origin == "plan" and all(not each.id.startswith("meta_") for each in call.reach[1:]):
            kinds = set()  # a plan's own steps never take the latest asset
        elif any(each.is_open for each in call.reach):
            kinds = {each.modality for each in entries}
        meant += [each for kind in sorted(kinds) for each in index.query(kind, "latestBatchOfModality")]
        return digest(canonical([[each.handle, each.asset_id] for each in meant])) if meant else None


def unknown_tool(name: str) -> dict[str, Any]:
    return refusal("UNKNOWN_TOOL", f"There is no tool {name[:200]!r}.", "Call one that you were given.", tool=name)
