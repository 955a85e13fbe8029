"""The parts of an agent pattern: its loop, its input, and how it finishes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_snake

from .._assets.types import AssetId, ResolvedAssetRef
from .._base.callbacks import MaybeAwaitable
from .._base.errors import RegistryError
from .._base.schema import Maybe, Omittable, Schema, WireModel
from .._jobs.policy import AgentLimits
from .._models.context import DispatchContext

if TYPE_CHECKING:
    from .host_tools import HostTool
    from .steering import Gate, Modifier, ToolHook

AGENT_FINISH_TOOL_NAME = "complete_task"


@dataclass(frozen=True, kw_only=True)
class AgentLoop:
    """An agent's instructions, and the patterns and tools that it may use.

    ```python
    AgentLoop(system="You make pictures.", tool_pattern_ids=["text-to-image"], limits=AgentLimits(max_turns=10))
    ```
    """

    system: str | Callable[[Any, DispatchContext], MaybeAwaitable[str]]
    """The system prompt, or a function of the input and a context that has no assets."""
    tool_pattern_ids: Sequence[str] = ()
    async_tool_pattern_ids: Sequence[str] = ()
    """If not empty, the tools that remain when the pattern's `default_execution_mode` is `async`."""
    model_tags: Sequence[str] = ()
    abort_mode: Literal["inherit", "independent"] = "inherit"
    """Whether cancelling the parent job cancels the agent."""
    output_extractor: Callable[[str], Any] | None = None
    """Builds the output from the model's last text, instead of from a finish tool."""
    reply_schema: Schema = None
    """With an `output_extractor`: the schema that the model's last text is asked to follow."""
    inherit_parent_assets: bool = False
    """Whether the run starts with every asset of its session."""
    tools: Sequence[HostTool[..., Any]] = ()
    gates: Sequence[Gate] = ()
    modifiers: Sequence[Modifier] = ()
    after_tool: Sequence[ToolHook] = ()
    """Hooks that run, in order, after each pattern or host tool, and may replace its result."""
    limits: AgentLimits = field(default_factory=AgentLimits)


class AgentInput(WireModel):
    """A task for an agent."""

    model_config = ConfigDict(extra="allow")

    description: str = Field(min_length=1, description="The task in a few words, as a title.")
    prompt: str = Field(min_length=1, description="The whole task. The agent sees nothing else of this conversation.")
    references: Omittable[dict[str, str | list[str]]] = Field(None, description="Handles of media to use, by slot.")


def agent_input_schema(extra: type[BaseModel] | None = None) -> type[AgentInput]:
    """Return `AgentInput` extended with the fields of `extra`, which must not redeclare any of its fields."""
    if extra is None:
        return AgentInput
    names = {to_snake(key) for name, info in extra.model_fields.items() for key in (name, info.alias or name)}
    if taken := sorted(names & AgentInput.model_fields.keys()):
        message = f"every agent's input already has a field {taken[0]!r}. Rename yours."
        raise RegistryError(message, code="AGENT_INPUT_RESERVED_FIELD")
    schema: Any = create_model(extra.__name__, __base__=(extra, AgentInput), __doc__=extra.__doc__)
    return schema  # type: ignore[no-any-return]


class AgentUsage(WireModel):
    """The tokens that an agent's turns have used."""

    total_tokens: Maybe[int] = None


class AgentEnvelope(WireModel):
    """A summary of an agent's run. Pass `run_id` as `resume_from_run_id` to continue the conversation."""

    pattern_id: str
    status: Literal["completed", "errored"]
    text: str
    total_tool_use_count: int
    """The number of calls to patterns and host tools that succeeded."""
    total_duration_ms: int
    run_id: str
    transcript_id: str
    usage: Maybe[AgentUsage] = None
    error_message: Maybe[str] = None


class Deliverable(ResolvedAssetRef):
    """An asset that an agent delivers when it finishes."""

    slot: str = "deliverables"
    label: Maybe[str] = None


@dataclass(frozen=True, kw_only=True)
class FinishFacts:
    """What the runtime knows about a run, for `AgentFinish.compose` to use alongside the model's arguments."""

    step_count: int
    deliverables: Sequence[Deliverable] = ()
    usage: AgentUsage | None = None


@dataclass(frozen=True, kw_only=True)
class AgentFinish:
    """How an agent with a custom output finishes.

    `inputs` is the schema of the `complete_task` tool. `compose` is a pure function that builds the agent's output from
    that tool's arguments and the `FinishFacts`.
    """

    inputs: Schema
    compose: Callable[[Any, FinishFacts], Any]


# The input has the output's bounds, so that the model can correct a finish that would fail the paid run.
_Summary = Annotated[str, Field(max_length=4096)]
_Label = Annotated[str, Field(max_length=256)]


class DeliverableHandle(WireModel):
    """One result to hand over."""

    handle: str = Field(min_length=1, description="The handle of the asset, such as image_1.")
    label: Omittable[_Label] = Field(None, description="A few words on what it is.")


class DefaultAgentFinishInputs(WireModel):
    """Report the finished task."""

    summary: _Summary = Field(min_length=1, description="What was done, and anything that could not be.")
    deliverables: list[DeliverableHandle] = Field([], description="The final assets, in order, without drafts.")


class DeliveredAsset(WireModel):
    """An asset in the output of the default finish."""

    asset_id: AssetId
    modality: Annotated[str, Field(max_length=32)]
    label: Omittable[_Label] = None


class DefaultAgentFinishOutputs(WireModel):
    """The output of an agent that declares none of its own."""

    assets: list[DeliveredAsset]
    summary: _Summary
    step_count: Annotated[int, Field(ge=0)]


def default_agent_finish_compose(payload: DefaultAgentFinishInputs, facts: FinishFacts) -> DefaultAgentFinishOutputs:
    """Build the default output: the model's summary, and the deliverables in the order it named them."""
    assets = [DeliveredAsset(asset_id=d.asset_id, modality=d.modality, label=d.label) for d in facts.deliverables]
    summary = DefaultAgentFinishInputs.model_validate(payload).summary
    return DefaultAgentFinishOutputs(assets=assets, summary=summary, step_count=facts.step_count)


DEFAULT_AGENT_FINISH_SPEC = AgentFinish(inputs=DefaultAgentFinishInputs, compose=default_agent_finish_compose)
"""The finish of an agent that has no `outputs`, `finish` or `output_extractor`."""
