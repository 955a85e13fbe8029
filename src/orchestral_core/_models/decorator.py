"""The `@model` decorator, which turns a function into a model adapter."""

import asyncio
import inspect
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

from .._assets.search import listed_assets
from .._assets.sniff import SNIFF_BYTES
from .._assets.truncation import is_truncated
from .._base.callbacks import call_off_loop, is_async, resolved, uninterrupted
from .._base.errors import InputError, OutputError, ProviderError, StoreError
from ..media import MediaSource, MediaStore, StoredAsset
from .capability import MODALITIES, DispatchResult, Modality, ModelCapability
from .context import CallListener, DispatchContext

_STORE_WAITS = (0.1, 0.4)
_JSON_OR_HTML = re.compile(rb'[\s\[]*+(\{\s*+"|<!doctype html|<html)', re.IGNORECASE)


def model(
    id: str, *capabilities: str, **options: Any
) -> Callable[[Callable[[Any, DispatchContext], Any]], ModelCapability]:
    """Turn a function into a model that a runtime can call.

    The function takes `(input, ctx)` and may be sync or async. It returns text, bytes, a file path, a stored asset, a
    list of those, or a complete `DispatchResult`. The decorator stores any media, and fills in the output's cost,
    latency and model.

    ```python
    @model("acme:draw-1", "text-to-image")
    async def draw(input, ctx: DispatchContext) -> bytes:
        # Call your provider here.
        return b'<svg xmlns="http://www.w3.org/2000/svg"/>'
    ```

    Args:
        id: The model's full id, as `provider:model_id`.
        *capabilities: The ids of the atomic patterns that the model serves. At least one is required.
        **options: Other fields of `ModelCapability`, such as `tags`, `secrets` or `billed`.

    Returns:
        A decorator that replaces the function with a `ModelCapability`.
    """
    provider, _, model_id = id.partition(":") if isinstance(id, str) else ("", "", "")
    if not (provider and model_id and capabilities and all(isinstance(each, str) for each in capabilities)):
        raise InputError('@model needs a full id and a capability, as in @model("acme:draw-1", "text-to-image").')
    known = [MODALITIES[capability] for capability in capabilities if capability in MODALITIES]
    options.setdefault("inputs", list(dict.fromkeys(each.source for each in known)))
    options.setdefault("outputs", list(dict.fromkeys(each.output for each in known)))

    def decorate(function: Callable[[Any, DispatchContext], Any]) -> ModelCapability:
        _check_signature(id, function)

        async def call(input: Any, ctx: DispatchContext) -> DispatchResult:
            began = time.monotonic()
            modalities = MODALITIES.get(ctx.pattern_id or capabilities[0])
            try:
                reply = await resolved(await call_off_loop(function, input, ctx, is_limited=False))
                if isinstance(reply, DispatchResult | dict):
                    await uninterrupted(_check_listed(id, reply if isinstance(reply, dict) else reply.output, ctx))
                if isinstance(reply, DispatchResult):
                    return reply
                content = await _content(id, reply, modalities.output if modalities else None, ctx)
            except (OutputError, ProviderError) as error:
                if ctx.cost is not None and getattr(error, "cost", None) is None:
                    vars(error)["cost"] = ctx.cost
                raise
            envelope = {
                "cost": ctx.cost if options.get("billed", True) else 0,
                "latencyMs": round((time.monotonic() - began) * 1000),
                "model": id,
                "provider": provider,
            }
            return DispatchResult(envelope | content)

        fields = {"blocking": not is_async(function), **options}
        return ModelCapability(provider=provider, model_id=model_id, capabilities=capabilities, call=call, **fields)

    return decorate


def _check_signature(id: str, function: Callable[..., Any]) -> None:
    """Reject a function that cannot be called. At call time, its `TypeError` would count as an uncertain payment."""
    try:
        with suppress(ValueError):  # some built-in callables have no signature
            inspect.signature(function, follow_wrapped=False).bind("input", "ctx")
    except TypeError:
        raise InputError(f"the function of {id} must take two arguments, as in `def call(input, ctx)`.") from None


