"""The protocol for routers, which choose the model for a capability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from pydantic import ConfigDict

from .._base.schema import Maybe, WireModel
from .capability import ModelCapability, Tier

SelectionRule: TypeAlias = Literal["pinned", "preferred-provider", "tier", "first-candidate"]
DropReason: TypeAlias = Literal[
    "capability-not-declared", "not-enabled", "not-ranked", "excluded-provider", "excluded-model", "tag-mismatch"
]
UnsatisfiableReason: TypeAlias = Literal[
    "no-model-in-catalog", "not-enabled", "all-excluded", "tag-mismatch", "tier-mismatch"
]


class ResolveContext(WireModel):
    """Preferences that guide a router's choice of model for one request. Model ids are `provider:model_id`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pinned_model: Maybe[str] = None
    """Use exactly this model, or fail."""
    ranked_models: Maybe[list[str]] = None
    """Consider only these models, in this order."""
    exclude_model: Maybe[list[str]] = None
    prefer_provider: Maybe[str] = None
    """Prefer a model from this provider, if there is one."""
    exclude_provider: Maybe[list[str]] = None
    tier: Maybe[Tier] = None
    """Prefer a model of this tier, if there is one."""
    fallback_depth: Maybe[int] = None
    """How many more models to try if the first one fails. The runtime uses this, and routers ignore it."""


@dataclass(frozen=True, slots=True)
class Satisfiability:
    """Whether any model can serve a request: the `candidates` if `ok` is true, otherwise the `reason`."""

    ok: bool
    candidates: Sequence[ModelCapability] = ()
    reason: UnsatisfiableReason | None = None


class CapabilityRouter(Protocol):
    """Chooses the model that serves a capability. Implement it to replace the default routing.

    A router may also provide `explain`, which takes the same arguments and returns a `RoutingExplanation`.
    """

    def check_satisfiable(self, capability: str, required_tags: Sequence[str], ctx: ResolveContext) -> Satisfiability:
        """Return the models that could serve the request, without choosing one."""

    def resolve(self, capability: str, required_tags: Sequence[str], ctx: ResolveContext) -> ModelCapability:
        """Return the model to call. Raises a `RoutingError` if there is none."""
