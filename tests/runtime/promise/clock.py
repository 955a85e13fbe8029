"""An event loop on simulated time, so that waits cost nothing and the order of events repeats."""

import asyncio
import selectors
from unittest.mock import patch

_EPOCH = 1_800_000_000


class _JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Whenever no task can run, the time jumps to the next timer. It suits code that uses no socket and no thread."""

    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def run_forever(self):
        def wall():
            return _EPOCH + self.time()

        with patch.multiple("time", monotonic=self.time, time=wall, time_ns=lambda: int(wall() * 1e9)):
            super().run_forever()
