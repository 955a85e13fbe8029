"""The two ways in which a router finds no model to call."""

from collections.abc import Sequence

from .._base.errors import RoutingError
from .._models.router import UnsatisfiableReason

_REMEDIES: dict[UnsatisfiableReason, str] = {
    "no-model-in-catalog": "Add a model that declares it, and list that model in ranked_models if you pass a ranking.",
    "not-enabled": "Enable one of the models that declare it, in get_capability_order.",
    "all-excluded": "Every model that declares it is excluded or has failed. Add another, or lift an exclusion.",
    "tag-mismatch": "Add a model that has every one of the tags.",
    "tier-mismatch": "Add a model of that tier, or ask for another tier.",
}


class NoModelForCapabilityError(RoutingError, tag="no-model"):
    """No model is left for a capability. `reason` names the last filter that any model reached."""

    code = "NO_MODEL_FOR_CAPABILITY"

    def __init__(
        self, cap: str, required_tags: Sequence[str], reason: UnsatisfiableReason, remedy: str | None = None
    ) -> None:
        self.cap = cap
        self.required_tags = list(required_tags)
        self.reason = reason
        tags = f" with the tags {self.required_tags}" if required_tags else ""
        super().__init__(
            f"no model can serve {cap}{tags} ({reason}). {remedy or _REMEDIES[reason]}",
            details={"capability": cap, "requiredTags": list(required_tags), "reason": reason},
        )


class ModelExcludedError(RoutingError, tag="model-excluded"):
    """The pinned model, `model_str`, is not among the candidates. No other is chosen in its place."""

    code = "MODEL_EXCLUDED"

    def __init__(
        self,
        model_str: str,
        *,
        capability: str,
        required_tags: Sequence[str] = (),
        exclude_model: Sequence[str] = (),
        candidates: Sequence[str] = (),
    ) -> None:
        self.model_str = model_str
        self.diagnostic = {
            "capability": capability,
            "requiredTags": list(required_tags),
            "excludedByRetry": model_str in exclude_model,
            "excludeModel": list(exclude_model),
            "candidates": list(candidates),
        }
        why = "is excluded or has failed" if model_str in exclude_model else "is not a candidate"
        super().__init__(
            f"the pinned model {model_str} {why} for {capability}. Drop the pin, or pin one of {list(candidates)}.",
            details={"diagnostic": self.diagnostic},
        )
