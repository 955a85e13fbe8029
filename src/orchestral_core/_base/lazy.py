"""Defers the import of modules that a plain job never needs.

A module that is always loaded writes such a name as `core.Name`, since importing the name would load its module.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# None of these modules may define an exception: a replay finds the class of a stored one only if it is loaded.
_DEFERRED = {
    "_agents.chat": "ChatInput ChatMessage ChatOutput ChatToolCall ChatUsage ToolDescriptor",
    "_agents.chat_pattern": "CHAT_PATTERN CHAT_PATTERN_ID",
    "_agents.definition": (
        "AGENT_FINISH_TOOL_NAME DEFAULT_AGENT_FINISH_SPEC AgentEnvelope AgentFinish AgentInput AgentLoop AgentUsage"
        " DefaultAgentFinishInputs DefaultAgentFinishOutputs Deliverable FinishFacts agent_input_schema"
        " default_agent_finish_compose"
    ),
    "_agents.dispatch_target": (
        "Audience DispatchRefusal DispatchTarget is_exposed look_up_pattern resolve_dispatch_target"
    ),
    "_agents.host_tools": "PORTABLE_TOOL_NAME HostTool ToolContext tool",
    "_agents.steering": "Gate Modifier ToolHook ToolRequest ToolResult Turn Used Verdict",
    "_agents.tool_catalog": (
        "DISPATCH_PATTERN_TOOL_NAME FIND_PATTERN_TOOL_NAME DeriveSchema DispatchPatternInput FindPatternInput"
        " build_always_load_descriptors build_catalog_descriptors build_finish_descriptor describe_tool shown_schema"
    ),
    "_assets.index": "AssetAnnotation AssetEvent AssetIndex AssetIndexEntry build_asset_index index_from_records",
    "_assets.projection": "ProjectedAsset project_assets_for_model project_tool_output_for_model",
    "_assets.resolution": "Resolution ResolutionError resolution_failure resolve_asset_references",
    "_assets.sanitising": "Stripped sanitize_tool_output",
    "_assets.transcript": "TranscriptSegment TranscriptWord",
    "_base.reply_text": "json_values without_reasoning",
    "_base.text": "WORD_JOINER clusters escape_subrip",
    "_jobs.envelopes": "DispatchEnvelope MetaEnvelope",
    "_jobs.middleware": "Continue Middleware Reject ShortCircuit",
    "_jobs.spend": "LedgerEntry Spend SpendRow sum_costs",
    "_models.explanation": "RoutingCandidate RoutingExplanation RoutingOutcome format_routing_explanation",
    "_patterns.ask": (
        "Ask AskOptions AskUser AskUserChoiceAnswer AskUserChoicePayload AskUserConfirmAnswer AskUserConfirmPayload"
        " AskUserFieldValue AskUserFormAnswer AskUserFormField AskUserFormPayload AskUserOption build_ask_user_facade"
    ),
    "_patterns.lifting": "FromSlot Lift derive_capabilities derive_llm_facing_input_schema",
    "_patterns.manifest": "ManifestResult OrchestralManifest OrchestralManifestPattern SkippedPattern host_operation",
    "record._rows": "REDACTED SEAL job_to_row row_before_its_end row_to_job session_key without_seals",
    "record._store": "job_not_found",
}
_MODULE_OF = {name: module for module, names in _DEFERRED.items() for name in names.split()}


def lazy_getattr(namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that imports a deferred name, within the module's `__all__` if it has one."""

    def find(name: str) -> Any:
        if name not in _MODULE_OF or name not in namespace.get("__all__", _MODULE_OF):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, getattr(import_module(f"orchestral_core.{_MODULE_OF[name]}"), name))

    return find
