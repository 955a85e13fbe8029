"""Sends the store's webhook deliveries, independently of any job."""

import asyncio
import random
from contextlib import suppress
from contextvars import Context

import httpx

from orchestral_core import StoreError
from orchestral_core._internal import now_ms
from orchestral_core.record import Delivery

from .._base.config import Config
from .._base.webhooks import Webhook
from .._state.recorder import ClientRecorder

GIVE_UP_DAYS = 7
_IN_FLIGHT = 32
_POLL_SECONDS = 1.0
_CLOSING_SECONDS = 2.0
_CLAIM_MARGIN_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 3600


class WebhookSender:
    """Sends each webhook at least once. Any number of processes may send from the same store.

    A sender claims a delivery by postponing it for longer than an attempt can take. If the sender dies, the delivery
    simply becomes due again. It is deleted after a 2xx reply, or after `GIVE_UP_DAYS` of failures.
    """

    def __init__(self, config: Config, webhook: Webhook, recorder: ClientRecorder) -> None:
        self._config = config
        self._webhook = webhook
        self._recorder = recorder
        self._task: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        self._is_closing = False

    def wake(self) -> None:
        """Look for deliveries now, and keep looking until `aclose`."""
        if self._task is None or self._task.done():
            self._news, self._is_closing = asyncio.Event(), False
            self._task = asyncio.create_task(self._serve(), context=Context())
        self._news.set()

    async def aclose(self) -> None:
        """Allow a moment to send the deliveries that are due. The rest remain in the store."""
        if (task := self._task) is not None and not task.done():
            self._is_closing = True
            self._news.set()
            try:
                await asyncio.wait([task], timeout=_CLOSING_SECONDS)
            finally:
                task.cancel()
            await asyncio.wait([task], timeout=_CLOSING_SECONDS)

    async def _serve(self) -> None:
        client = await asyncio.to_thread(httpx.AsyncClient, timeout=None)  # loading certificates would block the loop
        sending: set[asyncio.Task[None]] = set()
        async with client, asyncio.TaskGroup() as group:
            while True:
                self._news.clear()
                is_last_look = self._is_closing and not sending
                claimed = await self._claim(_IN_FLIGHT - len(sending))
                if is_last_look and not claimed:
                    return
                for delivery in claimed:
                    sending.add(task := group.create_task(self._send(client, delivery)))
                    task.add_done_callback(sending.discard)
                    task.add_done_callback(lambda _: self._news.set())
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._news.wait()

    async def _claim(self, most: int) -> list[Delivery]:
        with suppress(StoreError):  # the jobs already report a store outage
            if due := await self._config.store.deliveries(now_ms(), most):
                return await self._recorder.deliveries_claimed(due, _in(self._webhook.timeout + _CLAIM_MARGIN_SECONDS))
        return []

    async def _send(self, client: httpx.AsyncClient, delivery: Delivery) -> None:
        retry_at, log = None, self._config.log
        if problem := await self._post(client, delivery):
            if now_ms() - delivery.created_at > GIVE_UP_DAYS * 86_400_000:
                log.error(f"gave up on a webhook after {GIVE_UP_DAYS} days ({problem}): {delivery.body_json}")
            else:
                pause = min(2 ** min(delivery.attempts - 1, 12), _LONGEST_PAUSE_SECONDS)
                retry_at = _in(pause * random.uniform(0.5, 1))
                if delivery.attempts == 1:
                    log.warn(f"the webhook {delivery.id} was not accepted ({problem}), and will be sent again.")
        with suppress(StoreError):  # the claim then expires, and it is sent again
            await self._recorder.delivery_ended(delivery, retry_at)

    async def _post(self, client: httpx.AsyncClient, delivery: Delivery) -> str | None:
        """Send a delivery without following redirects.

        Return any problem, omitting the URL, which may hold a secret.
        """
        webhook, body = self._webhook, delivery.body_json.encode()
        headers = webhook.headers(delivery.id, body)
        try:
            async with (
                asyncio.timeout(webhook.timeout),
                client.stream("POST", webhook.url, content=body, headers=headers) as reply,
            ):
                return None if reply.is_success else f"HTTP {reply.status_code}"
        except Exception as error:
            return type(error).__name__


def _in(seconds: float) -> int:
    return now_ms() + round(seconds * 1000)
