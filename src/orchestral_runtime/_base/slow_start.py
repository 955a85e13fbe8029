"""Holds back a burst of calls until the first few have shown whether their model is up."""

import asyncio
import time
from contextlib import suppress

FIRST_CALLS = 6
HOLD_SECONDS = 1.0
_TRUSTED_SECONDS = 30.0


class _Trial:
    def __init__(self, ends_at: float) -> None:
        self.ends_at = ends_at
        self.calls = self.failures = 0
        self.ended = asyncio.Event()


class SlowStart:
    """Allows only `FIRST_CALLS` calls in flight to a model that has not answered recently.

    A circuit breaker opens only after failures have come back, and by then a whole burst may have been sent. So the
    other calls wait until the model answers or its breaker opens. They never wait longer than `HOLD_SECONDS`, since a
    model that has not failed by then is more likely slow than down.
    """

    def __init__(self) -> None:
        self._trusted_until: dict[str, float] = {}
        self._trials: dict[str, _Trial] = {}

    def admits(self, model: str) -> bool:
        """Return whether a call may be sent now, and count it if so. Otherwise, `wait` and ask again."""
        now = time.monotonic()
        if now < self._trusted_until.get(model, 0.0):
            return True
        trial = self._trials.get(model)
        if trial is None or trial.ends_at <= now:
            self._release(model)
            trial = self._trials[model] = _Trial(now + HOLD_SECONDS)
        if trial.calls >= FIRST_CALLS:
            return False
        trial.calls += 1
        return True

    async def wait(self, model: str) -> None:
        trial = self._trials[model]
        with suppress(TimeoutError):
            async with asyncio.timeout(trial.ends_at - time.monotonic()):
                await trial.ended.wait()
        if time.monotonic() >= trial.ends_at or not trial.ended.is_set():
            self.answered(model)

    def answered(self, model: str) -> None:
        """Trust the model for a while: it returned a result or accepted a job."""
        self._trusted_until[model] = time.monotonic() + _TRUSTED_SECONDS
        if self._trials:
            self._release(model)

    def failed(self, model: str, *, is_down: bool) -> None:
        if trial := self._trials.get(model):
            trial.calls, trial.failures = trial.calls - 1, trial.failures + 1
            if trial.failures >= FIRST_CALLS and not is_down:
                self.answered(model)  # its failures, such as refusals, do not open the breaker
            elif is_down or trial.calls <= 0:
                self._release(model)

    def _release(self, model: str) -> None:
        """Wake the calls that wait, so that they choose their model again."""
        if trial := self._trials.pop(model, None):
            trial.ended.set()
