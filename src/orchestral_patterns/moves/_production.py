"""`Production`, which runs a pipeline's steps and tracks their cost and anything that was skipped."""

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
    """A step that has not run yet: its name, its step function and its input.

    Because it is data, `Production.gate` can price exactly the calls that are made afterwards.
    """

    step_id: str
    step: PatternFn[Any, Any]
    input: Mapping[str, Any]


class _Stored(WireModel, from_attributes=True):
    asset_id: AssetId


class Production:
    """Runs the steps of one job, adds up their cost, and records anything that had to be skipped.

    Create one with `begin` at the top of `compose`:

    ```python
    async def poster(ctx: ExecutionContext, prompt: str) -> LabelledAsset | None:
        work = await Production.begin(ctx, text_to_image, asks=True)
        order = Order("poster", text_to_image, {"prompt": prompt})
        if not await work.gate("Draw the poster?", [prompt], [order]):
            return None
        return await work.render(order)
    ```

    Every call is a named step, so a resubmit finds the results that were paid for, whatever order they finished in. An
    unusable output is rejected inside its step. It is never reused, but its cost still counts.
    """

    def __init__(self, ctx: ExecutionContext, started: float = 0) -> None:
        self.ctx = ctx
        self._started = started
        self._costs: list[float | None] = []
        self._latencies: dict[str, float] = {}
        self.skipped: list[str] = []
        """Notes on what is missing from the result, and why. `deliver` includes them in the output."""
        self.last_model: str | None = None
        """The model that served the most recently finished step."""

    @classmethod
    async def begin(cls, ctx: ExecutionContext, *needs: PatternFn[Any, Any], asks: bool = False) -> Self:
        """Start a production, failing before anything is paid for if it could not finish.

        Args:
            ctx: The meta's context.
            *needs: The step functions that will be used. Each must be registered and have a model.
            asks: Whether the meta asks questions, so that the runtime must be able to ask them.
        """
        await ctx.require(*(step.pattern_id for step in needs), ask_user=asks)
        return cls(ctx, await ctx.compute("started", _now_ms))

    @property
    def cost(self) -> float | None:
        """The cost so far in USD, including rejected replies, or `None` if any cost is unknown."""
        # Sort first, because floating-point rounding depends on the order of the terms.
        return sum_costs(sorted(self._costs, key=lambda cost: cost or 0))

    def latency_ms(self, step_id: str) -> float:
        """Return the latency that a step reported, or 0 if it has not finished."""
        return self._latencies.get(step_id, 0)

    async def run(
        self,
        order: Order,
        read: Callable[[Any], T],
        assets: SlotAssets | None = None,
        *,
        check: Callable[[Any], Awaitable[object]] | None = None,
    ) -> T:
        """Run an order as a step, and return `read(output)`.

        Args:
            order: The step to run.
            read: A pure function of the typed output. If it raises, the output is never reused, and its exception is
                raised from this method.
            assets: Media for the pattern's slots.
            check: An async check that may do I/O, such as opening the media. If it raises, the step fails with
                `OUTPUT_REJECTED`.
        """
        ctx, step = self.ctx, order.step

        async def accept(output: Any) -> None:
            read(output)
            if check is not None:
                await check(output)

        try:
            output = await step(ctx, order.input, step_id=order.step_id, identity="id", assets=assets, check=accept)
        except OrchestralError as error:
            # A replay does not run `check`, so recompute the reason from the recorded output.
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
        """Ask a language model for JSON that matches `shape`, and return the parsed value.

        If a reply is unusable, the model is asked again with a description of the problem. Each attempt is billed.

        Args:
            step_id: The name of the step.
            shape: The type of the reply, such as a pydantic model.
            system: The system prompt.
            prompt: The request.
            verify: Checks rules that the type cannot express. Raise `ValueError` or `UnusableReply` to ask again. Any
                other exception propagates.
            tries: The maximum number of attempts.
            step: The step function to call. Use `image_to_text` to include images.
            options: Other fields of the step's input.
            assets: Media for the pattern's slots.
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
                # A built-in adapter rejects a reply that breaks the schema before `read` sees it.
                if not (isinstance(error, UnusableReply) or error.code == UnusableReply.code):
                    raise
                complaint = f"Your last reply could not be used. {shorten(error.message, 600)}"
                again = paragraphs(prompt, complaint, "Answer again in full, with the JSON alone.")
                order = Order(f"{step_id}-try-{attempt}", step, {**request, "prompt": again})
        return await self.run(order, read, assets)

    async def gate(self, title: str, lines: Iterable[str], orders: Sequence[Order], *, id: str = "gate") -> bool:
        """Ask a person whether to run these orders, and return the answer.

        The question shows `lines`, followed by the total price as far as the policy knows it.
        """

        async def quote() -> list[float | None]:
            return [await self.ctx.price(order.step.pattern_id, order.input) for order in orders]

        prices = await self.ctx.compute(f"{id}-price", quote)
        return await self.ctx.ask_user.confirm(title, paragraphs("\n".join(lines), _price_line(prices)) or None, id=id)

    async def render(self, order: Order, assets: SlotAssets | None = None, *, label: str = "") -> LabelledAsset:
        """Run an order that produces media, and return its first asset. `label` defaults to the step's id."""
        asset = await self.run(order, lambda output: first_asset(output, order.step_id), assets)
        return label_asset(asset, asset.modality, label or order.step_id)

    async def optional(self, order: Order, place: Callable[[Order], Awaitable[T]]) -> T | None:
        """Return `await place(order)` for a step that the result can do without.

        If the provider refuses the content, add a note to `skipped` and return `None`.
        """
        try:
            return await place(order)
        except ProviderError as error:
            if error.kind != "refused":
                raise
            await self.skip(order, error)
            return None

    async def each(self, orders: Sequence[Order], place: Callable[[Order], Awaitable[T]]) -> dict[int, T]:
        """Run `place(order)` for all orders concurrently, and return the results keyed by position.

        An order whose content is refused is left out and noted in `skipped`. If all are refused, the error is raised.
        """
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
        """Render several orders concurrently, skipping any that are refused. See `each` and `render`."""
        return await self.each(orders, self.render)

    async def skip(self, order: Order, error: OrchestralError) -> None:
        """Continue without an order that failed, and note it in `skipped`. Await it in the task that caught `error`."""
        bisect.insort(self.skipped, f"{order.step_id}: {error.message}")
        # A later call in the same task marks the failure as handled, so that a resume does not retry the step.
        await self.ctx.compute(f"{order.step_id}-skipped", _now_ms)

    async def edit(self, id: str, operation: Callable[..., Awaitable[Any]], /, *args: Any, **options: Any) -> str:
        """Run a media operation as a recorded compute named `id`, and return the id of the asset that it created."""

        async def operate() -> str:
            return _Stored.model_validate(await operation(*args, **options)).asset_id

        return await self.ctx.compute(id, operate, returns=str)

    async def deliver(self, schema: type[ModelT], **fields: Any) -> ModelT:
        """Build the meta's output from `fields`, adding `cost`, `skipped` and `latency_ms`.

        `latency_ms` defaults to the time since `begin`.
        """
        if "latency_ms" not in fields:
            fields["latency_ms"] = max(0, await self.ctx.compute("finished", _now_ms) - self._started)
        skipped = [shorten(note, 512) for note in sorted(self.skipped)]
        return schema.model_validate(to_json({"cost": self.cost, "skipped": skipped, **fields}))


def final_video(asset_id: str) -> LabelledAsset:
    """Return the video with this id as a `LabelledAsset` with the label `final-video`."""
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
