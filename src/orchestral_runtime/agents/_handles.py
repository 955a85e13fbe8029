"""The handles of one run or session, and the conversion of results to what a language model may see."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from orchestral_core import (
    AssetIndex,
    AssetKind,
    AssetNeed,
    AssetRecord,
    JobError,
    NewAsset,
    ResolvedAssetRef,
    project_tool_output_for_model,
    resolve_asset_references,
    sanitize_tool_output,
    to_json,
)
from orchestral_core._internal import assets_within, index_from_records, load_json, resolution_failure
from orchestral_core.media import MEDIA_ID
from orchestral_core.record import RecordStore

from .._base.records import read_records

Read = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]

_URL = re.compile(r"\b(?:https?|s3|gs|file)://[^\s\"'<>]+", re.IGNORECASE)
_FOR_A_PERSON = ("CALL_OUTCOME_UNKNOWN", "BUDGET_EXCEEDED", "SPEND_LIMIT_EXCEEDED", "CANCELLED")
_LEAVE_IT = "Do not try it again. Tell the person, who decides whether the job goes on."
_CHANGE_IT = "Change the input: the same one will fail again."
_TRY_AGAIN = "Try once more, which does not pay for finished steps again. Then find another way, or report it."
_SHORTEST_ID = 4


def refusal(code: str, message: str, hint: str | None = None, **fields: Any) -> dict[str, Any]:
    """Build the result of a call that was refused or failed."""
    given = {**fields, "message": message, "hint": hint}
    return {"code": code} | {name: value for name, value in given.items() if value is not None}


def has_kind(asset: Mapping[str, Any]) -> bool:
    return asset.get("modality") in get_args(AssetKind)


class HandleTable:
    """The handles in one context of the asset store.

    Recording an asset twice changes nothing, so every method is safe to repeat after a crash.
    """

    def __init__(self, store: RecordStore, context_id: str, read: Read = lambda query: query()) -> None:
        self.context_id = context_id
        self._store = store
        self._read = read

    async def records(self) -> list[AssetRecord]:
        records: list[AssetRecord] = await self._read(partial(self._store.assets.list_context, self.context_id))
        return records

    async def index(self) -> AssetIndex:
        return index_from_records(await self.records())

    async def enter(self, asset_id: str, modality: Any, origin: str, batch: str | None, label: Any = None) -> str:
        """Record an asset, and return its handle."""
        label = label if isinstance(label, str) else None
        asset = NewAsset(asset_id=asset_id, modality=modality, origin=origin, batch_id=batch, label=label)
        return str((await self._read(partial(self._store.assets.record, self.context_id, asset))).handle)

    async def resolve(
        self, input: Mapping[str, Any], needs: Sequence[AssetNeed], index: AssetIndex
    ) -> list[ResolvedAssetRef] | dict[str, Any]:
        """Return the assets for a call's slots, or the `message` and `error` to show the model."""
        resolution = resolve_asset_references(input, needs, index)
        if resolution.error is not None:
            return {"message": str(resolution_failure(resolution.error)), "error": to_json(resolution.error)}
        return list(resolution.assets)

    async def show(
        self, output: Any, sources: Sequence[ResolvedAssetRef], batch: str, job_id: str | None, tool: str
    ) -> Any:
        """Assign handles to an output's assets, in place, and return what the model may see.

        If the output is a meta's, `job_id` is its job, whose steps' ids and URLs are hidden too.
        """
        hidden = _names_in(output) | await self._names_below(job_id)
        output = await self._with_handles(output, sources, batch, tool)
        for asset in list(assets_within(output)):
            asset.pop("url", None)
        return await self._mask(project_tool_output_for_model(output), hidden)

    async def _with_handles(self, output: Any, sources: Sequence[ResolvedAssetRef], batch: str, tool: str) -> Any:
        lineage = [{"handle": ref.handle, "role": ref.slot} for ref in sources if ref.handle]
        for asset in list(filter(has_kind, assets_within(output))):
            handle = await self.enter(asset["assetId"], asset["modality"], "generated", batch, asset.get("label"))
            asset |= {"handle": handle, "origin": "generated"} | ({"from": lineage} if lineage else {})
        return output

    async def show_failure(self, pattern_id: str, error: JobError, job_id: str | None) -> dict[str, Any]:
        """Return the result for a failed call, with the count and any handles of the assets it had paid for."""
        details = {key: value for key, value in (error.details or {}).items() if key != "rawOutput"}
        produced, status = error.produced_assets or [], details.get("httpStatus")
        is_bad_request = isinstance(status, int) and 400 <= status < 500 and status not in (408, 429)
        is_invalid = is_bad_request or details.get("kind") == "invalid_input"
        result = refusal(
            "SUBAGENT_TOOL_FAILED",
            error.message,
            _LEAVE_IT if error.code in _FOR_A_PERSON else _CHANGE_IT if is_invalid else _TRY_AGAIN,
            pattern_id=pattern_id,
            error_class="invalid-input" if is_invalid else "other",
            inner_code=error.code,
            produced_handles=[each.handle for each in await self.records() if each.asset_id in produced] or None,
            produced_count=len(produced) or None,
            details=project_tool_output_for_model(details) or None,
        )
        return await self.mask_error(result, {*produced, *_names_in(error.details), *await self._names_below(job_id)})

    async def mask_error(self, result: dict[str, Any], hidden: Collection[str] = ()) -> dict[str, Any]:
        """Remove every URL as well as the asset ids, because errors often quote signed addresses."""
        masked: dict[str, Any] = await self._mask(_map_text(result, partial(_URL.sub, "[url]")), hidden)
        return masked

    async def _names_below(self, job_id: str | None) -> set[str]:
        """Return the asset ids and URLs of a meta's steps, which it could have copied into any of its text."""
        entries = await self._read(partial(self._store.entries, job_id)) if job_id else []
        records = read_records(entries).values()
        return {name for record in records if record.value for name in _names_in(load_json(record.value))}

    async def _mask(self, value: Any, hidden: Iterable[str]) -> Any:
        """Replace each id or URL that remains in text with its handle, or else with a placeholder."""
        stand_ins = dict.fromkeys(hidden, "[asset]") | {each.asset_id: each.handle for each in await self.records()}
        names = sorted((name for name in stand_ins if name and not MEDIA_ID.fullmatch(name)), key=len, reverse=True)
        finder = re.compile("|".join([*map(_occurrences_of, names), MEDIA_ID.pattern]))
        hide = partial(finder.sub, lambda found: stand_ins.get(found[0]) or "[asset]")
        return _map_text(sanitize_tool_output(value), hide)


def _occurrences_of(name: str) -> str:
    """Return a regex for an id. One like `logo` or `7` could be a word, so it matches only a whole string."""
    is_word = name.isalpha() or len(name) < _SHORTEST_ID
    return rf"\A{re.escape(name)}\Z" if is_word else rf"(?<!\w){re.escape(name)}(?!\w)"


def _names_in(value: Any) -> set[str]:
    found = (asset.get(key) for asset in assets_within(value) for key in ("assetId", "url"))
    return {name for name in found if isinstance(name, str)}


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
