"""The `chat` capability: one turn of a language model that may call tools."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from ._envelopes import DispatchEnvelope
from ._json import load_json, to_json
from ._patterns import AtomicPattern, Primary, Tool
from ._schema import Maybe, WireModel
from ._tool_catalog import ToolDescriptor

CHAT_PATTERN_ID = "chat"


class ChatToolCall(WireModel):
    """A call that the model asks for. `arguments` is its own text, which may not be JSON."""

    id: str = ""
    name: str
    arguments: str = "{}"
    signature: Maybe[str] = None
    """Whatever the provider wants back with this call in later turns."""

    def parsed(self) -> dict[str, Any] | None:
        """The arguments, or `None` if they are not a JSON object."""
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


CHAT_PATTERN: AtomicPattern[ChatInput, ChatOutput] = AtomicPattern(
    id=CHAT_PATTERN_ID,
    description="One turn of a language model that may call tools.",
    primary=Primary(tool=Tool(description="Take one turn in a conversation.", inputs=ChatInput)),
    outputs=ChatOutput,
    exposure="no-tool",
)
"""Every runtime knows it, so it needs no registering."""
