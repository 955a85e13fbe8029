"""Retry policies and backoff."""

import random
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field

from .schema import Maybe, WireModel

MAX_RETRY_AFTER = 120.0
"""The longest `Retry-After` delay that is honored, in seconds. A longer one ends the retries."""


class RetryPolicy(WireModel):
    """How many times to try an operation, and how long to wait between attempts.

    `max_attempts` includes the first attempt, and delays are in milliseconds. The default policy never retries.

    ```python
    retry = RetryPolicy.exponential(max_attempts=4, base_ms=500)
    assert [retry.delay_after(attempt) for attempt in (1, 2, 3, 4)] == [0.5, 1.0, 2.0, None]
    ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["none", "fixed", "exponential"] = "none"
    max_attempts: int = Field(default=1, ge=0)
    delay_ms: float = Field(default=0, ge=0)
    base_ms: float = Field(default=0, ge=0)
    max_ms: Maybe[float] = None

    @classmethod
    def fixed(cls, max_attempts: int, delay_ms: float = 0) -> Self:
        """Return a policy that waits `delay_ms` between attempts."""
        return cls(kind="fixed", max_attempts=max_attempts, delay_ms=delay_ms)

    @classmethod
    def exponential(cls, max_attempts: int, base_ms: float, max_ms: float | None = None) -> Self:
        """Return a policy whose delay starts at `base_ms` and doubles after each attempt, up to `max_ms`."""
        return cls(kind="exponential", max_attempts=max_attempts, base_ms=base_ms, max_ms=max_ms)

    def delay_after(self, attempt: int) -> float | None:
        """Return the seconds to wait after `attempt` (counted from 1) fails, or `None` if no attempts remain."""
        if self.kind == "none" or attempt >= self.max_attempts:
            return None
        if self.kind == "fixed":
            return self.delay_ms / 1000
        doubled = self.base_ms * 2.0 ** min(attempt - 1, 64)
        return (doubled if self.max_ms is None else min(doubled, self.max_ms)) / 1000


RetryLike: TypeAlias = RetryPolicy | Mapping[str, Any]


def backoff(policy: RetryPolicy, attempt: int, retry_after: float = 0.0) -> float | None:
    """Return the seconds to wait before the next attempt, with jitter and at least `retry_after`, or `None` to stop."""
    delay = policy.delay_after(attempt)
    if delay is None or retry_after > MAX_RETRY_AFTER:
        return None
    return max(retry_after, delay * random.uniform(0.5, 1))
