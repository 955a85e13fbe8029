"""Narrated slides, which turn scenes of text and images into an MP4 video with speech and subtitles.

Running the recipe needs the `cli` and `ffmpeg` extras. Importing it needs neither.
"""

from ._document import read_markdown
from ._scene_meta import NARRATED_SCENE_PATTERN_ID, create_narrated_scene_meta
from ._scenes import Code, Paragraph, Picture, Scene
from ._slides_meta import (
    NARRATED_SLIDES_PATTERN_ID,
    NarratedSlidesInput,
    NarratedSlidesOutput,
    create_narrated_slides_meta,
)

__all__ = [
    "NARRATED_SCENE_PATTERN_ID",
    "NARRATED_SLIDES_PATTERN_ID",
    "Code",
    "NarratedSlidesInput",
    "NarratedSlidesOutput",
    "Paragraph",
    "Picture",
    "Scene",
    "create_narrated_scene_meta",
    "create_narrated_slides_meta",
    "read_markdown",
]
