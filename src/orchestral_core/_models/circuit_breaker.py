"""Tracks which models are down, based on their recent calls."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .router import ResolveContext

if TYPE_CHECKING:
    from .explanation import RoutingExplanation

MIN_FAILURES, MIN_REQUESTS = 5, 3
# The first and the longest pause, in seconds. Probes that may be billed and lost are made less often.
_PAUSES_IF_FREE, _PAUSES_IF_BILLED = (2.0, 30.0), (30.0, 300.0)


@dataclass(slots=True, eq=False, repr=False)
class _Streak:
    """One model's failures since its last success."""

    failures: int = 0
    requests: set[str] = field(default_factory=set)
    pause: float = 0.0
    probe_at: float | None = None
    is_probing: bool = False


class CircuitBreaker:
    """Opens for a model after five consecutive failed calls that span at least three different requests.

    A single request cannot open it, because its input may be at fault. After a pause, one call is let through as a
    probe. A success closes the breaker, and a failure doubles the pause. Times come from `time.time`.
    """

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def is_open(self, model: str) -> bool:
        """Return whether calls to the model should be held back now."""
        streak = self._streaks.get(model)
        if streak is None or streak.probe_at is None:
            return False
        return streak.is_probing or time.time() < streak.probe_at

    def begin_probe(self, model: str) -> bool:
        """Return whether the next call is the probe. If so, the caller must call `end_probe` whatever the outcome."""
        streak = self._streaks.get(model)
        if streak is None or streak.probe_at is None or self.is_open(model):
            return False
        streak.is_probing = True
        return True

    def end_probe(self, model: str) -> None:
        if streak := self._streaks.get(model):
            streak.is_probing = False

    def succeeded(self, model: str) -> None:
        self._streaks.pop(model, None)

    def failed(self, model: str, request: str, at: float, *, was_free: bool) -> None:
        streak = self._streaks.setdefault(model, _Streak())
        streak.failures += 1
        if len(streak.requests) < MIN_REQUESTS:
            streak.requests.add(request)
        # Calls that were in flight when it opened do not lengthen the pause.
        if streak.failures >= MIN_FAILURES and len(streak.requests) == MIN_REQUESTS and at >= (streak.probe_at or 0):
            first, longest = _PAUSES_IF_FREE if was_free else _PAUSES_IF_BILLED
            streak.pause = min(max(2 * streak.pause, first), longest)
            streak.probe_at = at + streak.pause

    def outage(self, model: str) -> str | None:
        """Return why the model is being held back, or `None` if it is not."""
        if not self.is_open(model):
            return None
        streak = self._streaks[model]
        wait = max((streak.probe_at or 0) - time.time(), 0)
        probe = "a probe is in flight" if streak.is_probing else f"it is probed with one call in {wait:.0f} s"
        return f"its last {streak.failures} calls failed or were left uncertain; {probe}"

    def explain(self, route: Callable[[ResolveContext], RoutingExplanation], ctx: ResolveContext) -> RoutingExplanation:
        """Return `route(ctx)` with outages noted, and with the model that a job would get after skipping them."""
        explanation = route(ctx)
        outcome, excluded = explanation.outcome, list(ctx.exclude_model or ())
        while outcome.model and outcome.model not in excluded and self.is_open(outcome.model):
            excluded.append(outcome.model)
            following = route(ctx.model_copy(update={"exclude_model": excluded})).outcome
            outcome = following if following.model else outcome
        candidates = [
            each.model_copy(update={"outage": outage}) if (outage := self.outage(each.model)) else each
            for each in explanation.candidates
        ]
        return explanation.model_copy(update={"outcome": outcome, "candidates": candidates})
