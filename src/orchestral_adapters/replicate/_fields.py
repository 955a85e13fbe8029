"""The names that most of Replicate's models give their fields, for when there is no schema.

Where several are common, all are sent.
"""

from collections.abc import Mapping
from typing import Any

from .._marketplace.field_map import Target
from .._providers.audio import language_code
from .._providers.fields import edges


def _size(size: str) -> dict[str, Any]:
    return {} if size == "auto" else dict(zip(("width", "height"), edges(size), strict=True))


_ANY: Mapping[str, Target] = {"prompt": "prompt", "seed": "seed"}
_IMAGE = {**_ANY, "n": "num_outputs", "size": _size, "aspectRatio": "aspect_ratio"}
_VIDEO = {
    **_ANY,
    "aspectRatio": "aspect_ratio",
    "durationSeconds": "duration",
    "endFrame": ("end_image", "last_frame_image"),
    "reference": "reference_images[]",
}

USUAL_FIELDS: Mapping[str, Mapping[str, Target]] = {
    # A model that only draws would ignore a reference picture and still be paid, so that slot is the user's to map.
    "text-to-image": _IMAGE,
    "image-to-image": {**_IMAGE, "source": ("image", "input_image", "image_input[]"), "mask": "mask"},
    "text-to-video": _VIDEO,
    "image-to-video": {
        **_VIDEO,
        "startFrame": ("image", "start_image", "first_frame_image"),
        "referenceVideo": "reference_videos[]",
        "referenceAudio": "reference_audios[]",
    },
    "video-to-video": {**_VIDEO, "source": "video", "targetResolution": "resolution", "extendSeconds": "duration"},
    "text-to-speech": {"text": "text", "voice": "voice", "seed": "seed", "voiceClone": "speaker"},
    "text-to-audio": {**_ANY, "durationSeconds": "duration", "outputFormat": "output_format"},
    "automatic-speech-recognition": {
        "source": "audio",
        "prompt": "initial_prompt",
        "language": lambda tag: {"language": language_code(tag)},
    },
}
