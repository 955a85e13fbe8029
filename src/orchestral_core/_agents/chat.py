"""The `chat` capability: one turn of a language model that may call tools."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from .._base.json import load_json, to_json
from .._base.schema import Maybe, WireModel
from .._jobs.envelopes import DispatchEnvelope


class ToolDescriptor(WireModel):
    """A tool's name, description and JSON Schema (2020-12), as they are shown to a language model."""

    name: str
    description: str
    input_schema: dict[str, Any]


class ChatToolCall(WireModel):
    """A call that the model asks for. `arguments` is its own text, which may not be JSON."""

    id: str = ""
    name: str
    arguments: str = "{}"
    signature: Maybe[str] = None
    """Opaque data that the provider needs sent back with this call in later turns."""

    def parsed(self) -> dict[str, Any] | None:
        """Return the parsed arguments, or `None` if they are not a JSON object."""
        try:
            value = to_json(load_json(self.arguments.strip() or "{}"))  # the way back refuses NaN and 1e999
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


class ChatMessage(WireModel):
    """A message. One from a `tool` has the id and the name of its call, and its `content` is JSON."""

    role: Literal["user", "assistant", "tool"]
    content: str = ""
    tool_calls: Maybe[list[ChatToolCall]] = None
    tool_call_id: Maybe[str] = None
    name: Maybe[str] = None


class ChatInput(WireModel):
    """Everything that the model is shown for one turn."""

    model_config = ConfigDict(extra="allow")

    system: str = ""
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ToolDescriptor] = Field(default_factory=list)
    json_schema: Maybe[dict[str, Any]] = None
    """The schema of a reply that calls no tool."""
    max_output_tokens: Maybe[int] = None


class ChatUsage(WireModel):
    """How many tokens a turn read and wrote."""

    input_tokens: Annotated[int, Field(ge=0)]
    output_tokens: Annotated[int, Field(ge=0)]


class ChatOutput(DispatchEnvelope):
    """The model's reply."""

    text: str = ""
    tool_calls: list[ChatToolCall] = Field(default_factory=list)
    usage: Maybe[ChatUsage] = None
