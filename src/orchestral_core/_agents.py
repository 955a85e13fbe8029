"""The parts of an agent pattern: its loop, and how it finishes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from ._assets import AssetId, ResolvedAssetRef
from ._callbacks import MaybeAwaitable
from ._dispatch import DispatchContext
from ._schema import Maybe, Omittable, Schema, WireModel

AGENT_FINISH_TOOL_NAME = "complete_task"


@dataclass(frozen=True, kw_only=True)
class AgentLoop:
    """What an agent's language model is told, and which patterns it may run."""

    system: str | Callable[[Any, DispatchContext], MaybeAwaitable[str]]
    """The system prompt, or a function of the input and a context that has no assets."""
    tool_pattern_ids: Sequence[str] = ()
    async_tool_pattern_ids: Sequence[str] = ()
    """If not empty, the tools that remain when the pattern's `default_execution_mode` is `async`."""
    model_tags: Sequence[str] = ()
    abort_mode: Literal["inherit", "independent"] = "inherit"
    """Whether cancelling the parent job cancels the agent."""
    output_extractor: Callable[[str], Any] | None = None
    """Makes the output from the model's last text, in place of a finish tool."""
    inherit_parent_assets: bool = False


class AgentUsage(WireModel):
    """What an agent's model turns have used."""

    total_tokens: Maybe[int] = None


class Deliverable(ResolvedAssetRef):
    """An asset that an agent hands over when it finishes."""

    slot: str = "deliverables"
    label: Maybe[str] = None


@dataclass(frozen=True, kw_only=True)
class FinishFacts:
    """What the runtime knows of a run, beside what the model said."""

    step_count: int
    deliverables: Sequence[Deliverable] = ()
    usage: AgentUsage | None = None


@dataclass(frozen=True, kw_only=True)
class AgentFinish:
    """The input of an agent's finish tool, and a pure function from that payload to the agent's output."""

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
    """The model's summary, with the deliverables in the order that it named them."""
    assets = [DeliveredAsset(asset_id=d.asset_id, modality=d.modality, label=d.label) for d in facts.deliverables]
    summary = DefaultAgentFinishInputs.model_validate(payload).summary
    return DefaultAgentFinishOutputs(assets=assets, summary=summary, step_count=facts.step_count)


DEFAULT_AGENT_FINISH_SPEC = AgentFinish(inputs=DefaultAgentFinishInputs, compose=default_agent_finish_compose)
"""The finish of an agent that has no `outputs`, `finish` or `output_extractor`."""
