"""The `chat` capability as a pattern."""

from .._patterns.kinds import AtomicPattern, Primary, Tool
from .chat import ChatInput, ChatOutput

CHAT_PATTERN_ID = "chat"

CHAT_PATTERN: AtomicPattern[ChatInput, ChatOutput] = AtomicPattern(
    id=CHAT_PATTERN_ID,
    description="One turn of a language model that may call tools.",
    primary=Primary(tool=Tool(description="Take one turn in a conversation.", inputs=ChatInput)),
    outputs=ChatOutput,
    exposure="no-tool",
)
"""Every runtime has this pattern built in, so it does not need to be registered."""
