"""Agents: their gates and modifiers, conversations, the search, and the catalog for other people's agents."""

from ._seam import AgentRun, AgentRunImpl, AgentRunResult, AgentStep, StepToolCall
from ._search import PatternSearch, SearchRequest, create_pattern_search, find_pattern
from ._toolbox import Toolbox

__all__ = [
    "AgentRun",
    "AgentRunImpl",
    "AgentRunResult",
    "AgentStep",
    "PatternSearch",
    "SearchRequest",
    "StepToolCall",
    "Toolbox",
    "create_pattern_search",
    "find_pattern",
]
