"""Models: what they can do and how they are called."""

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
    """What a capability turns into what."""

    source: Modality
    output: Modality
    inputs: tuple[Modality, ...] = ()
    """Everything that a call of its built-in pattern can carry, prompts and references included."""


# Where several capabilities have the same source and output, the first is the one that modalities alone imply.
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
    """What a call returns. `output` is the pattern's output, as a model or as JSON."""

    output: Any
    artifacts: Sequence[Artifact] = ()
    terminate: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelCapability:
    """One model, and the adapter that calls it."""

    provider: str
    model_id: str
    capabilities: Sequence[str]
    call: Callable[[Any, DispatchContext], Any]
    """`call(input, ctx)` gives a `DispatchResult`, or the bare output. A sync one runs on a worker thread."""
    inputs: Sequence[Modality] = ()
    outputs: Sequence[Modality] = ()
    tags: Sequence[str] = ()
    tier: Tier | None = None
    billed: bool = True
    """False for a model that costs nothing: an interrupted call is then simply made again."""
    fake: bool = False
    """True for a stand-in, whose results are not reused by a runtime that lacks it."""
    secrets: Collection[str] = field(default=(), repr=False)
    """Keys to keep out of rows, events, logs and errors."""
    aclose: Callable[[], Awaitable[None]] | None = None
    """Frees the adapter's clients when the runtime closes. The model must still work if it is called again."""
    preview: Callable[[Any, DispatchContext], Awaitable[Mapping[str, Any]]] | None = None
    """Returns the request that `call` would send, or raises why it would send none. It costs nothing."""
    recovery: Recovery | None = None
    """How a call whose reply was lost is recovered: `Resend`, `LookUp` or `Search`."""
    blocking: bool = False
    """Whether a call goes on after it is cancelled, as one on a thread does. Set for you if `call` is sync."""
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
    """`provider:model_id`."""

    def __post_init__(self) -> None:
        if not isinstance(self.recovery, Recovery | None):
            raise InputError("a model's recovery is Resend(seconds), LookUp(find) or Search(find).")
        object.__setattr__(self, "id", f"{self.provider}:{self.model_id}")
        object.__setattr__(self, "blocking", self.blocking or not is_async(self.call))


class ModelSpecVersionUnsupportedError(RoutingError, tag="model-spec-version"):
    """An adapter written for a version of the call contract that this library does not know."""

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
    """Refuse an adapter whose `specification_version` is set and unknown."""
    if model.specification_version is not None and model.specification_version not in SUPPORTED_MODEL_SPEC_VERSIONS:
        raise ModelSpecVersionUnsupportedError(model)
