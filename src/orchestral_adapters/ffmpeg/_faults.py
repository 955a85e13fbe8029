"""Detects the silent failures of generative models: blank images, black or frozen video, and silence."""

from array import array
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Literal, TypeAlias

from orchestral_core import needs_extra

from ._canvas import Canvas, FilterGraph, fit_video
from ._limits import Limits
from ._probe import MediaFile, open_clip
from ._stills import contained, is_blank
from ._workspace import Workspace, wrong_result

with needs_extra("ffmpeg"):
    import av
    from PIL import Image, ImageChops

Fault: TypeAlias = Literal["blank", "black", "frozen", "silent"]

_THUMBNAIL = 160
_MOST_SAMPLES = 200
_MOSTLY = 0.9
"""The fraction of a video's frames that must be black or unchanged for it to count as black or frozen."""
_BLACK = 16 + 20
"""The highest luma that a black frame may contain, where 16 is black and 235 is white."""
_UNCHANGED = 6
"""The largest change in a thumbnail's pixel that compression alone can cause."""
_SHORTEST_FROZEN = Fraction(1, 2)
_SILENT = 58
"""-55 dB of a 16-bit sample."""


async def find_faults(work: Workspace, asset_id: str) -> list[Fault]:
    file = await work.open(asset_id)
    if isinstance(file, Path):
        return ["blank"] if await work.thread(is_blank, asset_id, file, work.limits) else []
    faults = await _picture_faults(work, file) if file.picture else []
    is_audible = await work.thread(_is_audible, file, work.limits) if file.sound else False
    return faults if is_audible else [*faults, "silent"]


async def _picture_faults(work: Workspace, file: MediaFile) -> list[Fault]:
    video, graph, thumbnails = file.need_picture(), FilterGraph(), work.file("yuv")
    width, height = (side + side % 2 for side in contained(video.size, (_THUMBNAIL, _THUMBNAIL)))
    canvas = Canvas(width, height, min(video.rate, _MOST_SAMPLES / video.end).limit_denominator(1001))
    source = graph.input(work.source(file), video.index)
    picture = fit_video(graph, source, video, canvas, Fraction(0), Fraction(1), "crop", None)
    await work.run(*graph.arguments(picture), "-f", "rawvideo", thumbnails.name)
    return await work.thread(_judge, thumbnails, canvas, video.end)


def _judge(thumbnails: Path, canvas: Canvas, seconds: Fraction) -> list[Fault]:
    data, (width, height) = thumbnails.read_bytes(), canvas.size
    length = width * height * 3 // 2  # the luma, then the colour
    frames = [data[at : at + length] for at in range(0, len(data) - length + 1, length)]
    if not frames:
        raise wrong_result("has no frame")
    if sum(max(frame[: width * height]) <= _BLACK for frame in frames) >= _MOSTLY * len(frames):
        return ["black"]
    # Compare each frame with the first of its run, so that slow movement accumulates.
    planes = [Image.frombytes("L", (length, 1), frame) for frame in frames]
    longest = first = 0
    for index, plane in enumerate(planes):
        if any(ImageChops.difference(plane, planes[first]).histogram()[_UNCHANGED + 1 :]):
            first = index
        longest = max(longest, index - first + 1)
    return ["frozen"] if seconds >= _SHORTEST_FROZEN and longest >= _MOSTLY * len(frames) else []


def _is_audible(file: MediaFile, limits: Limits) -> bool:
    """Return at the first audible sample, so that only a silent file is decoded in full."""
    with open_clip(file.path, limits) as container:
        for packet in container.demux(container.streams[file.need_sound().index]):
            with suppress(av.InvalidDataError):
                for frame in packet.decode():
                    assert isinstance(frame, av.AudioFrame)
                    for converted in av.AudioResampler("s16").resample(frame):
                        size = 2 * converted.samples * len(converted.layout.channels)
                        samples = array("h", bytes(converted.planes[0])[:size])
                        if samples and max(max(samples), -min(samples)) > _SILENT:
                            return True
    return False
