"""The runtime's side of an adapter's `ctx`. A sync adapter calls it from its own thread."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestral_core import Artifact, ProviderError, StoreError
from orchestral_core._internal import Ready, dump_json, repaired, request_id_in

from .._base.cancellation import StopReason, StopScope
from .._base.inline_media import decode_data_url, is_data_url
from .recovery import note_order

if TYPE_CHECKING:
    from .call import ModelCall


class AdapterListener:
    """Turns what an adapter reports into events and checkpoints, on the loop's thread."""

    __slots__ = ("_call", "_is_open", "_job", "_loop", "_thread")

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        self._job = call.job
        self._loop = call.job.tree.loop
        self._thread = threading.get_ident()
        self._is_open = True

    def close(self) -> None:
        self._is_open = False

    def progress(self, fraction: float, message: str | None) -> None:
        self._on_loop(self._job.report_progress, fraction, message)

    def artifact(self, artifact: Artifact) -> None:
        self._on_loop(self._report_artifact, artifact)

    def delta(self, text: str) -> None:
        self._on_loop(self._show_delta, text)

    def waits_out(self, error: StoreError) -> bool:
        """Report the stall, and return whether to hold paid bytes until the media store works again."""
        self._job.tree.stalled(error)
        return self._job.scope.reason < StopReason.ABORTED

    def save_checkpoint(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]:
        try:
            text = self._job.tree.config.redactor.seal(dump_json(checkpoint))
        except ValueError as error:
            # The provider has accepted the job, so this error must not trigger a fallback to another model.
            raise ProviderError(f"the checkpoint is not JSON ({error})", kind="uncertain") from error
        return self._save(partial(self._note, checkpoint, text))

    def save_order(self, order: Mapping[str, Any]) -> Awaitable[None]:
        call = self._call
        if call.model.recovery is None or call.is_resent or call.call.checkpoint_json:
            return Ready(None)  # nothing would read it
        return self._save(partial(note_order, self._job, call.call, order))

    def _save(self, record: Callable[[], None]) -> Awaitable[None]:
        if threading.get_ident() == self._thread:
            record()
            return _Flush(self)

        async def from_thread() -> None:
            record()
            await self.flush()

        asyncio.run_coroutine_threadsafe(from_thread(), self._loop).result()
        return Ready(None)

    def _note(self, checkpoint: Mapping[str, Any], text: str) -> None:
        call, tree = self._call, self._job.tree
        if call.ctx.request_id is None:
            call.ctx.request_id = request_id_in(checkpoint)
        call.call = call.call._replace(checkpoint_json=text, request_id=call.request_id())
        tree.recorder.checkpoint(call.call)
        tree.owner.slow_start.answered(call.model.id)
        self.may_be_dropped()

    def may_be_dropped(self) -> None:
        if self._is_open:
            self._job.tree.droppable.add(self._job.scope)
            if self._job.tree.stopping:
                self._job.scope.stop(StopReason.ABORTED)

    async def flush(self) -> None:
        await self._job.tree.recorder.flush()

    def _on_loop(self, report: Callable[..., None], *args: Any) -> None:
        if not self._is_open:
            return
        if threading.get_ident() == self._thread:
            report(*args)
        else:
            self._loop.call_soon_threadsafe(report, *args)

    def _report_artifact(self, artifact: Artifact) -> None:
        job = self._job
        if not job.tree.allows_progress():
            return
        if is_data_url(artifact.uri):
            job.tree.spawn(self._store_artifact(artifact), StopScope(self._loop))
        else:
            job.emit("job:artifact", artifact=artifact)

    async def _store_artifact(self, artifact: Artifact) -> None:
        """Store an inline preview and emit it by asset id, because events hold no media bytes."""
        job = self._job
        try:
            asset = await job.tree.config.media.put(decode_data_url(artifact.uri))
        except (ValueError, StoreError) as error:
            job.tree.config.log.warn("an artifact could not be stored, and is left out", error)
        else:
            stored = artifact.model_copy(update={"uri": asset.asset_id, "mime": asset.mime})
            job.emit("job:artifact", artifact=stored)

    def _show_delta(self, text: str) -> None:
        job, tree = self._job, self._job.tree
        if row := tree.row_of(job.audience_id):
            tree.owner.notifier.show_live(
                row, "job:delta", path=job.path.name, text=tree.config.redactor.text(repaired(text))
            )


class _Flush:
    """An awaitable that, unlike a coroutine, may be left unawaited. The checkpoint is written either way."""

    def __init__(self, listener: AdapterListener) -> None:
        self._listener = listener

    def __await__(self) -> Any:
        return self._listener.flush().__await__()
