"""The checks and warnings that apply when a pattern is registered."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._agents.definition import DEFAULT_AGENT_FINISH_SPEC, DefaultAgentFinishOutputs
from .._agents.host_tools import HostTool
from .._base.errors import RegistryError
from .audit import audit_outputs_schema
from .execution import PatternFn
from .kinds import AgentPattern, Pattern, PatternKind
from .listing import FIRST_PARTY_NAMESPACES

_OWN_TOOLS = ("find_pattern", "dispatch_pattern", "complete_task")
KIND_RULE = "A meta's id starts with meta_, an agent's with agent_, and an atomic's with neither."
_BOUND_THEM = (
    "The pattern works, but these output strings could flood a language model that calls it. "
    "Give each a limit, as in `text: str = Field(max_length=2000)`."
)
_TYPE_THEM = (
    "The pattern works, but these outputs could hold anything, and so flood a language model that calls it. "
    "Give each a type other than Any, with a max_length on its strings."
)


def kind_of_id(pattern_id: str) -> PatternKind:
    """Return the kind of pattern that an id's prefix implies."""
    return "meta" if pattern_id.startswith("meta_") else "agent" if pattern_id.startswith("agent_") else "atomic"


def short_name(pattern_id: str) -> str:
    """Return the part of the id after its last slash."""
    return pattern_id.rpartition("/")[2]


def not_a_pattern(value: object) -> RegistryError:
    """Build the error for a value that was passed as a pattern but is not one."""
    if isinstance(value, list | tuple):
        message = "a list is not a pattern. Unpack it, as in patterns=[*atomic_patterns(), mine]."
    elif isinstance(value, PatternFn):
        message = (
            f"this is the step function of {value.pattern_id}. Register its pattern instead, from atomic_patterns()."
        )
    else:
        message = f'{value!r:.100} is not a pattern. Call its factory, or decorate the function with @meta("meta_...").'
    return RegistryError(message, code="PATTERN_INVALID")


def stored_form(pattern: Pattern) -> Pattern:
    """Return the pattern as a registry stores it: without alternatives, and with a default `finish` for an agent."""
    if isinstance(pattern, AgentPattern):
        _check_agent(pattern)
        if pattern.outputs is None:
            pattern = replace(pattern, finish=DEFAULT_AGENT_FINISH_SPEC, outputs=DefaultAgentFinishOutputs)
    return replace(pattern, alternatives=()) if pattern.alternatives else pattern


def _check_agent(agent: AgentPattern[Any, Any]) -> None:
    loop = agent.loop
    finish, extractor, outputs = (part is not None for part in (agent.finish, loop.output_extractor, agent.outputs))
    if not all(isinstance(tool, HostTool) for tool in loop.tools):
        raise RegistryError(f"{agent.id} has a plain function among its tools. Add @tool.", code="PATTERN_INVALID")
    names = [tool.name for tool in loop.tools]
    if strays := [tool for tool in loop.async_tool_pattern_ids or () if tool not in loop.tool_pattern_ids]:
        code, fault = "ASYNC_TOOL_PATTERN_ID_NOT_IN_TOOL_LIST", f"async tools {strays}. Add them to tool_pattern_ids"
    elif len({*names, *loop.tool_pattern_ids, *_OWN_TOOLS}) < len(names) + len({*loop.tool_pattern_ids, *_OWN_TOOLS}):
        code, fault = "AGENT_TOOL_NAME_CONFLICT", f"a duplicate tool name in {names}. Rename one with name= or prefix="
    elif finish and extractor:
        code, fault = "AGENT_FINISH_EXTRACTOR_CONFLICT", "both a finish and an output_extractor. Keep one"
    elif finish and not outputs:
        code, fault = "AGENT_FINISH_REQUIRES_OUTPUTS", "a finish but no outputs. Set outputs to the result's type"
    elif extractor and not outputs:
        code, fault = "AGENT_EXTRACTOR_REQUIRES_OUTPUTS", "an output_extractor but no outputs. Declare what it returns"
    elif outputs and not (finish or extractor):
        code, fault = "AGENT_OUTPUTS_REQUIRES_FINISH", "outputs but no way to produce them. Add a finish, or drop them"
    else:
        return
    raise RegistryError(f"{agent.id} has {fault}.", code=code)


def warnings_for(pattern: Pattern) -> Iterator[tuple[str, str, str | None]]:
    """Yield the code, text and remedy of each warning. The remedy is `None` if the text already includes it."""
    if pattern.outputs is not None:
        audit = audit_outputs_schema(pattern.outputs)
        if audit.unbounded:
            yield "OUTPUTS_UNBOUNDED_FIELDS", ", ".join(audit.unbounded), _BOUND_THEM
        if audit.not_traversed:
            yield "OUTPUTS_UNAUDITED_FIELDS", ", ".join(audit.not_traversed), _TYPE_THEM
    if pattern.kind == "atomic" and pattern.id not in FIRST_PARTY_NAMESPACES:
        vendor, _, name = pattern.id.partition("__")
        if not (vendor and name):
            text = "name it <vendor>__<name>, so that it cannot clash with another package's capability"
            yield "CAPABILITY_NOT_NAMESPACED", text, None
