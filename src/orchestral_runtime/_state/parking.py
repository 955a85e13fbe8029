"""Noticing that a job has nothing left to wait for but answers."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextvars import Context
from typing import TYPE_CHECKING, NamedTuple

from orchestral_core.record import Question

from .._base.cancellation import Brake, Why
from .scheduler import SETTLE_TICKS, ready_callbacks

if TYPE_CHECKING:
    from .tree import Run


class Parked(NamedTuple):
    """How a job stood when it was unloaded."""

    question_ids: frozenset[str]
    wake_at: int | None
    pokes: int


class Parking:
    """Counts a run's busy tasks. A task is not busy while it waits for an answer, or for its `compose`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.busy = 0
        self.activity = 0
        """Goes up with every `ctx` call and every result."""
        self.waiting: dict[str, tuple[asyncio.Event, Brake]] = {}
        """By question id: what wakes the task that waits for it."""
        self.deadlines: dict[Brake, int] = {}
        self.parked: Parked | None = None
        self._is_counting = False

    def rest(self) -> None:
        self.busy -= 1
        self.activity += 1
        if self.waiting:
            self.consider()

    def __enter__(self) -> None:
        self.rest()

    def __exit__(self, *_: object) -> None:
        self.busy += 1

    def deliver(self, questions: Iterable[Question]) -> None:
        """Hand over the answers that have come in."""
        for question in questions:
            if question.state in ("proposed", "answered") and question != self._run.questions.get(question.id):
                self._run.questions[question.id] = question
                self.activity += 1
                if question.id in self.waiting:
                    self.waiting[question.id][0].set()

    def consider(self) -> None:
        if not self._is_counting and self._is_idle():
            self._is_counting = True
            asyncio.get_running_loop().call_soon(self._count_down, self.activity, 0, context=Context())

    def _is_idle(self) -> bool:
        run = self._run
        is_parkable = not self.busy and not run.stopping and run.services.ask_user == "park"
        return is_parkable and any(not brake.why for _, brake in self.waiting.values())

    def _count_down(self, activity: int, ticks: int) -> None:
        # A `compose` may still be acting on its last result, and a result may wait as long again for its turn.
        loop = asyncio.get_running_loop()
        ticks = ticks + 1 if activity == self.activity else 0
        ready = ready_callbacks(loop)
        if not self._is_idle():
            self._is_counting = False
        elif ticks <= 2 * SETTLE_TICKS + 2 and (ready is None or ready):
            loop.call_soon(self._count_down, self.activity, ticks, context=Context())
        else:
            self.parked = Parked(
                frozenset(self.waiting), min(self.deadlines.values(), default=None), self._run.pokes_seen
            )
            self._run.stop(Why.DETACHED)
