"""Recipes, which are complete pipelines that you can use as they are or copy and adapt."""

from orchestral_core.packages import read_manifest

from ._render_timeline import (
    RENDER_TIMELINE_PATTERN_ID,
    RenderTimelineInput,
    RenderTimelineOutput,
    create_render_timeline_meta,
)
from .narrated_slides import (
    NARRATED_SCENE_PATTERN_ID,
    NARRATED_SLIDES_PATTERN_ID,
    NarratedSlidesInput,
    NarratedSlidesOutput,
    create_narrated_scene_meta,
    create_narrated_slides_meta,
    read_markdown,
)
from .product_video import (
    PRODUCT_VIDEO_PATTERN_ID,
    VOICE_OVER_PATTERN_ID,
    ProductVideoInput,
    ProductVideoOutput,
    create_product_video_meta,
    create_voice_over_meta,
    register_product_video,
)

MANIFEST = read_manifest(__name__)
"""The manifest that lists the recipes, for `PatternRegistry.add_from_manifest`."""

__all__ = [
    "MANIFEST",
    "NARRATED_SCENE_PATTERN_ID",
    "NARRATED_SLIDES_PATTERN_ID",
    "PRODUCT_VIDEO_PATTERN_ID",
    "RENDER_TIMELINE_PATTERN_ID",
    "VOICE_OVER_PATTERN_ID",
    "NarratedSlidesInput",
    "NarratedSlidesOutput",
    "ProductVideoInput",
    "ProductVideoOutput",
    "RenderTimelineInput",
    "RenderTimelineOutput",
    "create_narrated_scene_meta",
    "create_narrated_slides_meta",
    "create_product_video_meta",
    "create_render_timeline_meta",
    "create_voice_over_meta",
    "read_markdown",
    "register_product_video",
]
