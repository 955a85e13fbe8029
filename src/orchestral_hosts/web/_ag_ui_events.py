"""Translating a job's events into AG-UI events. Nothing here does I/O."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, TypeAlias
from urllib.parse import quote

from orchestral_core import AGENT_FINISH_TOOL_NAME, AskRequest, Asset, Job, JobEvent, JobFailed, to_json
from orchestral_core._internal import CHAT_PATTERN_ID, dump_json, listed_assets
from orchestral_core.media import MEDIA_ID

from .._files import offered_asset
from .._questions import standard_kind

AgUiEvent: TypeAlias = dict[str, Any]

_PART_TYPES = ("image", "audio", "video")
_FIELD_TYPES = {"text": "string", "select": "string", "number": "number", "boolean": "boolean"}


class AgUiTranslator:
    """Translates the events of one job for one AG-UI run.

    It tracks the messages that the client holds, starting with those in its request. Message ids are derived from the
    job's key, so a client that reconnects, or retries a failed job, is sent only what it lacks. Streamed text is not
    stored and can be incomplete, so it is reconciled with the recorded text when its turn ends.
    """

    def __init__(
        self, thread_id: str, run_id: str, messages: Iterable[dict[str, Any]], assets_url: str, *, has_parts: bool
    ) -> None:
        """`has_parts` says whether the client accepts media in a tool's result, which came with protocol 1.0."""
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._messages = {message["id"]: message for message in messages}
        self._assets_url = assets_url
        self._has_parts = has_parts
        self._streams: dict[str, list[str]] = {}
        self._steps: dict[str, None] = {}
        self._turns: dict[str, str] = {}
        """The message of each agent's latest turn, which holds its tool calls."""

    def started(self) -> AgUiEvent:
        return {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}

    def job_found(self, job_id: str) -> AgUiEvent:
        return {"type": "CUSTOM", "name": "orchestral.job", "value": {"id": job_id}}

    def translate(self, event: JobEvent) -> Iterator[AgUiEvent]:
        job, path = event.job, event.path or ""
        is_turn = path.rpartition("/")[2].startswith(f"{CHAT_PATTERN_ID}#")
        prefix = hashlib.sha256(job.idempotency_key.encode()).hexdigest()[:24]
        match event.type.removeprefix("job:"):
            case "delta" if event.text and (is_turn or not path):  # a meta's other steps do not speak to the user
                yield from self._stream(f"{prefix}:{path}", event.text)
            case "usage":
                turn = f"{path}/{CHAT_PATTERN_ID}#{(event.turn or 1) - 1}".removeprefix("/")
                self._turns[path] = f"{prefix}:{turn}"
                yield from self._say(self._turns[path], event.text or "")
            case "tool-call" if event.tool != AGENT_FINISH_TOOL_NAME:
                yield from self._tool_call(event, f"{prefix}:{path}:{event.call_id}")
            case "tool-result" if event.tool != AGENT_FINISH_TOOL_NAME:
                yield from self._tool_result(event, f"{prefix}:{path}:{event.call_id}")
            case "step-started" if not is_turn:
                yield from self._start_step(path)
            case "step" | "step-failed" if not is_turn:
                yield from self._start_step(path)  # it was reused, or began in the run before an interrupt
                del self._steps[path]
                yield {"type": "STEP_FINISHED", "stepName": path}
            case "completed":
                yield from self._say(f"{prefix}:", self._final_text(job.output))
                yield from self._finish({"type": "success"}, result=job.output)
            case "cancelled":
                yield from self._finish({"type": "cancelled"})
            case "failed" | "stale":
                error = job.error or JobFailed(job)
                yield from self.failed(error.code, error.message)

    def interrupted(self, job: Job, seq: int, handles: Mapping[str, Asset]) -> Iterator[AgUiEvent]:
        """End the run with the job's open questions. Each id carries `seq`, from which the next run continues."""
        interrupts = [{"id": f"{each.id}@{seq}", **self._interrupt(each, handles)} for each in job.waiting]
        return self._finish({"type": "interrupt", "interrupts": interrupts})

    def failed(self, code: str, message: str) -> Iterator[AgUiEvent]:
        yield from self._close_all()
        yield {"type": "RUN_ERROR", "code": code, "message": message}

    def _finish(self, outcome: dict[str, Any], result: Any = None) -> Iterator[AgUiEvent]:
        yield from self._close_all()
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, **_without_none(result=result)}

    def _close_all(self) -> Iterator[AgUiEvent]:
        for id in list(self._streams):
            yield self._end_stream(id)
        yield from ({"type": "STEP_FINISHED", "stepName": name} for name in reversed(self._steps))

    def _start_step(self, name: str) -> Iterator[AgUiEvent]:
        if name not in self._steps:
            self._steps[name] = None
            yield {"type": "STEP_STARTED", "stepName": name}

    def _assistant_message(self, id: str) -> dict[str, Any]:
        return self._messages.setdefault(id, {"id": id, "role": "assistant"})

    def _text_of(self, id: str) -> str:
        return "".join(self._streams.get(id) or [str(self._messages.get(id, {}).get("content") or "")])

    def _stream(self, id: str, delta: str) -> Iterator[AgUiEvent]:
        if id not in self._streams:
            self._assistant_message(id)
            self._streams[id] = [self._text_of(id)]
            yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}
        self._streams[id].append(delta)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": delta}

    def _end_stream(self, id: str) -> AgUiEvent:
        self._messages[id]["content"] = "".join(self._streams.pop(id))
        return {"type": "TEXT_MESSAGE_END", "messageId": id}

    def _say(self, id: str, text: str) -> Iterator[AgUiEvent]:
        """Complete a message, so that the client ends up with exactly `text`."""
        sent = self._text_of(id)
        if text.startswith(sent) and text != sent:
            yield from self._stream(id, text.removeprefix(sent))
        if id in self._streams:
            yield self._end_stream(id)
        if not text.startswith(sent):  # deltas were missed, or came from a try that failed
            self._assistant_message(id)["content"] = text
            yield self._snapshot()

    def _snapshot(self) -> AgUiEvent:
        for id, parts in self._streams.items():
            self._messages[id]["content"] = "".join(parts)
        return {"type": "MESSAGES_SNAPSHOT", "messages": to_json(list(self._messages.values()))}

    def _tool_call(self, event: JobEvent, id: str) -> Iterator[AgUiEvent]:
        message = self._assistant_message(self._turns.get(event.path or "", f"{id}:message"))
        calls, arguments = message.get("toolCalls") or [], dump_json(event.input)
        call = {"id": id, "type": "function", "function": {"name": event.tool, "arguments": arguments}}
        if (held := next((each for each in calls if each["id"] == id), None)) is None:
            message["toolCalls"] = [*calls, call]
            names = {"toolCallName": event.tool, "parentMessageId": message["id"]}
            yield {"type": "TOOL_CALL_START", "toolCallId": id, **names}
            yield {"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments}
            yield {"type": "TOOL_CALL_END", "toolCallId": id}
        elif held.get("function") != call["function"]:  # the turn was taken again, and some providers reuse ids
            held.update(call)
            yield self._snapshot()

    def _tool_result(self, event: JobEvent, call_id: str) -> Iterator[AgUiEvent]:
        id, content = f"{call_id}:result", dump_json(event.output)
        media = [
            {"type": kind if kind in _PART_TYPES else "document", "source": {"type": "url", "value": url}}
            for kind, url in self._links(to_json(event.assets or []))
        ]
        parts = [{"type": "text", "text": content}, *media] if media and self._has_parts else content
        fields = {"role": "tool", "toolCallId": call_id, "content": parts}
        held, self._messages[id] = self._messages.get(id), {"id": id, **fields}
        if held is None:
            yield {"type": "TOOL_CALL_RESULT", "messageId": id, **fields}
        elif held.get("content") != parts:  # a call that had failed was tried again
            yield self._snapshot()

    def _final_text(self, output: Any) -> str:
        """An assistant's message can hold only text, so media is linked in Markdown, which chat front ends render."""
        fields = output if isinstance(output, dict) else {}
        texts = [text for text in (fields.get("summary"), fields.get("text")) if isinstance(text, str)]
        links = [
            f"![image]({url})" if kind == "image" else f"[{kind if kind in _PART_TYPES else 'file'}]({url})"
            for kind, url in self._links(listed_assets(output))
        ]
        return "\n\n".join(filter(None, [*texts[:1], *links]))

    def _links(self, assets: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
        """Return the modality and the URL of each asset that has a URL."""
        for asset in assets:
            if MEDIA_ID.fullmatch(asset["assetId"]):
                yield asset["modality"], self._assets_url + asset["assetId"]
            elif str(asset.get("url")).startswith(("https://", "http://")):
                yield asset["modality"], quote(asset["url"], safe="%/:?#@!$&*+,;=")

    def _interrupt(self, question: AskRequest, handles: Mapping[str, Asset]) -> dict[str, Any]:
        kind, payload = standard_kind(question), question.payload
        texts = [payload.get(key) for key in ("title", "body")] if isinstance(payload, dict) else []
        offered = filter(None, map(offered_asset, payload["options"] if kind == "choice" else ()))
        ids = {value: handles[value].asset_id if value in handles else value for value in offered}
        media = {value: self._assets_url + id for value, id in ids.items() if MEDIA_ID.fullmatch(id)}
        expiry = None if question.deadline is None else datetime.fromtimestamp(question.deadline / 1000, UTC)
        return _without_none(
            reason="confirmation" if kind == "confirm" else "input_required",
            message="\n\n".join(text for text in texts if isinstance(text, str)) or question.kind,
            responseSchema=kind and _answer_schema(kind, payload),
            expiresAt=expiry and expiry.isoformat(timespec="milliseconds"),
            metadata={"kind": question.kind, "payload": payload, "media": media},
        )


def _answer_schema(kind: str, payload: dict[str, Any]) -> dict[str, Any]:
    value: dict[str, Any]
    if kind == "confirm":
        key, value = "confirmed", {"type": "boolean"}
    elif kind == "choice":
        options = [{"const": option["value"], "title": option["label"]} for option in payload["options"]]
        key, value = "chosen", {"type": "string", "anyOf": options}
    else:
        fields = {
            each["key"]: _without_none(type=_FIELD_TYPES[each["type"]], title=each["label"], default=each.get("value"))
            for each in payload["fields"]
        }
        key, value = "values", {"type": "object", "properties": fields}
    return {"type": "object", "properties": {key: value}, "required": [key]}


def _without_none(**fields: Any) -> dict[str, Any]:
    """Drop null fields. The protocol omits optional fields, and clients reject a null."""
    return {name: value for name, value in fields.items() if value is not None}
