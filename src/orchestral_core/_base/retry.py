"""When to try again."""

import random
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field

from .schema import Maybe, WireModel

MAX_RETRY_AFTER = 120.0
"""The longest wait, in seconds, that a provider can ask for and get."""


class RetryPolicy(WireModel):
    """How often to try, and how long to wait between tries. `max_attempts` counts the first."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["none", "fixed", "exponential"] = "none"
    max_attempts: int = Field(default=1, ge=0)
    delay_ms: float = Field(default=0, ge=0)
    base_ms: float = Field(default=0, ge=0)
    max_ms: Maybe[float] = None

    @classmethod
    def fixed(cls, max_attempts: int, delay_ms: float = 0) -> Self:
        """The same wait each time."""
        return cls(kind="fixed", max_attempts=max_attempts, delay_ms=delay_ms)

    @classmethod
    def exponential(cls, max_attempts: int, base_ms: float, max_ms: float | None = None) -> Self:
        """A wait that doubles, up to `max_ms`."""
        return cls(kind="exponential", max_attempts=max_attempts, base_ms=base_ms, max_ms=max_ms)

    def delay_after(self, attempt: int) -> float | None:
        """Seconds to wait after the 1-based `attempt` failed, or `None` if it was the last."""
        if self.kind == "none" or attempt >= self.max_attempts:
            return None
        if self.kind == "fixed":
            return self.delay_ms / 1000
        doubled = self.base_ms * 2.0 ** min(attempt - 1, 64)
        return (doubled if self.max_ms is None else min(doubled, self.max_ms)) / 1000


RetryLike: TypeAlias = RetryPolicy | Mapping[str, Any]


def backoff(policy: RetryPolicy, attempt: int, retry_after: float = 0.0) -> float | None:
    """Seconds before the next attempt, jittered and no sooner than the provider asked; or `None` to give up."""
    delay = policy.delay_after(attempt)
    if delay is None or retry_after > MAX_RETRY_AFTER:
        return None
    return max(retry_after, delay * random.uniform(0.5, 1))
