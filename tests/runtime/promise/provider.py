"""A paid provider that keeps its own bill. Each item has a price of $1, and no two calls return the same take."""

import asyncio
import zlib
from collections import deque
from dataclasses import dataclass

import httpx

from orchestral_core import ProviderError, model
from tests.runtime.promise.programs import FAKE


def _status_error(method, status):
    request = httpx.Request(method, "http://provider.invalid")
    return httpx.HTTPStatusError(str(status), request=request, response=httpx.Response(status, request=request))


_FREE = {
    "refused": lambda: ProviderError("against the rules", kind="refused", cost=0),
    "busy": lambda: ProviderError("try later", kind="transient", cost=0),
    "throttled": lambda: _status_error("POST", 429),
    "unreachable": lambda: httpx.ConnectError("refused"),
}
_LOST = {
    "timeout": TimeoutError,
    "misread": lambda: KeyError("text"),
    "gateway": lambda: _status_error("POST", 504),
    "poll": lambda: _status_error("GET", 429),
}
_FAILED = {
    "failed": lambda: ProviderError("the render broke", kind="failed", cost=1),
    "unclassed": lambda: RuntimeError("something broke"),
}
FAULTS = ["junk", *_FREE, *_LOST, *_FAILED, "dear", "garbled"]
"""`junk` fails the step's check, `dear` costs three times its price, and `garbled` ends in half a surrogate pair."""


@dataclass(eq=False)
class Payment:
    take: str
    prompt: str
    session: str
    job: str
    process: object
    model: str
    token: str
    price: int
    fault: str | None = None
    state: str = "in flight"
    """Then `delivered`; `failed`, which gave no usable result for certain; or `lost`, for all that the caller knows."""
    ended_at: float | None = None
    is_queued: bool = False
    """Its caller has a checkpoint, so the result can be fetched again."""
    fetched_by: str | None = None

    @property
    def label(self):
        return self.prompt.partition(" ")[0]

    @property
    def cost(self):
        """What its caller can know of its cost."""
        is_told = self.state == ("failed" if self.fault == "failed" else "delivered")
        return (
            0 if self.model == FAKE else {"dear": 3 * self.price, "failed": 1}.get(is_told and self.fault, self.price)
        )


class Provider:
    """It tells the oracle of each request as it arrives, and of each that its caller cuts off."""

    def __init__(self, oracle):
        self.bill = {}
        """By take. A fake's takes are here too, at no cost."""
        self.faults = deque()
        """What happens to each of the next new calls. `None` is success."""
        self._oracle = oracle

    def models(self, process):
        def serving(id):
            @model(id, "text-generation", "image-to-text", fake=id == FAKE, billed=id != FAKE)
            async def call(input, ctx):
                return await self._call(process, id, input, ctx)

            return call

        return list(map(serving, process.program.models))

    async def _call(self, process, id, input, ctx):
        if process.is_dead:
            await asyncio.Future()
        if ctx.checkpoint:
            payment = self.bill[ctx.checkpoint["take"]]
            payment.process, payment.state, payment.fetched_by = process, "in flight", ctx.root_job_id
        else:
            payment = await self._order(process, id, input, ctx)
        fault, variety = payment.fault, zlib.crc32(payment.label.encode())
        try:
            if variety % 4 == 0 and fault is None and id != FAKE and not ctx.checkpoint:
                await ctx.save_checkpoint({"take": payment.take})
                payment.is_queued = not process.is_dead
            await asyncio.sleep(0.2 + variety % 3 / 10 + 0.05 * (" slow " in payment.prompt))
            if process.is_dead:
                await asyncio.Future()
        except asyncio.CancelledError:
            if payment.process is process and not process.is_dead and id != FAKE:
                payment.state = "lost"
                self._oracle.cut_off(payment)
            raise
        payment.state = "lost" if fault in _LOST else "failed" if fault in ("junk", *_FAILED) else "delivered"
        payment.ended_at = asyncio.get_running_loop().time()
        if error := (_LOST | _FAILED).get(fault):
            raise error()
        ctx.cost = payment.cost
        return "junk" if fault == "junk" else payment.take.replace("\ufffd", "\ud83d")

    async def _order(self, process, id, input, ctx):
        fault = self.faults.popleft() if self.faults and id != FAKE else None
        take, price = f"take{len(self.bill)}" + "\ufffd" * (fault == "garbled"), getattr(input, "n", 1)
        payment = Payment(
            take, input.prompt, ctx.session_id, ctx.root_job_id, process, id, ctx.call_token, price, fault
        )
        self._oracle.tried(payment)
        if fault in _FREE:
            await asyncio.sleep(0.05)
            raise _FREE[fault]()
        if id != FAKE:
            self._oracle.paid(payment)
        self.bill[take] = payment
        return payment
