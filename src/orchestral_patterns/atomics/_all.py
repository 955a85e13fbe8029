"""The list of all ten atomic patterns."""

from typing import Any

from orchestral_core import AtomicPattern

from ._audio import (
    create_automatic_speech_recognition_pattern,
    create_text_to_audio_pattern,
    create_text_to_speech_pattern,
)
from ._image import create_image_to_image_pattern, create_text_to_image_pattern
from ._text import create_image_to_text_pattern, create_text_generation_pattern
from ._video import create_image_to_video_pattern, create_text_to_video_pattern, create_video_to_video_pattern


def atomic_patterns() -> list[AtomicPattern[Any, Any]]:
    """Return the ten built-in atomic patterns with their default options.

    Pass them to a runtime as `patterns=atomic_patterns()`, or with your own as `patterns=[*atomic_patterns(), mine]`.
    """
    return [
        create_text_to_image_pattern(),
        create_image_to_image_pattern(),
        create_image_to_text_pattern(),
        create_text_to_video_pattern(),
        create_image_to_video_pattern(),
        create_video_to_video_pattern(),
        create_text_to_speech_pattern(),
        create_text_to_audio_pattern(),
        create_automatic_speech_recognition_pattern(),
        create_text_generation_pattern(),
    ]
