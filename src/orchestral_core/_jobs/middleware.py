"""Hooks that run around every job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base.callbacks import MaybeAwaitable
from .job import Job, JobError, JobSpec


@dataclass(frozen=True)
class Continue:
    """Returned by `before_dispatch` to run the job, optionally with a different spec.

    The stored job keeps its original input and idempotency key. The new spec can add metadata keys, and can
    tighten a budget, a spend limit or `allow`. It cannot change a key's value or lift a limit.
    """

    spec: JobSpec | None = None


@dataclass(frozen=True)
class ShortCircuit:
    """Returned by `before_dispatch` to complete the job with this output, without running it."""

    output: Any


@dataclass(frozen=True)
class Reject:
    """Returned by `before_dispatch` to fail the job with this error, without running it."""

    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Middleware:
    """Hooks that run around every job, including each step of a meta.

    Each hook is optional, and may be sync or async. Any object that has methods with these names also works.

    ```python
    def block_video(spec):
        if spec.pattern_id == "text-to-video":
            return Reject("VIDEO_DISABLED", "Video is not part of this plan.")

    middleware = Middleware(before_dispatch=block_video)
    ```
    """

    before_dispatch: Callable[[JobSpec], MaybeAwaitable[Continue | ShortCircuit | Reject | None]] | None = None
    """Called in list order while the job is still queued. Returning `None` lets the job run."""
    after_dispatch: Callable[[Job, Any], Any] | None = None
    """Called in reverse list order with the job and its output. A returned value replaces the output."""
    on_error: Callable[[Job, JobError], object] | None = None
    """Called in list order before the job is marked as failed. It is not called when a job is cancelled."""
