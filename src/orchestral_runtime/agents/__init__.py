"""Tools for building agents: gates, modifiers, memory, conversations, search, and a toolbox for other frameworks.

The types that define an agent (`AgentPattern`, `AgentLoop`, `AgentLimits` and `tool`) are in `orchestral_core`.
"""

from .._base.agent_protocols import (
    AgentRun,
    AgentRunImpl,
    AgentRunResult,
    AgentStep,
    PatternSearch,
    SearchRequest,
    StepToolCall,
)
from ._conversation import Conversation
from ._gates import cost_gate, keep_last_messages, permission_gate, token_gate
from ._limits import DEFAULT_LIMITS
from ._memory import Embed, memory_tools
from ._search import QUERY_SYNTAX_HINT, PatternSearchIndex, create_pattern_search, find_pattern
from ._toolbox import Toolbox

__all__ = [
    "DEFAULT_LIMITS",
    "QUERY_SYNTAX_HINT",
    "AgentRun",
    "AgentRunImpl",
    "AgentRunResult",
    "AgentStep",
    "Conversation",
    "Embed",
    "PatternSearch",
    "PatternSearchIndex",
    "SearchRequest",
    "StepToolCall",
    "Toolbox",
    "cost_gate",
    "create_pattern_search",
    "find_pattern",
    "keep_last_messages",
    "memory_tools",
    "permission_gate",
    "token_gate",
]