async def _content(id: str, reply: Any, wanted: Modality | None, ctx: DispatchContext) -> dict[str, Any]:
    if isinstance(reply, dict):
        return reply if wanted is None or ctx.pattern_id == "chat" else {"modality": wanted, **reply}
    kept = {"rawOutput": reply}  # the reply was paid for, so keep it in the error
    items = [_plain(item) for item in (reply if isinstance(reply, list | tuple) else [reply]) if item is not None]
    if items and wanted in (None, "text") and all(isinstance(item, str) for item in items):
        return {"modality": "text", "text": "".join(items)}
    if wanted == "text":
        raise OutputError(f"{id} returned {type(reply).__name__}. Return the text as a string.", details=kept)
    if any(isinstance(item, str) and item.startswith(("http://", "https://")) for item in items):
        raise OutputError(
            f"{id} returned a URL, which the runtime never fetches. Download it, and return the bytes.", details=kept
        )
    if not items or not all(isinstance(item, bytes | str | os.PathLike | StoredAsset) and item for item in items):
        raise OutputError(
            f"{id} returned no media. Return bytes or a path, or raise a ProviderError that explains why.", details=kept
        )
    stored = await uninterrupted(_keep_all(id, items, ctx))
    if wanted is not None:
        for asset in stored:
            await _check_not_a_reply(id, asset, wanted, ctx)
    assets = [{"assetId": asset.asset_id, "modality": wanted or asset.modality} for asset in stored]
    return {"modality": assets[0]["modality"], "assets": assets}


def _plain(item: Any) -> Any:
    if isinstance(item, BytesIO):
        return item.getvalue()
    return bytes(item) if isinstance(item, bytearray | memoryview) else item


async def _keep_all(id: str, items: Sequence[MediaSource | StoredAsset], ctx: DispatchContext) -> list[StoredAsset]:
    try:
        stored = [it if isinstance(it, StoredAsset) else await keep_paid(ctx.media, it, ctx.listener) for it in items]
    except InputError as error:
        message = f"the result of {id} cannot be stored. {str(error)[:400]} If it is base64, decode it."
        raise OutputError(message, details={"rawOutput": [it for it in items if isinstance(it, str)]}) from error
    for item, asset in zip(items, stored, strict=True):
        await _check_whole(id, asset, ctx, item if isinstance(item, bytes) else None)
    return stored


async def _check_not_a_reply(id: str, asset: StoredAsset, wanted: Modality, ctx: DispatchContext) -> None:
    """Reject a provider's JSON or error page in place of media. Any other unknown format is kept."""
    if asset.modality != "other":
        return
    with suppress(InputError, StoreError):  # the asset may be stored elsewhere; never fail a paid result for that
        if _JSON_OR_HTML.match(b"".join([chunk async for chunk in ctx.media.stream(asset.asset_id, 0, SNIFF_BYTES)])):
            raise OutputError(
                f"{id} returned JSON or HTML instead of {wanted} data. Check the reply's status, and return the bytes"
                f" of the file that it contains or links to. The reply is stored as {asset.asset_id}.",
                details={"assetId": asset.asset_id},
            )


async def _check_listed(id: str, output: Any, ctx: DispatchContext) -> None:
    for listed in listed_assets(output):
        with suppress(InputError, StoreError):  # the asset may be stored elsewhere; never fail a paid result for that
            await _check_whole(id, await ctx.media.stat(listed["assetId"]), ctx)


async def _check_whole(id: str, asset: StoredAsset, ctx: DispatchContext, data: bytes | None = None) -> None:
    if await is_truncated(ctx.media, asset, data):
        message = f"the {asset.mime} that {id} returned is truncated. Resume the job to pay for a new one."
        raise OutputError(message, code="PROVIDER_RESULT_CUT", details={"assetId": asset.asset_id})


async def keep_paid(media: MediaStore, source: MediaSource, listener: CallListener | None = None) -> StoredAsset:
    """Store a paid result that exists nowhere else. If the store fails, retry for as long as the listener allows."""
    waits = iter(_STORE_WAITS)
    while True:
        try:
            return await media.put(source)
        except StoreError as error:
            if (wait := next(waits, None)) is None and not (listener and listener.waits_out(error)):
                raise
        await asyncio.sleep(wait or _STORE_WAITS[-1])
