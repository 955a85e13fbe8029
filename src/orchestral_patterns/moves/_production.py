"""`Production`: the steps of a pipeline, with their cost and what was skipped."""

import bisect
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from orchestral_core import (
    Asset,
    AssetId,
    ExecutionContext,
    OrchestralError,
    OutputError,
    PatternFn,
    ProviderError,
    SlotAssets,
    WireModel,
    parallel,
    sum_costs,
    to_json,
)
from orchestral_core._internal import describe_issues, issues_of

from ..atomics import text_generation
from ._assets import LabelledAsset, first_asset, label_asset
from ._output import ProductionOutput
from ._prompts import format_usd, paragraphs, shorten
from ._replies import UnusableReply, parse_json_with_schema, to_json_schema_cached

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)


@dataclass(frozen=True)
class Order:
    """A named call that is not made yet, so that a gate can price exactly what is then rendered."""

    step_id: str
    step: PatternFn[Any, Any]
    input: Mapping[str, Any]


class _Stored(WireModel, from_attributes=True):
    asset_id: AssetId


class Production:
    """One run of a meta: it makes the calls, adds up their cost, and notes what had to be skipped.

    Every call is a named step, so a resubmit finds what was paid for, whatever the timing. An output that cannot be
    used is rejected within its step, so it is never reused, and its cost still counts. Start one with `begin`.
    """

    def __init__(self, ctx: ExecutionContext, started: float = 0) -> None:
        self.ctx = ctx
        self._started = started
        self._costs: list[float | None] = []
        self._latencies: dict[str, float] = {}
        self.skipped: list[str] = []
        """What the result lacks, and why. `deliver` reports it."""
        self.last_model: str | None = None
        """The model that served the step that ended last."""

    @classmethod
    async def begin(cls, ctx: ExecutionContext, *needs: PatternFn[Any, Any], asks: bool = False) -> Self:
        """Start, or fail before any payment if a needed model, or a handler for questions, is missing."""
        await ctx.require(*(step.pattern_id for step in needs), ask_user=asks)
        return cls(ctx, await ctx.compute("started", _now_ms))

    @property
    def cost(self) -> float | None:
        """USD for the steps so far, rejected replies included, or `None` if any cost is unknown."""
        # In a fixed order, since the rounding of a sum depends on it.
        return sum_costs(sorted(self._costs, key=lambda cost: cost or 0))

    def latency_ms(self, step_id: str) -> float:
        """The latency that a step reported."""
        return self._latencies.get(step_id, 0)

    async def run(
        self,
        order: Order,
        read: Callable[[Any], T],
        assets: SlotAssets | None = None,
        *,
        check: Callable[[Any], Awaitable[object]] | None = None,
    ) -> T:
        """Make the call, and return what `read` makes of its typed output.

        `read` must be pure. If it raises, the output is never reused, and its error is raised here. `check` may do I/O,
        such as opening the media. If it raises, the step fails with `OUTPUT_REJECTED`.
        """
        ctx, step = self.ctx, order.step

        async def accept(output: Any) -> None:
            read(output)
            if check is not None:
                await check(output)

        try:
            output = await step(ctx, order.input, step_id=order.step_id, identity="id", assets=assets, check=accept)
        except OrchestralError as error:
            # A replay does not run `check`, so the reason is worked out again from the recorded output.
            if error.code == "OUTPUT_REJECTED" and step.outputs is not None:
                try:
                    rejected = step.outputs.model_validate(error.details.get("rawOutput"))
                except ValidationError:
                    raise error from None
                read(self._note(order, rejected))
            elif isinstance(error, ProviderError) and error.cost is not None:
                self._costs.append(error.cost)
            raise
        return read(self._note(order, output))

    def _note(self, order: Order, output: Any) -> Any:
        self._costs.append(output.cost)
        self._latencies[order.step_id] = output.latency_ms
        self.last_model = getattr(output, "model", None)
        if isinstance(output, ProductionOutput):
            self.skipped += [f"{order.step_id}/{note}" for note in output.skipped]
        return output

    async def plan(
        self,
        step_id: str,
        shape: type[T],
        *,
        system: str,
        prompt: str,
        verify: Callable[[T], object] | None = None,
        tries: int = 3,
        step: PatternFn[Any, Any] = text_generation,
        options: Mapping[str, Any] | None = None,
        assets: SlotAssets | None = None,
    ) -> T:
        """Ask a model for JSON of this shape. An unusable reply is asked for again, with what was wrong with it.

        `verify` holds rules beyond the shape. Its `ValueError`, such as `UnusableReply`, leads to another try, and
        any other error is final. `options` are further fields of the step's input.
        """

        def read(reply: Any) -> T:
            try:
                planned = parse_json_with_schema(reply.text, shape, step_id)
                if verify is not None:
                    verify(planned)
            except OrchestralError:
                raise
            except ValueError as error:
                raise UnusableReply(f"{step_id}: {describe_issues(issues_of(error))}") from None
            return planned

        room = {"maxOutputTokens": 4096} if step is text_generation else {}
        as_json = {"responseFormat": "json", "jsonSchema": to_json_schema_cached(shape)}
        request = {"system": system, **as_json, **room, **(options or {})}
        order = Order(step_id, step, {**request, "prompt": prompt})
        for attempt in range(2, tries + 1):
            try:
                return await self.run(order, read, assets)
            except OutputError as error:
                # A shipped adapter finds a reply off its schema before `read` sees it.
                if not (isinstance(error, UnusableReply) or error.code == UnusableReply.code):
                    raise
                complaint = f"Your last reply could not be used. {shorten(error.message, 600)}"
                again = paragraphs(prompt, complaint, "Answer again in full, with the JSON alone.")
                order = Order(f"{step_id}-try-{attempt}", step, {**request, "prompt": again})
        return await self.run(order, read, assets)

    async def gate(self, title: str, lines: Iterable[str], orders: Sequence[Order], *, id: str = "gate") -> bool:
        """Ask whether to place these orders. The body is `lines`, and the price as far as the policy knows it."""

        async def quote() -> list[float | None]:
            return [await self.ctx.price(order.step.pattern_id, order.input) for order in orders]

        prices = await self.ctx.compute(f"{id}-price", quote)
        return await self.ctx.ask_user.confirm(title, paragraphs("\n".join(lines), _price_line(prices)) or None, id=id)

    async def render(self, order: Order, assets: SlotAssets | None = None, *, label: str = "") -> LabelledAsset:
        """Place an order for media, and return its first asset under `label`, by default the step's id."""
        asset = await self.run(order, lambda output: first_asset(output, order.step_id), assets)
        return label_asset(asset, asset.modality, label or order.step_id)

    async def optional(self, order: Order, place: Callable[[Order], Awaitable[T]]) -> T | None:
        """Place an order that the result can do without. If it is refused, note that in `skipped` and give `None`."""
        try:
            return await place(order)
        except ProviderError as error:
            if error.kind != "refused":
                raise
            await self.skip(order, error)
            return None

    async def each(self, orders: Sequence[Order], place: Callable[[Order], Awaitable[T]]) -> dict[int, T]:
        """Place orders together, keyed by position. One that is refused is noted in `skipped`, unless all are."""
        refusals = itertools.count(1)

        async def attempt(order: Order) -> T | None:
            try:
                return await place(order)
            except ProviderError as error:
                if error.kind != "refused" or next(refusals) == len(orders):
                    raise
                await self.skip(order, error)
                return None

        return {index: made for index, made in enumerate(await parallel(map(attempt, orders))) if made is not None}

    async def drafts(self, orders: Sequence[Order]) -> dict[int, LabelledAsset]:
        """`render` for `each` order."""
        return await self.each(orders, self.render)

    async def skip(self, order: Order, error: OrchestralError) -> None:
        """Continue without an order that failed, and note it in `skipped`. Await it in the task that caught `error`."""
        bisect.insort(self.skipped, f"{order.step_id}: {error.message}")
        # A further call marks the failure as handled, so that a resume does not order it again.
        await self.ctx.compute(f"{order.step_id}-skipped", _now_ms)

    async def edit(self, id: str, operation: Callable[..., Awaitable[Any]], /, *args: Any, **options: Any) -> str:
        """Run a host's media operation once, and return the id of the asset that it made."""

        async def operate() -> str:
            return _Stored.model_validate(await operation(*args, **options)).asset_id

        return await self.ctx.compute(id, operate, returns=str)

    async def deliver(self, schema: type[ModelT], **fields: Any) -> ModelT:
        """The meta's output, with its cost, what was skipped and, unless `latency_ms` is given, its wall time."""
        if "latency_ms" not in fields:
            fields["latency_ms"] = max(0, await self.ctx.compute("finished", _now_ms) - self._started)
        skipped = [shorten(note, 512) for note in sorted(self.skipped)]
        return schema.model_validate(to_json({"cost": self.cost, "skipped": skipped, **fields}))


def final_video(asset_id: str) -> LabelledAsset:
    """The clip that a host operation made, labelled as the result."""
    return label_asset(Asset(asset_id=asset_id, modality="video"), "video", "final-video")


async def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _price_line(prices: Sequence[float | None]) -> str:
    known = [price for price in prices if price is not None]
    if not known:
        return ""
    amount = format_usd(sum(known))
    if len(known) == len(prices):
        return f"Price: {amount}"
    return f"Price: at least {amount} (unknown for {len(prices) - len(known)} of {len(prices)} calls)"
