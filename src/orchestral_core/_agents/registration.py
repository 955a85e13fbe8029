"""The checks and defaults that apply when an agent is registered."""

from dataclasses import replace
from typing import Any

from .._base.errors import RegistryError
from .._patterns.kinds import AgentPattern
from .definition import DEFAULT_AGENT_FINISH_SPEC, DefaultAgentFinishOutputs
from .host_tools import HostTool

_OWN_TOOLS = ("find_pattern", "dispatch_pattern", "complete_task")


def stored_agent(agent: AgentPattern[Any, Any]) -> AgentPattern[Any, Any]:
    """Check an agent, and return it with the default `finish` if it declares no outputs."""
    _check_agent(agent)
    if agent.outputs is None:
        return replace(agent, finish=DEFAULT_AGENT_FINISH_SPEC, outputs=DefaultAgentFinishOutputs)
    return agent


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
