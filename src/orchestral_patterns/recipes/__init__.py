"""Recipes: whole jobs that are written with public names only, to use or to copy."""

from .narrated_slides import (
    NARRATED_SCENE_PATTERN_ID,
    NARRATED_SLIDES_PATTERN_ID,
    NarratedSlidesInput,
    NarratedSlidesOutput,
    create_narrated_scene_meta,
    create_narrated_slides_meta,
    read_markdown,
)

MANIFEST = {
    "patterns": [
        {
            "id": NARRATED_SLIDES_PATTERN_ID,
            "kind": "meta",
            "export": "create_narrated_slides_meta",
            "requiredOps": ["concatVideos", "createSubtitleAsset", "addSubtitles"],
        },
        {
            "id": NARRATED_SCENE_PATTERN_ID,
            "kind": "meta",
            "export": "create_narrated_scene_meta",
            "requiredOps": ["probe", "concatAudio", "stillToVideo"],
        },
    ]
}

__all__ = [
    "MANIFEST",
    "NARRATED_SCENE_PATTERN_ID",
    "NARRATED_SLIDES_PATTERN_ID",
    "NarratedSlidesInput",
    "NarratedSlidesOutput",
    "create_narrated_scene_meta",
    "create_narrated_slides_meta",
    "read_markdown",
]
