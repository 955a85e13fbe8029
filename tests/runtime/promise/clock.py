"""An event loop on simulated time, so that waits cost nothing and the order of events repeats."""

import asyncio
import selectors
import time

import pytest
from anyio import to_thread

_EPOCH = 1_800_000_000


class _JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


async def _run_without_a_thread(function, *arguments, limiter=None):
    await asyncio.sleep(0)
    return function(*arguments)


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Whenever no task can run, the time jumps to the next timer. It has no sockets, and runs sync functions inline."""

    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def run_forever(self):
        def wall():
            return _EPOCH + self.time()

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "monotonic", self.time)
            patch.setattr(time, "time", wall)
            patch.setattr(time, "time_ns", lambda: int(wall() * 1e9))
            patch.setattr(to_thread, "run_sync", _run_without_a_thread)
            super().run_forever()
