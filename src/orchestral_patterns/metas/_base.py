"""Field types and a factory that the catalog's metas share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import Field

from orchestral_core import ExecutionContext, MetaPattern, Omittable, PatternFn, meta

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

Style: TypeAlias = Annotated[Omittable[str], Field(description="The look to aim for, such as 'warm 35mm film'.")]
Confirm: TypeAlias = Annotated[bool, Field(description="Ask before paying for the renders.")]
MaxShots: TypeAlias = Annotated[int, Field(ge=1, le=24, description="A plan with more shots is refused.")]
Requirement: TypeAlias = Annotated[Omittable[str], Field(description="Wishes for pace, framing or mood.")]


def pipeline(
    id: str,
    compose: Callable[[InputT, ExecutionContext], Awaitable[OutputT]],
    *,
    steps: Sequence[PatternFn[Any, Any]] | Callable[[InputT], Sequence[PatternFn[Any, Any]]],
    names: Mapping[str, PatternFn[Any, Any] | None],
    **options: Any,
) -> MetaPattern[InputT, OutputT]:
    """Create a meta in the catalog's namespace, declaring the steps that it may run.

    `names` has the id of each step with its pattern, or with `None` if that varies.
    """

    def planned(input: InputT) -> list[str]:
        return [step.pattern_id for step in (steps(input) if callable(steps) else steps)]

    named = {name: step.pattern_id if step else "" for name, step in names.items()}
    return meta(id, namespace="meta-pipelines", planned_dispatches=planned, named_steps=named, **options)(compose)
