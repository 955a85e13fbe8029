"""The groups under which patterns are listed."""

from .kinds import Pattern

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
"""Every first-party capability, and its namespace."""


def infer_namespace(pattern_id: str) -> str:
    """The namespace of a pattern that declares none."""
    if pattern_id.startswith("agent_"):
        return "sub-agents"
    if pattern_id.startswith("meta_"):
        return "meta-pipelines"
    return FIRST_PARTY_NAMESPACES.get(pattern_id, "uncategorized")


def resolve_namespace(pattern: Pattern) -> str:
    """The namespace that a pattern declares, else the one that its id implies."""
    return infer_namespace(pattern.id) if pattern.namespace is None else pattern.namespace
