"""Fake models, their scripts, and the lists of their calls."""

import asyncio
import enum
import hashlib
import inspect
import itertools
import json
import os
import secrets
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, overload

from orchestral_core import (
    DispatchContext,
    DispatchResult,
    InputError,
    ModelCapability,
    ResolvedAssetRef,
    StoredAsset,
    to_json,
)
from orchestral_core._internal import MODALITIES

from ._replies import REPLIES, FakeRequest
from ._scene import ContentSeed


class _Hang(enum.Enum):
    HANG = enum.auto()


HANG: Final = _Hang.HANG
"""A script entry for a call that does not return until it is cancelled."""

_order = itertools.count()


@dataclass
class FakeCall:
    """One call to a fake. `input` and `output` are camelCase JSON."""

    model: str
    capability: str
    input: dict[str, Any]
    assets: list[ResolvedAssetRef]
    status: Literal["running", "done", "failed", "cancelled"] = "running"
    output: Any = None
    _place: int = field(default_factory=_order.__next__, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class FakeModel(ModelCapability):
    """A `ModelCapability` that lists its `calls`. Append to its `script` to set the replies to later calls."""

    fake: bool = True
    calls: list[FakeCall] = field(repr=False)
    script: deque[Any] = field(repr=False)

    async def wait_for_calls(self, count: int = 1) -> None:
        """Wait until `count` calls have started."""
        while len(self.calls) < count:
            await asyncio.sleep(0.002)


class FakeModels(Sequence[FakeModel]):
    """A sequence of fakes that can also be indexed by capability, as in `models["text-to-image"]`."""

    def __init__(self, models: Iterable[FakeModel]) -> None:
        self._models = list(models)

    @overload
    def __getitem__(self, key: int | str) -> FakeModel: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[FakeModel]: ...
    def __getitem__(self, key: int | str | slice) -> FakeModel | Sequence[FakeModel]:
        if isinstance(key, str):
            return {capability: model for model in self._models for capability in model.capabilities}[key]
        return self._models[key]

    def __len__(self) -> int:
        return len(self._models)

    @property
    def calls(self) -> list[FakeCall]:
        """The calls to all the fakes, in the order in which they started."""
        return sorted((call for model in self for call in model.calls), key=lambda call: call._place)

    def without(self, *capabilities: str) -> "FakeModels":
        """Return the same fakes, except those for the given capabilities."""
        left_out = [self[capability] for capability in capabilities]
        return FakeModels(model for model in self if model not in left_out)


def fake_model(
    capability: str,
    *,
    id: str | None = None,
    script: Iterable[Any] = (),
    reply: Any = None,
    cost: float | None = None,
    vary: bool | Literal["always"] = True,
    list_length: int = 2,
    **options: Any,
) -> FakeModel:
    """Create a fake model for one capability.

    An entry of a script can be text, a value to return as JSON text, bytes or a path for media, a list of media, a
    complete `DispatchResult`, an exception to raise, `HANG`, or `None` for the fake's own answer. It can also be a sync
    or async function of `(input, ctx)` that returns any of these.

    Args:
        capability: One of the ten built-in capabilities.
        id: The model's id. Defaults to `fake:<capability>`.
        script: One entry for each call, in order.
        reply: The entry for every call after the script has run out.
        cost: The cost in USD that each call reports.
        vary: Whether equal calls without a `seed` get different results. The sequence is the same in every run, unless
            you pass `"always"`.
        list_length: The number of items in each JSON list, where its schema allows that.
        **options: Other fields of `ModelCapability`.
    """
    if capability not in REPLIES:
        raise InputError(f"there is no fake for {capability!r}. Use one of {', '.join(REPLIES)}.")
    if isinstance(script, str | bytes | Mapping):
        raise InputError("script must be a list with one entry for each call. To repeat one answer, pass reply.")
    _, output, inputs = MODALITIES[capability]
    name = id or capability
    provider, model_id = name.split(":", 1) if ":" in name else ("fake", name)
    name = f"{provider}:{model_id}"
    calls: list[FakeCall] = []
    entries, takes = deque(script), Counter[str]()

    async def own_answer(call: FakeCall, ctx: DispatchContext) -> dict[str, Any]:
        fields = {**(ctx.provider_options or {}), **(call.input.get("providerOptions") or {}), **call.input}
        asked = json.dumps([name, capability, fields, [(a.slot, a.asset_id) for a in call.assets]], sort_keys=True)
        digest = hashlib.sha256(asked.encode()).hexdigest()[:16]
        take = secrets.randbelow(10**9) if vary == "always" else takes[digest]
        seed = ContentSeed(digest, take if vary and fields.get("seed") is None else 0)
        takes[digest] += 1
        return REPLIES[capability](FakeRequest(fields, await _source(ctx, capability), seed, list_length))

    async def answer(call: FakeCall, input: Any, ctx: DispatchContext) -> DispatchResult:
        entry = await _play(entries.popleft() if entries else reply, input, ctx)
        if isinstance(entry, DispatchResult):
            return entry
        if entry is None:
            content = await own_answer(call, ctx)
        elif output == "text":
            content = {"text": entry if isinstance(entry, str) else json.dumps(to_json(entry), ensure_ascii=False)}
        else:
            content = {"assets": entry if isinstance(entry, list | tuple) else [entry]}
        if "assets" in content:
            ids = [await _store(ctx, media) for media in content["assets"]]
            content["assets"] = [{"assetId": asset_id, "modality": output} for asset_id in ids]
        envelope = {"cost": cost, "latencyMs": 0, "model": name, "provider": provider}
        return DispatchResult({"modality": output, **content, **envelope})

    async def recorded(input: Any, ctx: DispatchContext) -> DispatchResult:
        calls.append(call := FakeCall(name, capability, to_json(input), list(ctx.assets)))
        try:
            result = await answer(call, input, ctx)
        except BaseException as error:
            call.status = "cancelled" if isinstance(error, asyncio.CancelledError) else "failed"
            raise
        call.status, call.output = "done", result.output
        return result

    fields: dict[str, Any] = {"inputs": inputs, "outputs": [output], "capabilities": [capability], **options}
    return FakeModel(provider=provider, model_id=model_id, call=recorded, calls=calls, script=entries, **fields)


def fake_models(
    cost: float | Mapping[str, float] | None = None,
    *,
    scripts: Mapping[str, Iterable[Any]] | None = None,
    **options: Any,
) -> FakeModels:
    """Create a fake model for each of the ten capabilities.

    Args:
        cost: The cost in USD of each call, or a mapping from capabilities to costs.
        scripts: A mapping from capabilities to scripts, as described for `fake_model`.
        **options: Passed to each `fake_model`.
    """
    costs = cost if isinstance(cost, Mapping) else dict.fromkeys(REPLIES, cost)
    scripts = scripts or {}
    names = dict.fromkeys([*REPLIES, *costs, *scripts])  # so that a misspelt one is refused
    return FakeModels(fake_model(name, cost=costs.get(name), script=scripts.get(name, ()), **options) for name in names)


async def _play(entry: Any, input: Any, ctx: DispatchContext) -> Any:
    if inspect.isclass(entry) and issubclass(entry, BaseException):
        raise entry()
    if callable(entry):
        entry = entry(input, ctx)
        entry = await entry if inspect.isawaitable(entry) else entry
    if isinstance(entry, BaseException):
        raise entry
    if entry is HANG:
        if ctx.listener is not None:
            ctx.listener.may_be_dropped()  # or closing the runtime would wait for it
        await asyncio.Event().wait()
    return entry


async def _source(ctx: DispatchContext, capability: str) -> bytes:
    for ref in ctx.assets_in("startFrame" if capability == "image-to-video" else "source")[:1]:
        try:
            return await ctx.media.read(ref.asset_id)
        except InputError:  # a test may name assets that have no bytes
            break
    return b""


async def _store(ctx: DispatchContext, media: Any) -> str:
    if isinstance(media, StoredAsset):
        return media.asset_id
    if not isinstance(media, bytes | str | os.PathLike):
        raise InputError(
            f"a fake's script has {type(media).__name__} for media. Use bytes, a path or a DispatchResult."
        )
    return (await ctx.media.put(media)).asset_id
