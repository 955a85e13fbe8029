"""Saves paid results that a process received but could not write before it lost the job."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from orchestral_core import OwnershipLost, StoreError
from orchestral_core.record import Call, Lease, RecordStore, Write

from .._state.recorder import ClientRecorder

_NEW_OWNER_SECONDS = 10.0
_CLOSING_SECONDS = 2.0


class LateResults:
    """Settles calls with outputs and checkpoints that were left unwritten, as a person could with `settle`.

    It needs no lease, because it changes only calls that are still uncertain. A resume then uses the result.
    """

    def __init__(self, store: RecordStore, recorder: ClientRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._tasks: set[asyncio.Task[None]] = set()

    def keep(self, unwritten: Iterable[Write], lease: Lease) -> None:
        """Start settling the calls, retrying for as long as the store is unavailable."""
        latest = {call.id: call for call in unwritten if isinstance(call, Call)}
        for call in latest.values():
            if call.output_json or call.checkpoint_json:
                self._tasks.add(task := asyncio.create_task(self._keep(call, lease)))
                task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        if self._tasks:
            for task in (await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS))[1]:
                task.cancel()

    async def _keep(self, call: Call, lease: Lease) -> None:
        wait_until = None
        with suppress(OwnershipLost):  # the crash checker's store rejects everything from a runtime that it has killed
            while True:
                with suppress(StoreError):
                    pulse = (await self._store.pulses([call.job_id])).get(call.job_id)
                    (stored,) = await self._store.calls(id=call.id)
                    if stored.status not in ("open", "uncertain") or stored.checkpoint_json:
                        return
                    wait_until = wait_until or time.monotonic() + _NEW_OWNER_SECONDS
                    # A new owner is about to mark an open call as uncertain, which would overwrite this.
                    is_contested = stored.status == "open" and pulse and pulse.owned and pulse.token != lease.token
                    if not is_contested or time.monotonic() > wait_until:
                        known = call if call.output_json else stored._replace(checkpoint_json=call.checkpoint_json)
                        if pulse is None:  # its job was deleted, and only the ledger is kept
                            known = known._replace(output_json=None)
                        if await self._recorder.settlement(stored, known):
                            return
                await asyncio.sleep(0.25)
