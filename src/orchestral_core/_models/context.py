"""The context that an adapter receives with each call."""

import os
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from .._assets.types import ResolvedAssetRef
from .._base.callbacks import Ready
from .._base.errors import StoreError
from .._base.schema import Maybe, WireModel
from .._jobs.policy import Policy
from ..media import MediaStore
from .recovery import token_of_call


class Artifact(WireModel):
    """An intermediate result to show while a call is running, such as a preview image."""

    kind: Literal["image", "video", "audio", "text", "json"]
    uri: str
    mime: Maybe[str] = None
    meta: Maybe[dict[str, Any]] = None


@dataclass(slots=True)
class Signal:
    """Tells an adapter or a meta why its task was cancelled.

    Cancel the provider's job only if `cancelled` is true. It is false when a deadline passes or the process is shutting
    down, because the job will collect the result later.
    """

    cancelled: bool = False
    reason: str | None = None


class CallListener(Protocol):
    """The runtime's side of a `DispatchContext`, which receives what the adapter reports."""

    def progress(self, fraction: float, message: str | None) -> None: ...
    def artifact(self, artifact: Artifact) -> None: ...
    def delta(self, text: str) -> None: ...
    def may_be_dropped(self) -> None: ...
    def waits_out(self, error: StoreError) -> bool: ...
    def save_checkpoint(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]: ...
    def save_order(self, order: Mapping[str, Any]) -> Awaitable[None]: ...


@dataclass(slots=True, kw_only=True)
class DispatchContext:
    """The `ctx` that an adapter receives with each call.

    It provides the input media, and methods to report progress and to save a checkpoint. To test an adapter without a
    runtime, create one yourself:

    ```python
    from orchestral_core.memory import InMemoryMediaStore

    ctx = DispatchContext(media=InMemoryMediaStore(), pattern_id="text-to-image")
    ```
    """

    media: MediaStore
    """The store that holds the bytes of input and output assets."""
    pattern_id: str = ""
    """The capability being called, which matters to a model that serves several."""
    assets: Sequence[ResolvedAssetRef] = ()
    """The input media in all slots. Use `assets_in` to read one slot."""
    provider_options: Mapping[str, Any] | None = None
    """The job's default provider options. Options in the input take precedence."""
    session_id: str | None = None
    root_job_id: str | None = None
    policy: Policy = field(default_factory=Policy)
    signal: Signal = field(default_factory=Signal)
    checkpoint: Mapping[str, Any] | None = None
    """The value from an earlier `save_checkpoint`.

    If it is set, fetch that job's result instead of submitting again.
    """
    request_id: str | None = None
    """Set this to the provider's request id, so that an uncertain call can be found in its dashboard."""
    cost: float | None = None
    """In a `@model` function, set this to the cost in USD that the provider reported.

    It overrides the policy's price.
    """
    may_repeat: bool = False
    """With a `checkpoint`, whether this attempt was explicitly requested, so an uncertain request may be sent again."""
    call_id: str = ""
    """The call's id in the ledger."""
    order: Mapping[str, Any] | None = None
    """During recovery of a lost call, the value that the call passed to `save_order`."""
    sent_at: float | None = None
    """During a search for a lost call, the Unix time just before the call was sent."""
    listener: CallListener | None = None

    @property
    def call_token(self) -> str:
        """A stable UUID for this call, to send to the provider as an idempotency key or a job id.

        It stays the same after a crash, and when a request that was not accepted is retried. It changes only when the
        call is deliberately repeated.
        """
        self.call_id = self.call_id or os.urandom(16).hex()
        return token_of_call(self.call_id)

    def assets_in(self, slot: str) -> list[ResolvedAssetRef]:
        """Return the assets in one slot, in order."""
        return [ref for ref in self.assets if ref.slot == slot]

    def progress(self, fraction: float, message: str | None = None) -> None:
        """Report the call's progress as a fraction from 0 to 1."""
        if self.listener is not None:
            self.listener.progress(fraction, message)

    def artifact(self, artifact: Artifact | Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Report an intermediate result. Pass an `Artifact`, or its fields as keyword arguments."""
        if self.listener is not None:
            self.listener.artifact(Artifact.model_validate(fields if artifact is None else artifact))

    def delta(self, text: str) -> None:
        """Send a piece of streamed text to the job's current subscribers. The text is not stored."""
        if self.listener is not None:
            self.listener.delta(text)

    def save_order(self, order: Mapping[str, Any]) -> Awaitable[None]:
        """Save data that recovery would need and could not recompute, such as upload URLs.

        Call it just before sending the paid request. During recovery, the data is available as `ctx.order`.
        """
        return Ready(None) if self.listener is None else self.listener.save_order(order)

    def save_checkpoint(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]:
        """Save the provider's job id, so that after a crash the result is fetched instead of being paid for again.

        Await it as soon as the provider accepts the job, before the first poll. In a sync adapter, call it without
        `await`. On a later attempt, the value is available as `ctx.checkpoint`.
        """
        self.checkpoint = checkpoint
        return Ready(None) if self.listener is None else self.listener.save_checkpoint(checkpoint)
