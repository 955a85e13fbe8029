"""`agent_orchestrator`, a general-purpose agent that creates media using the whole catalog."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from orchestral_core import (
    AgentInput,
    AgentLimits,
    AgentLoop,
    AgentPattern,
    AssetKind,
    AssetNeed,
    DefaultAgentFinishOutputs,
    DispatchContext,
    Gate,
    HostTool,
    Modifier,
    Omittable,
    Primary,
    Tool,
    extend_inputs_with_references,
)
from orchestral_core._internal import DEFAULT_AGENT_FINISH_SPEC
from orchestral_core.packages import read_manifest

from .._catalog import FIRST_PARTY_PATTERN_IDS
from ..moves import prompts_version, resolve_prompts, style_tag
from ..plan import PLAN_PATTERN_ID

__all__ = [
    "MANIFEST",
    "ORCHESTRATOR_AGENT_PATTERN_ID",
    "ORCHESTRATOR_DEFAULT_PROMPTS",
    "ORCHESTRATOR_TOOL_PATTERN_IDS",
    "OrchestratorInput",
    "create_orchestrator_agent",
]

MANIFEST = read_manifest(__name__)
"""The manifest that lists the agent, for `PatternRegistry.add_from_manifest`."""

ORCHESTRATOR_AGENT_PATTERN_ID = "agent_orchestrator"
ORCHESTRATOR_TOOL_PATTERN_IDS = tuple(
    id for id in (*FIRST_PARTY_PATTERN_IDS.atomic, *FIRST_PARTY_PATTERN_IDS.meta) if id != PLAN_PATTERN_ID
)
"""The agent's default tools: the ten atomics, and every catalog meta except `meta_plan`."""

_SYSTEM = """\
You produce images, video, audio and text for the task that you are given, by running patterns. Every run costs money.

- Work out the steps first, then take them one by one. Put calls that do not depend on each other in the same turn.
- If one meta pattern covers the task or a part of it, use it rather than building the same from single calls.
- Your own tools are only a part of the catalog. If you can search it, do so before you decide that something cannot \
be done, and to learn a pattern's input.
- You cannot see or hear media. Judge a call by its result, and never caption your own output to check it.
- For an image that the rest depends on, use meta_image-best-of-n.
- To keep characters the same across pictures, use image-to-image with the reference of every character in the \
picture, or meta_storyboard for a whole scene.
- When a call fails, read why. Correct it or take another way; if there is none, report what is missing.
- Name media only by the handles that you have been shown, such as image_1. Never make one up.
- If a STYLE follows, keep to it in everything that you make.
- Finish once, at the end, with a short summary and only the final assets."""

ORCHESTRATOR_DEFAULT_PROMPTS: Mapping[str, str] = {"orchestratorSystem": _SYSTEM}
"""The default prompts, which the `prompts` argument can override."""

_KINDS: tuple[AssetKind, ...] = ("image", "video", "audio")
_NEEDS = tuple(
    AssetNeed(slot=f"{kind}s", modality=kind, cardinality="array", description=f"The {kind} to work from.")
    for kind in _KINDS
)


class OrchestratorInput(AgentInput):
    """A task that takes several kinds of media work."""

    style: Omittable[str] = Field(None, description="A look that everything should share.")


def create_orchestrator_agent(
    *,
    prompts: Mapping[str, str] | None = None,
    tool_pattern_ids: Sequence[str] = ORCHESTRATOR_TOOL_PATTERN_IDS,
    abort_mode: Literal["inherit", "independent"] = "independent",
    tools: Sequence[HostTool[..., Any]] = (),
    gates: Sequence[Gate] = (),
    modifiers: Sequence[Modifier] = (),
    limits: AgentLimits | None = None,
) -> AgentPattern[OrchestratorInput, DefaultAgentFinishOutputs]:
    """Create `agent_orchestrator`, which carries out an open-ended media task by choosing and running patterns.

    Every pattern in `tool_pattern_ids` must be registered before the agent runs. `prompts` overrides entries of
    `ORCHESTRATOR_DEFAULT_PROMPTS`. The other arguments are passed to its `AgentLoop`.
    """
    say = resolve_prompts(ORCHESTRATOR_DEFAULT_PROMPTS, prompts)

    def system(input: OrchestratorInput, ctx: DispatchContext) -> str:
        # Put the variable part last, so that a provider can cache the rest.
        return say["orchestratorSystem"] + style_tag(input.style)

    description = (
        "Hand over an open-ended media task of several steps, where each step depends on how the last turned out. "
        "An agent chooses and runs the patterns, and returns the final assets with a summary."
    )
    inputs = extend_inputs_with_references(ORCHESTRATOR_AGENT_PATTERN_ID, OrchestratorInput, _NEEDS)
    return AgentPattern(
        id=ORCHESTRATOR_AGENT_PATTERN_ID,
        description="A general agent that makes media with the whole catalog.",
        primary=Primary(tool=Tool(description=description, inputs=inputs)),
        outputs=DefaultAgentFinishOutputs,
        finish=DEFAULT_AGENT_FINISH_SPEC,
        version=prompts_version(ORCHESTRATOR_DEFAULT_PROMPTS, say),
        namespace="meta-pipelines",
        exposure={"chatTurn": True, "agentLoop": True},
        exposure_mode="always-load",
        search_hint="delegate a whole creative project or production; figure out the steps for me",
        asset_needs=_NEEDS,
        loop=AgentLoop(
            system=system,
            tool_pattern_ids=tuple(tool_pattern_ids),
            abort_mode=abort_mode,
            tools=tools,
            gates=gates,
            modifiers=modifiers,
            limits=limits or AgentLimits(),
        ),
    )
