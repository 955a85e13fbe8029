"""Hooks around every job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base.callbacks import MaybeAwaitable
from .job import Job, JobError, JobSpec


@dataclass(frozen=True)
class Continue:
    """Go on, with a new spec if one is given. The row's input and key stay the original ones."""

    spec: JobSpec | None = None


@dataclass(frozen=True)
class ShortCircuit:
    """End the job with this output, without running it."""

    output: Any


@dataclass(frozen=True)
class Reject:
    """Fail the job with this error, without running it."""

    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Middleware:
    """Up to three hooks, sync or async. Any object with methods of these names will do as well."""

    before_dispatch: Callable[[JobSpec], MaybeAwaitable[Continue | ShortCircuit | Reject | None]] | None = None
    """First to last, while the row is queued."""
    after_dispatch: Callable[[Job, Any], Any] | None = None
    """Last to first. A returned value replaces the output."""
    on_error: Callable[[Job, JobError], object] | None = None
    """First to last, before the row is marked failed. It is not called for a cancel."""
