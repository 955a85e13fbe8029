"""Draws rounds of drafts. Each round ends with a question that shows what each answer will cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from orchestral_core import Asset, ExecutionContext, OrchestralError, parallel
from orchestral_patterns.moves import MediaOps, Order, Production, format_usd, paragraphs

from ._generating import as_notes, generate, is_final
from ._orders import Orders
from ._schemas import MadeAsset

MORE_DRAFTS = "Draw more"
"""The option that requests another round of drafts when the customer is asked to pick."""


@dataclass
class DraftPicker:
    """Draws drafts and asks the customer to pick one, repeating until they do."""

    work: Production
    ops: MediaOps
    orders: Orders
    photo: Asset
    script: Sequence[str]
    degraded: Sequence[str]
    rest: Callable[[int], Sequence[Order]]
    """Returns the orders that follow if the draft with this number is picked."""
    drafts: dict[int, MadeAsset] = field(default_factory=dict)

    async def pick(self) -> int:
        """Return the number of the draft that the customer chose."""
        round = 0
        while True:
            round += 1
            await self._draw(self.orders.drafts(round))
            if (number := await self._ask(round)) is not None:
                return number

    async def _draw(self, orders: Mapping[int, Order]) -> None:
        lost: list[str] = []

        async def draw(order: Order) -> MadeAsset | None:
            try:
                return await generate(self.work, self.ops, order, {"source": self.photo})
            except OrchestralError as error:
                lost.append(order.step_id)
                if not is_final(error) or (len(lost) == len(orders) and not self.drafts):
                    raise
                await self.work.skip(order, error)
                return None

        for number, draft in zip(orders, await parallel(map(draw, orders.values())), strict=True):
            if draft is None:
                continue
            if twin := next((each for each in self.drafts.values() if each.asset_id == draft.asset_id), None):
                self.work.skipped.append(f"{draft.label}: it is the same picture as {twin.label}.")
            else:
                self.drafts[number] = draft

    async def _ask(self, round: int) -> int | None:
        ctx, name = self.work.ctx, "pick" if round == 1 else f"pick-{round}"
        more = list(self.orders.drafts(round + 1).values()) if round < self.orders.input.rounds else []
        body = paragraphs(
            f"Script: {' '.join(self.script)}",
            "\n".join(as_notes([f"Skipped {note}" for note in self.work.skipped])),
            "\n".join(as_notes([f"Degraded {note}" for note in self.degraded])),
            await ctx.compute(f"{name}-price", partial(self._prices, more), returns=str),
        )
        offered, others = list(self.drafts.values()), [MORE_DRAFTS] if more else []
        chosen = await ctx.ask_user.pick("Which draft should be filmed?", offered, others=others, body=body, id=name)
        return next((number for number, draft in self.drafts.items() if draft == chosen), None)

    async def _prices(self, more: Sequence[Order]) -> str:
        ctx = self.work.ctx
        # A price that depends on the prompt can differ between drafts.
        rest = {draft.label: await _price(ctx, self.rest(number)) for number, draft in self.drafts.items()}
        alike = set(rest.values())
        shown = alike.pop() if len(alike) == 1 else "; ".join(f"{price} for {label}" for label, price in rest.items())
        lines = [f"Price of the rest: {shown}"]
        if more:
            lines.append(f"Price of more drafts: {await _price(ctx, more)}")
        return "\n".join(lines)


async def _price(ctx: ExecutionContext, orders: Sequence[Order]) -> str:
    prices = [await ctx.price(order.step.pattern_id, order.input) for order in orders]
    total = sum(price or 0 for price in prices)
    amount = format_usd(total)
    if None not in prices:
        return amount
    unpriced = dict.fromkeys(o.step.pattern_id for o, price in zip(orders, prices, strict=True) if price is None)
    return f"{f'at least {amount}' if total else 'unknown'} (no price is set for {', '.join(unpriced)})"
