"""The runtime's end of an adapter's `ctx`. A sync adapter calls it from its own thread."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from orchestral_core import Artifact, ProviderError, StoreError
from orchestral_core._internal import SAVED, dump_json

from .._base.cancellation import Brake, Why
from .._base.inline_media import decode_data_url, is_data_url

if TYPE_CHECKING:
    from .call import ModelCall

_REQUEST_ID_KEYS = ("request_id", "requestId", "id")


class Listener:
    __slots__ = ("_call", "_is_open", "_loop", "_node", "_thread")

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        self._node = call.node
        self._loop = call.node.run.loop
        self._thread = threading.get_ident()
        self._is_open = True

    def close(self) -> None:
        self._is_open = False

    def progress(self, fraction: float, message: str | None) -> None:
        self._on_loop(self._node.report_progress, fraction, message)

    def artifact(self, artifact: Artifact) -> None:
        self._on_loop(self._report_artifact, artifact)

    def delta(self, text: str) -> None:
        self._on_loop(self._show_delta, text)

    def waits_out(self, error: StoreError) -> bool:
        """Whether paid bytes are to be held until the media store works again. Those who wait for the job are told."""
        self._node.run.stalled(error)
        return self._node.brake.why < Why.ABORTED

    def save_checkpoint(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]:
        try:
            text = self._node.run.services.redactor.seal(dump_json(checkpoint))
        except ValueError as error:
            # The provider has the job by now, so this must not look like a failure that another model could mend.
            raise ProviderError(f"the checkpoint is not JSON ({error})", kind="uncertain") from error
        if threading.get_ident() == self._thread:
            self._note(checkpoint, text)
            return _Flush(self)

        async def from_thread() -> None:
            self._note(checkpoint, text)
            await self.flush()

        asyncio.run_coroutine_threadsafe(from_thread(), self._loop).result()
        return SAVED

    def _note(self, checkpoint: Mapping[str, Any], text: str) -> None:
        call, run = self._call, self._node.run
        if call.ctx.request_id is None:
            call.ctx.request_id = next((str(checkpoint[key]) for key in _REQUEST_ID_KEYS if key in checkpoint), None)
        call.call = call.call._replace(checkpoint_json=text, request_id=call.request_id())
        run.journal.add(call.call, sync=True)
        run.progressed()
        if self._is_open:
            run.attached.add(self._node.brake)
            if run.stopping:
                self._node.brake.apply(Why.ABORTED)

    async def flush(self) -> None:
        await self._node.run.journal.commit()

    def _on_loop(self, report: Callable[..., None], *args: Any) -> None:
        if not self._is_open:
            return
        if threading.get_ident() == self._thread:
            report(*args)
        else:
            self._loop.call_soon_threadsafe(report, *args)

    def _report_artifact(self, artifact: Artifact) -> None:
        node = self._node
        if not node.run.allows_progress():
            return
        if is_data_url(artifact.uri):
            node.run.spawn(self._store_artifact(artifact), Brake())
        else:
            node.run.journal.add(node.event("job:artifact", artifact=artifact))

    async def _store_artifact(self, artifact: Artifact) -> None:
        """Events hold no media bytes, so an inline preview is named by its asset id."""
        node = self._node
        try:
            asset = await node.run.services.media.put(decode_data_url(artifact.uri))
        except (ValueError, StoreError) as error:
            node.run.services.log.warn("an artifact could not be stored, and is left out", error)
        else:
            stored = artifact.model_copy(update={"uri": asset.asset_id, "mime": asset.mime})
            node.run.journal.add(node.event("job:artifact", artifact=stored))

    def _show_delta(self, text: str) -> None:
        node, run = self._node, self._node.run
        if row := run.row_of(node.tree_id):
            run.services.watcher.show_live(
                row, "job:delta", path=node.place.name, text=run.services.redactor.text(text)
            )


class _Flush:
    """Unlike a coroutine, this may go unawaited: the checkpoint is on its way to the store either way."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __await__(self) -> Any:
        return self._listener.flush().__await__()
