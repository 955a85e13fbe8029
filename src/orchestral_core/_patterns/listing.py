"""Determines a pattern's namespace, and who is offered the pattern."""

from pydantic import ConfigDict

from .._base.errors import RegistryError
from .._base.schema import WireModel, describe_issues, issues_of, validate
from .kinds import Exposure, Pattern

FIRST_PARTY_NAMESPACES = {
    "text-generation": "text-gen",
    "summarization": "text-gen",
    "translation": "text-gen",
    "image-to-text": "text-gen",
    "text-to-image": "image-gen",
    "image-to-image": "image-gen",
    "image-segmentation": "image-gen",
    "text-to-video": "video-gen",
    "image-to-video": "video-gen",
    "video-to-video": "video-gen",
    "text-to-speech": "audio-gen",
    "automatic-speech-recognition": "audio-gen",
    "text-to-audio": "audio-gen",
    "audio-to-audio": "audio-gen",
    "embedding": "uncategorized",
}
"""The namespace of each built-in capability."""


def infer_namespace(pattern_id: str) -> str:
    """Return the namespace that a pattern's id implies, for a pattern that does not declare one."""
    if pattern_id.startswith("agent_"):
        return "sub-agents"
    if pattern_id.startswith("meta_"):
        return "meta-pipelines"
    return FIRST_PARTY_NAMESPACES.get(pattern_id, "uncategorized")


def resolve_namespace(pattern: Pattern) -> str:
    """Return the namespace that a pattern declares, or else the one that its id implies."""
    return infer_namespace(pattern.id) if pattern.namespace is None else pattern.namespace


class ResolvedExposure(WireModel):
    """Whether a pattern is offered in each place from which patterns can be started."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    chat_turn: bool = False
    agent_loop: bool = False
    slash: bool = False
    canvas: bool = False
    host: bool = True


_SHORTHANDS = {"tool": {"chatTurn": True, "agentLoop": True}, "agent-tool": {"agentLoop": True}, "no-tool": {}}


def resolve_exposure(exposure: Exposure | None = None) -> ResolvedExposure:
    """Expand a pattern's `exposure` to a `ResolvedExposure`.

    `None` means `"tool"`. In a mapping, `host` defaults to true and the other fields to false.

    Raises:
        RegistryError: With the code `PATTERN_EXPOSURE_INVALID`, if the value is not recognized.
    """
    if exposure is None:
        exposure = "tool"
    try:
        surfaces = _SHORTHANDS.get(exposure, exposure) if isinstance(exposure, str) else dict(exposure)
        resolved: ResolvedExposure = validate(ResolvedExposure, surfaces)
    except ValueError as error:
        raise RegistryError(
            f"{exposure!r} is not an exposure ({describe_issues(issues_of(error))}). Use one of {list(_SHORTHANDS)}, "
            f"or booleans for {list(ResolvedExposure.model_fields)}.",
            code="PATTERN_EXPOSURE_INVALID",
        ) from None
    return resolved
