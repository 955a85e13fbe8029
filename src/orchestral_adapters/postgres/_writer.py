"""Committing writes exactly once and in order. Queued batches are sent together, as one statement."""

import asyncio
import copy
import itertools
import random
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg

from orchestral_core import OrchestralError, StoreError
from orchestral_core.record import Lease, ownership_lost

from ._batches import Change, Erase, decode_result, encode_batch
from ._escaping import unescape
from ._session import OwnerSession
from ._settings import Connection

_MAX_GROUP_BYTES = 4 * 2**20
_RACES = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure, psycopg.errors.UniqueViolation)


class _PendingBatch(NamedTuple):
    batch: bytes
    is_erasing: bool
    outcome: asyncio.Future[list[Any] | None]


class BatchWriter:
    """Commits batches in the order given, each exactly once, grouping those that wait into one transaction.

    If the connection breaks before the reply, the transaction's receipt says whether it committed, so a `StoreError`
    always means that nothing was written. Use it on the `ConnectionThread`.
    """

    def __init__(self, session: OwnerSession) -> None:
        self._session = session
        self._serials = itertools.count(1)
        self._waiting: deque[_PendingBatch] = deque()
        self._arrived = asyncio.Event()
        self.idle = asyncio.Event()

    async def write(self, writes: Sequence[Change], lease: Lease | None = None) -> list[Any]:
        try:
            batch, is_erasing = encode_batch(writes, lease), any(isinstance(write, Erase) for write in writes)
        except ValueError as error:
            raise self._session.settings.explain(error) from None
        request = _PendingBatch(batch, is_erasing, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self.idle.clear()
        self._arrived.set()
        results = await request.outcome
        if results is None:
            assert lease is not None
            raise ownership_lost(lease)
        return list(map(decode_result, writes, results))

    async def serve(self) -> None:
        while True:
            while self._waiting:
                await self._commit(self._next_group())
            self.idle.set()
            self._arrived.clear()
            await self._arrived.wait()

    def _next_group(self) -> list[_PendingBatch]:
        group, size = [], 0
        while self._waiting and size < _MAX_GROUP_BYTES:
            group.append(self._waiting.popleft())
            size += len(group[-1].batch)
        return group

    async def _commit(self, group: list[_PendingBatch]) -> None:
        try:
            results = await self._transact(group)
        except StoreError as error:
            self._fail([*group, *self._take_waiting()], error)
        except OrchestralError as refusal:
            if len(group) == 1:
                self._fail(group, refusal)
            else:  # that is rare, so finding the batch costs less than a subtransaction for each
                await self._commit(group[: len(group) // 2])
                await self._commit(group[len(group) // 2 :])
        else:
            for request, result in zip(group, results, strict=True):
                if not request.outcome.done():
                    request.outcome.set_result(result)

    async def _transact(self, group: list[_PendingBatch]) -> list[Any]:
        batches = b"[%b]" % b",".join(request.batch for request in group)
        is_erasing = any(request.is_erasing for request in group)
        session = self._session
        deadline = session.deadline()
        while True:
            serial, failure = next(self._serials), None
            async with session.connection() as connection:
                try:
                    query = "SELECT apply_batches(%s, %s, convert_from(%b, 'UTF8')::jsonb) FROM lock_record(%s)"
                    results = await _value(connection, query, session.owner, serial, batches, is_erasing)
                except psycopg.Error as error:
                    if not (connection.broken or isinstance(error, _RACES)):
                        raise session.settings.explain(error) from None
                    results, failure = None, error
            if results is None and not isinstance(failure, _RACES):
                results = await self._receipt(serial)
            if results is not None:
                return list(unescape(results))
            if asyncio.get_running_loop().time() >= deadline:
                raise session.settings.explain(psycopg.OperationalError(str(failure or "")))
            await asyncio.sleep(random.uniform(0, 0.05))

    async def _receipt(self, serial: int) -> Any:
        """Find out whether a transaction committed, however long that takes. A `StoreError` would claim it had not."""
        owner = self._session.owner
        while True:
            try:
                return await self._session.run(lambda on: _value(on, "SELECT receipt(%s, %s)", owner, serial))
            except StoreError as error:
                self._fail(self._take_waiting(), error)
                await asyncio.sleep(0.25)

    def _take_waiting(self) -> list[_PendingBatch]:
        taken, self._waiting = list(self._waiting), deque()
        return taken

    def _fail(self, requests: list[_PendingBatch], error: OrchestralError) -> None:
        for request in requests:
            with suppress(asyncio.InvalidStateError):
                request.outcome.set_exception(copy.copy(error))


async def _value(connection: Connection, query: str, *values: object) -> Any:
    [(value,)] = await (await connection.execute(query, values)).fetchall()
    return value
