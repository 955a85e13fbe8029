"""What an adapter is given beside its input."""

import os
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from .._assets.types import ResolvedAssetRef
from .._base.errors import StoreError
from .._base.schema import Maybe, WireModel
from .._jobs.policy import Policy
from ..media import MediaStore
from .recovery import token_of_call


class Artifact(WireModel):
    """Something to show while a call runs, such as a preview."""

    kind: Literal["image", "video", "audio", "text", "json"]
    uri: str
    mime: Maybe[str] = None
    meta: Maybe[dict[str, Any]] = None


@dataclass(slots=True)
class Signal:
    """Why a task was cancelled. Cancel remote work only if `cancelled` is true.

    It is false at a deadline and when the process is only stopping: the job will come back for its result.
    """

    cancelled: bool = False
    reason: str | None = None


class CallListener(Protocol):
    """The runtime's end of a `DispatchContext`."""

    def progress(self, fraction: float, message: str | None) -> None: ...
    def artifact(self, artifact: Artifact) -> None: ...
    def delta(self, text: str) -> None: ...
    def may_be_dropped(self) -> None: ...
    def waits_out(self, error: StoreError) -> bool: ...
    def save_checkpoint(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]: ...
    def save_order(self, order: Mapping[str, Any]) -> Awaitable[None]: ...


class _Saved:
    def __await__(self) -> Any:
        return iter(())


SAVED: Awaitable[None] = _Saved()
"""An awaitable that has nothing left to wait for, and need not be awaited."""


@dataclass(slots=True, kw_only=True)
class DispatchContext:
    """The surroundings of one model call. To test an adapter alone, build one with a media store."""

    media: MediaStore
    pattern_id: str = ""
    """The capability being called, for a model that serves several."""
    assets: Sequence[ResolvedAssetRef] = ()
    provider_options: Mapping[str, Any] | None = None
    """The host's defaults. Those in the input win."""
    session_id: str | None = None
    root_job_id: str | None = None
    policy: Policy = field(default_factory=Policy)
    signal: Signal = field(default_factory=Signal)
    checkpoint: Mapping[str, Any] | None = None
    """If set, the provider has this job already: fetch its result, and do not submit it again."""
    request_id: str | None = None
    """Set it to the provider's id for the request, so that an uncertain call can be found in its dashboard."""
    cost: float | None = None
    """Under `@model`, set it to the USD that the provider says it charged. It wins over the policy's price."""
    may_repeat: bool = False
    """With a `checkpoint`: whether somebody asked for this attempt, so that a request in doubt may be sent again."""
    call_id: str = ""
    """The call's id in the ledger."""
    order: Mapping[str, Any] | None = None
    """While a lost call is recovered: what it gave to `save_order`."""
    sent_at: float | None = None
    """While a lost call is searched for: the Unix time just before it was sent."""
    listener: CallListener | None = None

    @property
    def call_token(self) -> str:
        """A UUID to send as an idempotency key or a job id. It is the same after a crash and on a retry of a request
        that was not accepted, and new for a deliberate repeat."""
        self.call_id = self.call_id or os.urandom(16).hex()
        return token_of_call(self.call_id)

    def assets_in(self, slot: str) -> list[ResolvedAssetRef]:
        """The assets in one slot, in order."""
        return [ref for ref in self.assets if ref.slot == slot]

    def progress(self, fraction: float, message: str | None = None) -> None:
        """Report how far the call is, from 0 to 1."""
        if self.listener is not None:
            self.listener.progress(fraction, message)

    def artifact(self, artifact: Artifact | Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Report an `Artifact`, given whole or by its fields."""
        if self.listener is not None:
            self.listener.artifact(Artifact.model_validate(fields if artifact is None else artifact))

    def delta(self, text: str) -> None:
        """Show streamed text to those who follow the job right now. It is not stored."""
        if self.listener is not None:
            self.listener.delta(text)

    def save_order(self, order: Mapping[str, Any]) -> Awaitable[None]:
        """Record, just before ordering, what a recovery needs and cannot work out again, such as upload links."""
        return SAVED if self.listener is None else self.listener.save_order(order)

    def save_checkpoint(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]:
        """Record the provider's job id, before the first poll. From a sync adapter, call it without `await`."""
        self.checkpoint = checkpoint
        return SAVED if self.listener is None else self.listener.save_checkpoint(checkpoint)
