"""The names that most of fal's models give their fields, for when there is no schema.

Where two are common, both are sent.
"""

from collections.abc import Mapping
from typing import Any

from .._marketplace.field_map import Target
from .._providers.audio import language_code
from .._providers.fields import edges

_PRESETS = {
    "1:1": "square_hd",
    "4:3": "landscape_4_3",
    "16:9": "landscape_16_9",
    "3:4": "portrait_4_3",
    "9:16": "portrait_16_9",
}


def _size(size: str) -> dict[str, Any]:
    return {} if size == "auto" else {"image_size": dict(zip(("width", "height"), edges(size), strict=True))}


def _aspect_ratio(ratio: str) -> dict[str, Any]:
    return {"aspect_ratio": ratio, "image_size": _PRESETS.get(str(ratio))}


_ANY: Mapping[str, Target] = {"prompt": "prompt", "seed": "seed"}
_IMAGE = {**_ANY, "n": "num_images", "aspectRatio": _aspect_ratio, "size": _size}
_VIDEO = {
    **_ANY,
    "aspectRatio": "aspect_ratio",
    "durationSeconds": lambda seconds: {"duration": str(seconds)},  # most take a choice of strings
    "endFrame": "end_image_url",
    "reference": "reference_image_urls[]",
}

USUAL_FIELDS: Mapping[str, Mapping[str, Target]] = {
    # A model that only draws would ignore a reference picture and still be paid, so that slot is the user's to map.
    "text-to-image": _IMAGE,
    "image-to-image": {**_IMAGE, "source": ("image_url", "image_urls[]"), "mask": "mask_url"},
    "text-to-video": _VIDEO,
    "image-to-video": {
        **_VIDEO,
        "startFrame": "image_url",
        "referenceVideo": "reference_video_urls[]",
        "referenceAudio": "reference_audio_urls[]",
    },
    "video-to-video": {**_VIDEO, "source": "video_url", "targetResolution": "resolution", "extendSeconds": "duration"},
    "text-to-speech": {"text": "text", "voice": "voice", "seed": "seed", "voiceClone": "audio_url"},
    "text-to-audio": {**_ANY, "durationSeconds": ("duration", "seconds_total")},
    "automatic-speech-recognition": {
        "source": "audio_url",
        "prompt": "prompt",
        "language": lambda tag: {"language": language_code(tag)},
        "timestamps": lambda level: {"chunk_level": None if level == "none" else level},
    },
}
