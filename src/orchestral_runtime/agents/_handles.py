"""The handles of one run or session, and results as a language model may see them."""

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
    """The one shape of every result that says no."""
    given = {**fields, "message": message, "hint": hint}
    return {"code": code} | {name: value for name, value in given.items() if value is not None}


def has_kind(asset: Mapping[str, Any]) -> bool:
    return asset.get("modality") in get_args(AssetKind)


class HandleTable:
    """One context of the asset store. Entering an asset again changes nothing, so all of this may be repeated."""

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
        """The asset's handle."""
        label = label if isinstance(label, str) else None
        asset = NewAsset(asset_id=asset_id, modality=modality, origin=origin, batch_id=batch, label=label)
        return str((await self._read(partial(self._store.assets.record, self.context_id, asset))).handle)

    async def resolve(
        self, input: Mapping[str, Any], needs: Sequence[AssetNeed], index: AssetIndex
    ) -> list[ResolvedAssetRef] | dict[str, Any]:
        """The assets for a call's slots, or else the `message` and the `error` that the model is told."""
        resolution = resolve_asset_references(input, needs, index)
        if resolution.error is not None:
            return {"message": str(resolution_failure(resolution.error)), "error": to_json(resolution.error)}
        return list(resolution.assets)

    async def show(
        self, output: Any, sources: Sequence[ResolvedAssetRef], batch: str, job_id: str | None, tool: str
    ) -> Any:
        """Give an output's assets their handles, in place, and return what the model sees. `job_id` names a meta."""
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
        """A failed call as a result. Work that it had paid for shows as a count, and as the handles there are."""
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
        """Errors quote the addresses that failed, signed ones included, so they keep no URL at all."""
        masked: dict[str, Any] = await self._mask(_map_text(result, partial(_URL.sub, "[url]")), hidden)
        return masked

    async def _names_below(self, job_id: str | None) -> set[str]:
        """A meta can copy the id or the URL of a step's asset into any text that it returns."""
        entries = await self._read(partial(self._store.entries, job_id)) if job_id else []
        records = read_records(entries).values()
        return {name for record in records if record.value for name in _names_in(load_json(record.value))}

    async def _mask(self, value: Any, hidden: Iterable[str]) -> Any:
        """Put its handle, or else a marker, in place of each id or URL that a text still holds."""
        stand_ins = dict.fromkeys(hidden, "[asset]") | {each.asset_id: each.handle for each in await self.records()}
        names = sorted((name for name in stand_ins if name and not MEDIA_ID.fullmatch(name)), key=len, reverse=True)
        finder = re.compile("|".join([*map(_occurrences_of, names), MEDIA_ID.pattern]))
        hide = partial(finder.sub, lambda found: stand_ins.get(found[0]) or "[asset]")
        return _map_text(sanitize_tool_output(value), hide)


def _occurrences_of(name: str) -> str:
    """An id such as `logo` or `7` may as well be a word of a sentence, so it counts only as a whole text."""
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
