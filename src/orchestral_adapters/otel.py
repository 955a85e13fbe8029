"""Spans for jobs, steps and model calls, following OpenTelemetry's GenAI conventions. Needs the `otel` extra."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from orchestral_core import JobError, needs_extra
from orchestral_core.tracing import CallTrace, JobTrace

with needs_extra("otel"):
    from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider, get_tracer

__all__ = ["OtelTracer"]

_CHATS = ("chat", "text-generation")
_PROVIDER_NAMES = {"gemini": "gcp.gemini"}
_OUTPUT_TYPES = {"chat": "text", "text-generation": "text", "automatic-speech-recognition": "text"}
_REQUEST_FIELDS = {
    "maxOutputTokens": "gen_ai.request.max_tokens",
    "temperature": "gen_ai.request.temperature",
    "topP": "gen_ai.request.top_p",
    "topK": "gen_ai.request.top_k",
    "seed": "gen_ai.request.seed",
}


class OtelTracer:
    """Reports a runtime's work to OpenTelemetry. Pass it as `InlineRuntime(tracer=OtelTracer())`.

    It uses the global tracer provider by default. Prompts, replies, error messages and session ids are left out unless
    `capture_content` is true. Secrets are always left out.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None, *, capture_content: bool = False) -> None:
        self._tracer = get_tracer("orchestral", tracer_provider=tracer_provider)
        self._captures = capture_content

    @contextmanager
    def job(self, trace: JobTrace, /) -> Iterator[None]:
        """Open a span for one period of work on a job or a step."""
        name, conventional = _job_operation(trace)
        attributes = {
            "orchestral.pattern.id": trace.pattern_id,
            "orchestral.step": trace.step or None,
            "orchestral.job.continued": trace.continued,
        }
        with self._span(f"{name} {trace.pattern_id}", SpanKind.INTERNAL, trace, attributes | conventional) as span:
            yield
            span.set_attribute("orchestral.job.outcome", trace.outcome)
            self._mark(span, trace.error)

    @contextmanager
    def call(self, trace: CallTrace, /) -> Iterator[None]:
        """Open a client span for a call to a model."""
        operation, input = "chat" if trace.capability in _CHATS else "generate_content", _object(trace.input_json)
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDER_NAMES.get(trace.provider, trace.provider),
            "gen_ai.request.model": trace.model_id,
            "gen_ai.output.type": _output_type(trace.capability, input),
            **{name: _number(input.get(field)) for field, name in _REQUEST_FIELDS.items()},
            "orchestral.pattern.id": trace.capability,
            "orchestral.call.id": trace.call_id,
            "orchestral.call.reattached": trace.reattached,
        }
        with self._span(f"{operation} {trace.model_id}", SpanKind.CLIENT, trace, attributes) as span:
            yield
            if span.is_recording():
                output = _object(trace.output_json or "{}")
                span.set_attributes(_given(_response(trace, output)))
                if self._captures:
                    span.set_attributes(_content(input, output))
                self._mark(span, trace.error)

    @contextmanager
    def _span(
        self, name: str, kind: SpanKind, trace: JobTrace | CallTrace, attributes: Mapping[str, Any]
    ) -> Iterator[Span]:
        shared = {
            "orchestral.job.id": trace.job_id,
            "orchestral.root_job.id": trace.root_job_id,
            "gen_ai.conversation.id": trace.session_id if self._captures else None,
        }
        with self._tracer.start_as_current_span(name, kind=kind, attributes=_given({**attributes, **shared})) as span:
            yield span

    def _mark(self, span: Span, error: JobError | None) -> None:
        if error is not None:
            span.set_attribute("error.type", error.code)
            span.set_status(StatusCode.ERROR, error.message if self._captures else None)  # providers quote prompts


def _job_operation(trace: JobTrace) -> tuple[str, dict[str, Any]]:
    if trace.kind == "agent":
        operation, named = "invoke_agent", "gen_ai.agent.name"
    elif trace.kind == "meta":
        operation, named = "invoke_workflow", "gen_ai.workflow.name"
    elif trace.parent_kind == "agent" and trace.pattern_id != "chat":
        operation, named = "execute_tool", "gen_ai.tool.name"
    else:  # the operation is the call inside it, which must not be counted twice
        return "job" if trace.parent_kind is None else "step", {}
    return operation, {"gen_ai.operation.name": operation, named: trace.pattern_id}


def _output_type(capability: str, input: Mapping[str, Any]) -> str | None:
    made = capability.rpartition("-to-")[2]
    kind = made if made in ("text", "image", "speech", "audio", "video") else _OUTPUT_TYPES.get(capability)
    return "json" if kind == "text" and (input.get("jsonSchema") or input.get("responseFormat") == "json") else kind


def _response(trace: CallTrace, output: Mapping[str, Any]) -> dict[str, Any]:
    usage, reason = output.get("usage"), output.get("finishReason")
    tokens = usage if isinstance(usage, dict) else {}
    return {
        "gen_ai.response.id": trace.request_id,
        "gen_ai.response.finish_reasons": [reason] if isinstance(reason, str) else None,
        "gen_ai.usage.input_tokens": _number(tokens.get("inputTokens")),
        "gen_ai.usage.output_tokens": _number(tokens.get("outputTokens")),
        "orchestral.call.status": trace.status,
        # A later span may attach to an unsettled call, and would count its cost again.
        "orchestral.call.cost_usd": None if trace.status in ("open", "uncertain") else trace.cost,
    }


def _content(input: Mapping[str, Any], output: Mapping[str, Any]) -> dict[str, str]:
    """Return the conventions' message lists as JSON text, since span attributes cannot nest."""
    listed = input.get("messages")
    asked = listed if isinstance(listed, list) else [{"content": input.get("prompt") or input.get("text")}]
    reply = {"role": "assistant", "parts": _parts(output.get("text"), output)}
    content = {
        "gen_ai.system_instructions": _parts(input.get("system"), {}),
        "gen_ai.input.messages": [_message(each) for each in asked if isinstance(each, dict)],
        "gen_ai.output.messages": [reply | {"finish_reason": output.get("finishReason", "stop")}] if output else [],
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in content.items() if value}


def _message(message: Mapping[str, Any]) -> dict[str, Any]:
    role, content = message.get("role", "user"), message.get("content")
    response = {"type": "tool_call_response", "id": message.get("toolCallId"), "response": content}
    return {"role": role, "parts": [response] if role == "tool" else _parts(content, message)}


def _parts(text: object, holder: Mapping[str, Any]) -> list[dict[str, Any]]:
    calls = [
        {"type": "tool_call", "id": call.get("id"), "name": call.get("name"), "arguments": call.get("arguments")}
        for call in holder.get("toolCalls") or ()
    ]
    return [{"type": "text", "content": text}, *calls] if text and isinstance(text, str) else calls


def _object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    return value if isinstance(value, dict) else {}


def _number(value: object) -> float | None:
    """Return the value only if it is a number. An undeclared key may hold anything, including a prompt."""
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
