"""The atomic patterns that generate or edit video."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from orchestral_core import Alternative, AtomicPattern, DispatchEnvelope, Omittable, VideoAsset, create_pattern_fn

from ._base import REFERENCES, AtomicInput, Count, Handle, Handles, NonEmpty, Positive, Slot, SlotModel, atomic

TEXT_TO_VIDEO_PATTERN_ID = "text-to-video"
IMAGE_TO_VIDEO_PATTERN_ID = "image-to-video"
VIDEO_TO_VIDEO_PATTERN_ID = "video-to-video"

_LOOK = Slot("image", "Pictures whose subject or style to follow.", "array")
_END_FRAME = Slot("image", "The picture on which the clip ends.")


class VideoOutput(DispatchEnvelope):
    """The clips that a model made."""

    modality: Literal["video"]
    assets: list[VideoAsset]
    video_duration_ms: Omittable[Count] = None
    width: Omittable[Positive] = None
    height: Omittable[Positive] = None
    fps: Omittable[Positive] = None


class TextToVideoReferences(SlotModel):
    """The slots of `text-to-video`."""

    reference: Annotated[Handles, _LOOK] = None
    end_frame: Annotated[Handle, _END_FRAME] = None


class TextToVideoInput(AtomicInput):
    """What to film."""

    prompt: Annotated[NonEmpty, Field(description="The subject, its action, the camera's movement and the look.")]
    references: Annotated[Omittable[TextToVideoReferences], Field(description=REFERENCES)] = None


class TextToVideoOutput(VideoOutput):
    """The new clips."""


def create_text_to_video_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[TextToVideoInput, TextToVideoOutput]:
    """Create the `text-to-video` pattern, which generates a clip from a prompt."""
    return atomic(
        TEXT_TO_VIDEO_PATTERN_ID,
        TextToVideoInput,
        TextToVideoOutput,
        description="Generate a short video clip from a written description alone.",
        search_hint="create a new clip, footage, b-roll, stock video, cinematic shot, aerial or drone shot, "
        "timelapse, slow motion, loop or animation of a moving scene, a few seconds long, from a prompt or idea, from "
        "scratch",
        namespace="video-gen",
        slots=TextToVideoReferences,
        alternatives=alternatives,
    )


class ImageToVideoReferences(SlotModel):
    """The slots of `image-to-video`."""

    start_frame: Annotated[Handle, Slot("image", "The picture on which the clip opens.", required=True)] = None
    end_frame: Annotated[Handle, _END_FRAME] = None
    reference: Annotated[Handles, _LOOK] = None
    reference_video: Annotated[Handles, Slot("video", "Clips whose motion to follow.", "array")] = None
    reference_audio: Annotated[Handles, Slot("audio", "Sound for the picture to follow.", "array")] = None


class ImageToVideoInput(AtomicInput):
    """How the `startFrame` picture should move."""

    prompt: Annotated[Omittable[str], Field(description="What moves, and how the camera moves.")] = None
    references: Annotated[Omittable[ImageToVideoReferences], Field(description=REFERENCES)] = None


class ImageToVideoOutput(VideoOutput):
    """The animated clips."""


def create_image_to_video_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[ImageToVideoInput, ImageToVideoOutput]:
    """Create the `image-to-video` pattern, which animates a still image."""
    return atomic(
        IMAGE_TO_VIDEO_PATTERN_ID,
        ImageToVideoInput,
        ImageToVideoOutput,
        description="Animate a still image into a video clip, optionally ending on a second image.",
        search_hint="make my photo, picture or still move, come alive, bring it to life; add motion or movement, so "
        "that it blinks, smiles, waves, walks, dances, flows or spins; camera pan, zoom, push or orbit; parallax, "
        "cinemagraph, living photo; turn it into a clip; morph, transition or interpolate between a first and a last "
        "frame",
        namespace="video-gen",
        slots=ImageToVideoReferences,
        alternatives=alternatives,
    )


class VideoToVideoReferences(SlotModel):
    """The slots of `video-to-video`."""

    source: Annotated[Handle, Slot("video", "The clip to change.", required=True)] = None
    reference: Annotated[Handles, _LOOK] = None


class VideoToVideoInput(AtomicInput):
    """How to change the `source` clip."""

    mode: Annotated[Literal["reframe", "upscale", "restyle", "extend"], Field(description="The change.")] = "restyle"
    prompt: Annotated[Omittable[str], Field(description="The new look, or what happens next.")] = None
    n: Annotated[int, Field(ge=1, le=4, description="How many versions to make.")] = 1
    aspect_ratio: Annotated[
        Omittable[Literal["16:9", "9:16", "1:1", "4:5", "3:4"]], Field(description="The shape to reframe to.")
    ] = None
    target_resolution: Annotated[
        Omittable[Literal["720p", "1080p", "4k"]], Field(description="The size to upscale to.")
    ] = None
    extend_seconds: Omittable[Annotated[float, Field(ge=1, le=20, description="How much to add.")]] = None
    seed: Annotated[Omittable[int], Field(description="Repeats a result, where the model allows.")] = None
    references: Annotated[Omittable[VideoToVideoReferences], Field(description=REFERENCES)] = None


class VideoToVideoOutput(VideoOutput):
    """The changed clips."""


def create_video_to_video_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[VideoToVideoInput, VideoToVideoOutput]:
    """Create the `video-to-video` pattern, which restyles, reframes, upscales or extends a clip."""
    return atomic(
        VIDEO_TO_VIDEO_PATTERN_ID,
        VideoToVideoInput,
        VideoToVideoOutput,
        description="Change an existing video: restyle, reframe, upscale or extend it.",
        search_hint="edit, convert, transform, enhance, improve, restore or sharpen my blurry, grainy or low-res clip "
        "or footage; higher resolution or quality, HD, 1080p or 4k; crop or resize to vertical, portrait, square, "
        "widescreen or another aspect ratio; continue, lengthen or make it longer, add more seconds to the end; give "
        "it another style, look, filter or color grade, such as anime or cartoon; stabilize, denoise or smooth it",
        namespace="video-gen",
        slots=VideoToVideoReferences,
        alternatives=alternatives,
    )


text_to_video = create_pattern_fn(TEXT_TO_VIDEO_PATTERN_ID, TextToVideoInput, TextToVideoOutput)
"""Generate a video clip from a `prompt`, as a step of a meta."""
image_to_video = create_pattern_fn(IMAGE_TO_VIDEO_PATTERN_ID, ImageToVideoInput, ImageToVideoOutput)
"""Animate the image in the `startFrame` slot, as a step of a meta.

```python
async def animate(ctx: ExecutionContext, still: Asset) -> Asset:
    output = await image_to_video(ctx, {"prompt": "Slow zoom in."}, assets={"startFrame": still})
    return output.assets[0]
```
"""
video_to_video = create_pattern_fn(VIDEO_TO_VIDEO_PATTERN_ID, VideoToVideoInput, VideoToVideoOutput)
"""Restyle, reframe, upscale or extend the clip in the `source` slot, as a step of a meta."""
