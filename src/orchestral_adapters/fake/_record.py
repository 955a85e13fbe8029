"""Recording the replies of real models, for `replay_models`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from orchestral_core import (
    DispatchContext,
    DispatchResult,
    ModelCapability,
    OrchestralError,
    OutputError,
    ProviderError,
    to_json,
)
from orchestral_core._internal import CallListener, call_off_loop, repaired, uninterrupted

from ._recording import (
    RecordedError,
    RecordedReply,
    RecordedRequest,
    RecordingFolder,
    describe_request,
    key_of,
    secrets_of,
    without_secrets,
)
from ._replay import play


@contextmanager
def record_models(models: Iterable[ModelCapability], folder: str | os.PathLike[str]) -> Iterator[list[ModelCapability]]:
    """Wrap real models so that their replies and media are saved in `folder`, without keys or signed URLs.

    ```python
    with record_models(real_models, "tests/recordings/poster") as models:
        await InlineRuntime(models=models, patterns=patterns).run(poster, brief)
    ```

    The calls are real, and are billed. Successful replies that are already in the folder are reused, so a second run
    pays only for new requests. If a reply cannot be saved, the job still receives it, and the error is raised when the
    block ends.
    """
    models = list(models)
    recorder = _Recorder(RecordingFolder(folder), models)
    yield [replace(model, call=partial(recorder.call, model)) for model in models]
    if recorder.failure is not None:
        raise recorder.failure


class _Recorder:
    """Saves one reply for each call token, so the retries and polls of a call leave only its last outcome."""

    def __init__(self, folder: RecordingFolder, models: list[ModelCapability]) -> None:
        self.failure: Exception | None = None
        self._folder = folder
        self._secrets = secrets_of(models)
        folder.write_models(models)
        self._requests = {key_of(recorded.request): recorded for recorded in folder.read_requests()}
        for recorded in self._requests.values():
            recorded.replies = [reply for reply in recorded.replies if reply.output is not None]
        self._unused = {key: iter([*recorded.replies]) for key, recorded in self._requests.items()}
        self._by_token: dict[str, RecordedReply] = {}
        self._last_reply: str | None = None

    async def call(self, model: ModelCapability, input: Any, ctx: DispatchContext) -> Any:
        secrets = {*self._secrets, *ctx.policy.secrets}
        request = await describe_request(model.id, input, ctx, secrets)
        key = key_of(request)
        recorded = self._requests.setdefault(key, RecordedRequest(request=request, replies=[]))
        if (reply := self._by_token.get(ctx.call_token)) is None:
            if (earlier := next(self._unused.get(key, iter(())), None)) is not None:
                return await play(earlier, self._folder, ctx)
            reply = self._by_token[ctx.call_token] = RecordedReply(id=os.urandom(6).hex())
            recorded.replies.append(reply)  # equal calls keep the order in which they started

        tap, last_reply = _DeltaTap(ctx.listener), self._last_reply
        ctx.listener, outcome = cast(CallListener, tap.listener and tap), None
        try:
            outcome = await call_off_loop(model.call, input, ctx, is_limited=False)
            return outcome
        except Exception as error:
            outcome = error
            raise
        finally:
            ctx.listener = tap.listener
            try:
                await uninterrupted(self._fill_in(reply, outcome, tap.deltas, ctx, secrets))
                if outcome is not None:
                    reply.after = None if self._last_reply == last_reply else self._last_reply
                    self._last_reply = reply.id
                self._folder.write_request(recorded)
            except Exception as error:  # raising here would lose the paid reply
                error.add_note(f"A reply of {model.id} could not be saved in {self._folder.path}.")
                self.failure = self.failure or error

    async def _fill_in(
        self, reply: RecordedReply, outcome: Any, deltas: list[str], ctx: DispatchContext, secrets: set[str]
    ) -> None:
        is_error = isinstance(outcome, Exception)
        value = to_json(repaired(_describe_error(outcome, ctx) if is_error else _output_of(outcome)))
        reply.media = await self._folder.write_media(value, ctx) or None
        value = without_secrets(value, secrets)
        reply.output, reply.error = (None, RecordedError.model_validate(value)) if is_error else (value, None)
        streamed = repaired("".join(deltas))
        safe = without_secrets(streamed, secrets)  # checked whole, since a secret can span two deltas
        reply.deltas = (repaired(deltas) if safe == streamed else [safe]) or None


class _DeltaTap:
    """Passes everything on to the runtime's listener, and keeps a copy of the streamed text."""

    def __init__(self, listener: CallListener | None) -> None:
        self.listener = listener
        self.deltas: list[str] = []

    def delta(self, text: str) -> None:
        self.deltas.append(text)
        if self.listener is not None:
            self.listener.delta(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.listener, name)


def _output_of(reply: Any) -> Any:
    if isinstance(reply, DispatchResult):
        return reply.output
    return reply.get("output", reply) if isinstance(reply, dict) else reply


def _describe_error(error: Exception, ctx: DispatchContext) -> dict[str, Any]:
    """Describe an error for the recording. Another library's exception cannot be rebuilt, so it is a failed call."""
    if not isinstance(error, OrchestralError):
        error = ProviderError(f"{type(error).__name__}: {error}", kind="failed")
    return {
        "kind": "output" if isinstance(error, OutputError) else getattr(error, "kind", "failed"),
        "code": error.code,
        "message": error.message,
        "details": error.details,
        "httpStatus": getattr(error, "http_status", None),
        "cost": getattr(error, "cost", None),
        "hadCheckpoint": ctx.checkpoint is not None,
    }
