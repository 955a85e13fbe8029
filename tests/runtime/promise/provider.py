"""A paid provider that keeps its own bill. Every call costs $1, and no two calls return the same take."""

import asyncio
import zlib
from collections import deque
from dataclasses import dataclass

import httpx

from orchestral_core import ProviderError, model

FAULTS = ["refused", "timeout", "junk", "failed", "busy", "gateway", "misread"]
_POST = httpx.Request("POST", "http://provider.invalid")
_ERRORS = {
    "refused": lambda: ProviderError("against the rules", kind="refused", cost=0),
    "busy": lambda: ProviderError("try later", kind="transient", cost=0),
    "failed": lambda: ProviderError("the render broke", kind="failed", cost=1),
    "timeout": TimeoutError,
    "misread": lambda: KeyError("text"),
    "gateway": lambda: httpx.HTTPStatusError("504", request=_POST, response=httpx.Response(504, request=_POST)),
}


@dataclass(eq=False)
class Payment:
    take: str
    prompt: str
    session: str
    job: str
    process: object
    state: str = "in flight"
    """Then `delivered`; `failed`, which gave no usable result for certain; or `lost`, for all that the caller knows."""
    is_queued: bool = False
    """Its caller has a checkpoint, so the result can be fetched again."""


class Provider:
    """It tells the oracle of each request as it arrives, and of each that its caller cuts off."""

    def __init__(self, oracle):
        self.bill = {}
        self.faults = deque()
        """What happens to each of the next new calls. `None` is success."""
        self._oracle = oracle

    def models(self, process):
        """Two, so that a fallback is possible."""

        async def call(input, ctx):
            return await self._call(process, input.prompt, ctx)

        return [model(id, "text-generation")(call) for id in ("acme:first", "acme:second")]

    async def _call(self, process, prompt, ctx):
        if process.is_dead:
            await asyncio.Future()
        fault, variety = None, zlib.crc32(prompt.partition(" ")[0].encode())
        if ctx.checkpoint:
            payment = self.bill[ctx.checkpoint["take"]]
            payment.process, payment.state = process, "in flight"
        else:
            fault = self.faults.popleft() if self.faults else None
            payment = Payment(f"take{len(self.bill)}", prompt, ctx.session_id, ctx.root_job_id, process)
            if fault in ("refused", "busy"):
                self._oracle.tried(payment)
                await asyncio.sleep(0.05)
                raise _ERRORS[fault]()
            self._oracle.paid(payment)
            self.bill[payment.take] = payment
        try:
            if variety % 4 == 0 and fault is None and not ctx.checkpoint:
                await ctx.save_checkpoint({"take": payment.take})
                payment.is_queued = not process.is_dead
            await asyncio.sleep(0.2 + variety % 3 / 10)
            if process.is_dead:
                await asyncio.Future()
        except asyncio.CancelledError:
            if payment.process is process and not process.is_dead:
                payment.state = "lost"
                self._oracle.cut_off(payment)
            raise
        payment.state = {None: "delivered", "junk": "failed", "failed": "failed"}.get(fault, "lost")
        if fault in _ERRORS:
            raise _ERRORS[fault]()
        return fault or payment.take
