"""Models that answer from a recording."""

import asyncio
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from functools import partial
from itertools import takewhile
from operator import eq
from typing import Any

from orchestral_core import (
    DispatchContext,
    DispatchResult,
    InputError,
    ModelCapability,
    OutputError,
    ProviderError,
    to_json,
)
from orchestral_core._internal import assets_within

from ._recording import RecordedReply, RecordingFolder, describe_request, key_of

_WAIT_SECONDS = 5.0
"""How long a call waits for something that happened during the recording, and may not happen again."""
_MAX_DIFFERENCES = 5
_EXCERPT_CHARACTERS = 120


@contextmanager
def replay_models(folder: str | os.PathLike[str], *, ignore: Collection[str] = ()) -> Iterator[list[ModelCapability]]:
    """Create models that replay what `record_models` saved in `folder`. They need no key and no network.

    ```python
    with replay_models("tests/recordings/poster") as models:
        await InlineRuntime(models=models, patterns=patterns).run(poster, brief)
    ```

    A request that was not recorded fails with `RECORDING_MISSING`, and no other model is tried. The error shows how it
    differs from the nearest recorded request. It is raised again when the block ends, in case the job caught it.

    `ignore` lists fields that do not have to match, at any depth of a request, such as `["seed"]`.
    """
    recording = RecordingFolder(folder)
    described = recording.read_models()
    player = _Player(recording, [ignore] if isinstance(ignore, str) else ignore)
    yield [
        ModelCapability(**dict(model), call=partial(player.call, f"{model.provider}:{model.model_id}"), fake=True)
        for model in described
    ]
    if player.failure is not None:
        raise player.failure


async def play(reply: RecordedReply, folder: RecordingFolder, ctx: DispatchContext) -> DispatchResult:
    """Repeat a recorded reply: store its media, stream its text, and then return its output or raise its error."""
    try:
        files = {id: await folder.read_media(name) for id, name in (reply.media or {}).items()}
    except InputError as damage:
        raise _final_error(damage.message, damage.code) from None
    ids = {id: (await ctx.media.put(data)).asset_id for id, data in files.items()}
    value = to_json(reply.output if reply.error is None else reply.error.details)
    for asset in assets_within(value):
        asset["assetId"] = ids.get(asset["assetId"], asset["assetId"])
    for text in reply.deltas or ():
        ctx.delta(text)
    if (error := reply.error) is None:
        return DispatchResult(value)
    if error.had_checkpoint:  # which decides whether the runtime may try another model
        await ctx.save_checkpoint({"recorded": reply.id})
    if error.kind == "output":
        raise _final_error(error.message, error.code, value, error.cost)
    raise ProviderError(
        error.message, kind=error.kind, code=error.code, details=value, http_status=error.http_status, cost=error.cost
    )


class _Player:
    """Gives each recorded reply to one call. Calls that overlapped in the recording finish in the recorded order."""

    def __init__(self, folder: RecordingFolder, ignore: Collection[str]) -> None:
        self.failure: OutputError | None = None
        self._folder = folder
        self._ignore = ignore
        self._replies: dict[str, list[RecordedReply]] = defaultdict(list)
        self._requests: list[dict[str, Any]] = []
        for recorded in folder.read_requests():
            self._requests.append(request := _without(recorded.request, ignore))
            self._replies[key_of(request)] += recorded.replies
        self._unused = {key: iter(replies) for key, replies in self._replies.items()}
        self._played = {reply.id: asyncio.Event() for replies in self._replies.values() for reply in replies}
        self._by_token: dict[str, RecordedReply] = {}

    async def call(self, model_id: str, input: Any, ctx: DispatchContext) -> DispatchResult:
        request = _without(await describe_request(model_id, input, ctx, ctx.policy.secrets), self._ignore)
        key = key_of(request)
        reply = self._by_token.get(ctx.call_token) or next(self._unused.get(key, iter(())), None)
        if reply is None:
            raise self._missing(model_id, self._explain(request))
        self._by_token[ctx.call_token] = reply
        if reply.output is None and reply.error is None:
            await asyncio.sleep(_WAIT_SECONDS)
            raise self._missing(model_id, "The recorded call was cancelled before it replied, and this one was not.")
        try:
            return await play(reply, self._folder, ctx)
        except OutputError as error:
            if error.code == "RECORDING_DAMAGED":
                self.failure = self.failure or error
            raise
        finally:
            if reply.after in self._played:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._played[reply.after].wait(), _WAIT_SECONDS)
            self._played[reply.id].set()

    def _missing(self, model_id: str, cause: str) -> OutputError:
        problem = f"{self._folder.path} has no reply for this request to {model_id}. {cause}"
        error = _final_error(f"{problem}\nIf the request is right, add it with record_models.", "RECORDING_MISSING")
        self.failure = self.failure or error
        return error

    def _explain(self, request: dict[str, Any]) -> str:
        if replies := self._replies.get(key_of(request)):
            return f"It was made more often than in the recording, which has {len(replies)}."
        if not self._replies:
            return "The recording has no requests."
        asked = dict(_fields(request))
        nearest = min((dict(_fields(recorded)) for recorded in self._requests), key=partial(_distance, asked))
        paths = _differing(asked, nearest)
        lines = [_difference(path, nearest.get(path), asked.get(path)) for path in paths[:_MAX_DIFFERENCES]]
        lines += [f"  and {len(paths) - len(lines)} more"] if len(paths) > len(lines) else []
        return "\n".join(["The nearest recorded request differs in:", *lines])


def _final_error(message: str, code: str, details: Any = None, cost: float | None = 0.0) -> OutputError:
    """Return an `OutputError`, the only error after which no policy retries the call or tries another model."""
    error = OutputError(message, code=code, details=details)
    vars(error)["cost"] = cost
    return error


def _without(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without(item, names) for name, item in value.items() if name not in names}
    return [_without(item, names) for item in value] if isinstance(value, list) else value


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path and the JSON text of each scalar or empty container in a value."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _fields(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _fields(item, f"{path}[{index}]")
    else:
        yield path, json.dumps(value, ensure_ascii=False)


def _differing(one: dict[str, str], other: dict[str, str]) -> list[str]:
    return [path for path in one | other if one.get(path) != other.get(path)]


def _distance(asked: dict[str, str], recorded: dict[str, str]) -> tuple[bool, float]:
    """Score two requests. Each differing field counts 1, minus the share of words that its values have in common."""
    paths = _differing(asked, recorded)
    words = ((asked.get(path, "").strip('"').split(), recorded.get(path, "").strip('"').split()) for path in paths)
    return "capability" in paths, sum(1 - SequenceMatcher(None, *pair).quick_ratio() for pair in words)


def _difference(path: str, recorded: str | None, asked: str | None) -> str:
    common = sum(takewhile(bool, map(eq, recorded or "", asked or "")))
    start = max(common - _EXCERPT_CHARACTERS // 2, 0)

    def excerpt(text: str | None) -> str:
        end = start + _EXCERPT_CHARACTERS
        return "(absent)" if text is None else "..." * (start > 0) + text[start:end] + "..." * (len(text) > end)

    return f"  {path}\n    recorded:  {excerpt(recorded)}\n    requested: {excerpt(asked)}"
