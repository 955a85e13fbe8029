"""The contract of a router, which chooses the model for a capability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from pydantic import ConfigDict

from .._base.schema import Maybe, WireModel
from .capability import ModelCapability, Tier

UnsatisfiableReason: TypeAlias = Literal[
    "no-model-in-catalog", "not-enabled", "all-excluded", "tag-mismatch", "tier-mismatch"
]


class ResolveContext(WireModel):
    """The host's wishes for one request. Models are named `provider:model_id`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pinned_model: Maybe[str] = None
    ranked_models: Maybe[list[str]] = None
    exclude_model: Maybe[list[str]] = None
    prefer_provider: Maybe[str] = None
    exclude_provider: Maybe[list[str]] = None
    tier: Maybe[Tier] = None
    fallback_depth: Maybe[int] = None
    """Further models to try after the first. The runtime reads it; routers do not."""


@dataclass(frozen=True, slots=True)
class Satisfiability:
    """Whether any model can serve a request, and which."""

    ok: bool
    candidates: Sequence[ModelCapability] = ()
    reason: UnsatisfiableReason | None = None


class CapabilityRouter(Protocol):
    """Chooses models. A router may also have `explain`, with the same arguments."""

    def check_satisfiable(self, capability: str, required_tags: Sequence[str], ctx: ResolveContext) -> Satisfiability:
        """The candidates, without choosing."""

    def resolve(self, capability: str, required_tags: Sequence[str], ctx: ResolveContext) -> ModelCapability:
        """The model to call. Raises a `RoutingError` if there is none."""
