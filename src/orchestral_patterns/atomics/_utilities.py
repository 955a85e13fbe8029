"""Atomic patterns that need no prompt. Orchestral for TypeScript lacks them, so they are not in the catalog."""

from typing import Annotated, Any

from pydantic import Field

from orchestral_core import AtomicPattern, Omittable, create_pattern_fn

from ._base import REFERENCES, AtomicInput, Handle, Slot, SlotModel, atomic
from ._image import ImageOutput
from ._video import VideoOutput


class _PictureSlots(SlotModel):
    """The slots of a pattern that works on one picture."""

    source: Annotated[Handle, Slot("image", "The picture to work on.", required=True)] = None


class _LipSyncSlots(SlotModel):
    """The slots of `lip-sync`."""

    source: Annotated[Handle, Slot("video", "The clip of the person who speaks.", required=True)] = None
    audio: Annotated[Handle, Slot("audio", "The speech for the lips to follow.", required=True)] = None


class RemoveBackgroundInput(AtomicInput):
    """The `source` picture is all that it needs."""

    references: Annotated[Omittable[_PictureSlots], Field(description=REFERENCES)] = None


class UpscaleImageInput(AtomicInput):
    """How much to enlarge the `source` picture."""

    upscale_factor: Omittable[
        Annotated[float, Field(gt=1, le=16, description="How many times longer each edge gets.")]
    ] = None
    references: Annotated[Omittable[_PictureSlots], Field(description=REFERENCES)] = None


class LipSyncInput(AtomicInput):
    """The `source` clip and the `audio` are all that it needs."""

    references: Annotated[Omittable[_LipSyncSlots], Field(description=REFERENCES)] = None


remove_background = create_pattern_fn("remove-background", RemoveBackgroundInput, ImageOutput)
"""Remove the background of the image in the `source` slot, as a step of a meta."""
upscale_image = create_pattern_fn("upscale-image", UpscaleImageInput, ImageOutput)
"""Enlarge the image in the `source` slot, as a step of a meta."""
lip_sync = create_pattern_fn("lip-sync", LipSyncInput, VideoOutput)
"""Match the lips in the `source` video to the speech in the `audio` slot, as a step of a meta."""


def utility_patterns() -> list[AtomicPattern[Any, Any]]:
    """Return the `remove-background`, `upscale-image` and `lip-sync` patterns.

    They are not included in `atomic_patterns()`, so register them separately.
    """
    return [
        atomic(
            remove_background.pattern_id,
            RemoveBackgroundInput,
            ImageOutput,
            description="Remove the background of an image, leaving its subject on transparency.",
            search_hint="cut out, isolate or extract the subject, product or person; transparent PNG, matte, cutout",
            namespace="image-gen",
            slots=_PictureSlots,
            alternatives=None,
        ),
        atomic(
            upscale_image.pattern_id,
            UpscaleImageInput,
            ImageOutput,
            description="Enlarge an image and add detail, without changing what it shows.",
            search_hint="upscale, upsample, super-resolution, higher resolution, bigger, sharper, for print",
            namespace="image-gen",
            slots=_PictureSlots,
            alternatives=None,
        ),
        atomic(
            lip_sync.pattern_id,
            LipSyncInput,
            VideoOutput,
            description="Make the lips of the person in a video clip follow a speech recording.",
            search_hint="lipsync, dub, match the mouth to the audio, voice or translation; talking head",
            namespace="video-gen",
            slots=_LipSyncSlots,
            alternatives=None,
        ),
    ]
