"""Describes what a model can do and how to call it."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from .._base.callbacks import is_async
from .._base.errors import InputError, RoutingError
from .context import Artifact, DispatchContext
from .recovery import Recovery

Modality: TypeAlias = Literal["text", "image", "audio", "video", "embedding"]
Tier: TypeAlias = Literal["fast", "balanced", "premium"]
CapabilitySource: TypeAlias = Literal[
    "provider-default-official", "provider-default-compat", "heuristic", "user", "probed", "untested"
]


class Modalities(NamedTuple):
    """The input and output modalities of a capability."""

    source: Modality
    output: Modality
    inputs: tuple[Modality, ...] = ()
    """Every modality that a call to the built-in pattern can include, counting prompts and references."""


# Order matters: if several capabilities share a source and an output, `derive_capabilities` picks the first.
MODALITIES: Mapping[str, Modalities] = {
    "text-generation": Modalities("text", "text", ("text",)),
    "audio-to-audio": Modalities("audio", "audio"),
    "automatic-speech-recognition": Modalities("audio", "text", ("audio",)),
    "image-to-text": Modalities("image", "text", ("text", "image")),
    "text-to-image": Modalities("text", "image", ("text", "image")),
    "image-to-image": Modalities("image", "image", ("text", "image")),
    "text-to-speech": Modalities("text", "audio", ("text", "audio")),
    "text-to-video": Modalities("text", "video", ("text", "image")),
    "image-to-video": Modalities("image", "video", ("text", "image", "audio", "video")),
    "video-to-video": Modalities("video", "video", ("text", "image", "video")),
    "text-to-audio": Modalities("text", "audio", ("text",)),
    "summarization": Modalities("text", "text"),
    "translation": Modalities("text", "text"),
    "image-segmentation": Modalities("image", "image"),
}

MODEL_SPEC_VERSION = "v1"
SUPPORTED_MODEL_SPEC_VERSIONS = (MODEL_SPEC_VERSION,)


@dataclass(slots=True)
class DispatchResult:
    """The result of an adapter's `call`. `output` is the pattern's output, as a pydantic model or as JSON."""

    output: Any
    artifacts: Sequence[Artifact] = ()
    terminate: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelCapability:
    """A model, together with the adapter function that calls it.

    Most code gets one from a provider's module in `orchestral_adapters`, or from the `@model` decorator.
    """

    provider: str
    model_id: str
    capabilities: Sequence[str]
    """The ids of the atomic patterns that the model can serve, such as `text-to-image`."""
    call: Callable[[Any, DispatchContext], Any]
    """`call(input, ctx)` returns a `DispatchResult` or the output itself. A sync function runs on a worker thread."""
    inputs: Sequence[Modality] = ()
    outputs: Sequence[Modality] = ()
    tags: Sequence[str] = ()
    """Labels for routing. A pattern with `model_tags` uses only the models that have all of them."""
    tier: Tier | None = None
    billed: bool = True
    """Set this to `False` for a model that costs nothing, so that an interrupted call is simply repeated."""
    fake: bool = False
    """Set this to `True` for a test double. Its results are never reused by a runtime that does not have it."""
    secrets: Collection[str] = field(default=(), repr=False)
    """API keys and other strings to redact from stored jobs, events, logs and errors."""
    aclose: Callable[[], Awaitable[None]] | None = None
    """Closes the adapter's clients when the runtime closes. The model must still work if it is called afterwards."""
    preview: Callable[[Any, DispatchContext], Awaitable[Mapping[str, Any]]] | None = None
    """Returns the request that `call` would send without sending it, or raises the error that would prevent it."""
    recovery: Recovery | None = None
    """How to recover a call whose reply was lost: `Resend`, `LookUp` or `Search`."""
    blocking: bool = False
    """Whether a call keeps running after it is cancelled, as on a thread. It is set automatically if `call` is sync."""
    source: CapabilitySource = "user"
    streaming: bool | None = None
    structured_output: bool | None = None
    tool_use: bool | None = None
    context_window: int | None = None
    deprecated: bool | None = None
    provider_options: Mapping[str, Any] | None = None
    provider_options_mode: Literal["official", "custom"] | None = None
    specification_version: str | None = None
    id: str = field(init=False)
    """The full id, `provider:model_id`."""

    def __post_init__(self) -> None:
        if not isinstance(self.recovery, Recovery | None):
            raise InputError("a model's recovery must be Resend(seconds), LookUp(find) or Search(find).")
        object.__setattr__(self, "id", f"{self.provider}:{self.model_id}")
        object.__setattr__(self, "blocking", self.blocking or not is_async(self.call))


class ModelSpecVersionUnsupportedError(RoutingError, tag="model-spec-version"):
    """Raised when an adapter's `specification_version` is not supported by this version of the library."""

    code = "MODEL_SPEC_VERSION_UNSUPPORTED"

    def __init__(self, model: ModelCapability) -> None:
        hint = "Upgrade orchestral-python, or use a release of the adapter that was written for this one."
        super().__init__(f"{model.id} is written for version {model.specification_version}. {hint}")
        self.diagnostic = self.details["diagnostic"] = {
            "model": model.id,
            "received": str(model.specification_version),
            "supported": list(SUPPORTED_MODEL_SPEC_VERSIONS),
            "hint": hint,
        }


def assert_supported_model_spec_version(model: ModelCapability) -> None:
    """Raise `ModelSpecVersionUnsupportedError` if the model declares an unsupported `specification_version`."""
    if model.specification_version is not None and model.specification_version not in SUPPORTED_MODEL_SPEC_VERSIONS:
        raise ModelSpecVersionUnsupportedError(model)
