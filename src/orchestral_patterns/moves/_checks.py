"""Checks on generated media, for use as a step's `check` option."""

import math
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Literal

from orchestral_core import Asset, InputError, OutputError

from ._assets import assets_of, first_asset
from ._ops import MediaOps

_FAULTS = {
    "blank": "the picture is blank",
    "black": "the video is black",
    "frozen": "the video does not move",
    "silent": "it is silent",
}
_SHAPE_TOLERANCE = 0.05
"""Models round their sizes to a multiple of 16 or 64 pixels."""


def check_media(
    ops: MediaOps,
    *,
    min_seconds: float = 0,
    max_seconds: float = math.inf,
    aspect_ratio: str | None = None,
    needs_sound: bool = False,
    allow: Collection[Literal["blank", "black", "frozen", "silent"]] = (),
) -> Callable[[Any], Awaitable[None]]:
    """Return a step `check` that rejects an output whose media is unreadable, blank, black, frozen or silent.

    If the media cannot be examined for a local reason, such as a store that is down, the output is accepted. Such a
    failure is no reason to pay for it again.

    Args:
        ops: The media operations that examine the assets, such as `FfmpegOps`.
        min_seconds: The minimum duration of video and audio.
        max_seconds: The maximum duration of video and audio.
        aspect_ratio: The required shape of images and video, such as `"16:9"`, to within 5%.
        needs_sound: Also reject a video that is silent.
        allow: Faults to accept, such as `["frozen"]` for a clip that is meant to be still.
    """
    shape = None if aspect_ratio is None else _ratio(aspect_ratio)
    if not 0 <= min_seconds <= max_seconds or not set(allow) <= _FAULTS.keys():
        raise InputError(
            f"check_media needs 0 <= min_seconds <= max_seconds, and allow accepts only {', '.join(_FAULTS)}."
        )

    async def problem_of(asset: Asset) -> str | None:
        found = await ops.probe(asset.asset_id)
        is_timed = asset.modality != "image"
        if not (found.has_audio if asset.modality == "audio" else found.width) or (is_timed and not found.duration):
            return f"its file holds no {asset.modality}"
        if is_timed and not min_seconds <= found.duration <= max_seconds:
            bound = f"under {min_seconds:g}" if found.duration < min_seconds else f"over {max_seconds:g}"
            return f"it lasts {found.duration:.2f} s, which is {bound} s"
        if shape and found.width and found.height and abs(found.width / found.height / shape - 1) > _SHAPE_TOLERANCE:
            return f"it is {found.width}x{found.height}, not {aspect_ratio}"
        relevant = {"image": {"blank"}, "audio": {"silent"}}.get(asset.modality, {"black", "frozen"})
        relevant |= {"silent"} if needs_sound and is_timed else set()
        faults = relevant.intersection(await ops.find_faults(asset.asset_id)).difference(allow)
        return _FAULTS[min(faults)] if faults else None

    async def check(output: Any) -> None:
        first_asset(output, "the model")
        for asset in map(Asset.model_validate, assets_of(output)):
            try:
                problem = await problem_of(asset) if asset.modality in ("image", "audio", "video") else None
            except InputError:
                raise
            except Exception:
                continue
            if problem:
                raise OutputError(f"{problem}.", code="MEDIA_UNUSABLE")

    return check


def _ratio(aspect_ratio: str) -> float:
    try:
        width, height = map(float, aspect_ratio.split(":"))
    except ValueError:
        width = height = 0
    if not (0 < width < math.inf and 0 < height < math.inf):
        raise InputError(f"aspect_ratio is {aspect_ratio!r}. Write it as width:height, such as 16:9.")
    return width / height
