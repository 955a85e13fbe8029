"""Encodes the video stream of an edit, encoding each frame only once.

A single ffmpeg process for a whole edit would keep a decoder open for every clip. Instead, a few clips are encoded at a
time, and the batches are spliced without re-encoding. A cross-fade between two batches belongs to the later one.
"""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from orchestral_core import InputError

from ._canvas import Canvas, FilterGraph, fit_video, repeat_still, to_canvas_colours, zoom_filter
from ._captions import TextLayer
from ._probe import MediaFile
from ._workspace import Workspace, log_lines, wrong_result

_BATCH_SHOTS = 5
# Memory use depends on the frames in flight: about 24 bytes for each pixel of each open video.
_BATCH_PIXELS = 11_000_000
_PIXELS_AT_ONCE = 30_000_000
_PROCESS_PIXELS = 2_000_000
_ENCODER_VIDEOS = 5


@dataclass(frozen=True)
class PlacedShot:
    """A clip and its position in the output. `first`, `frames`, `overlap` and the fades are in output frames."""

    source: MediaFile | Path
    """A video, or a still that is already laid out on the canvas."""
    first: int
    frames: int
    start: Fraction = Fraction(0)
    end: Fraction | None = None
    speed: Fraction = Fraction(1)
    fit: str = "pad"
    background: str | None = None
    zoom: bool = False
    overlap: int = 0
    """How many frames the cross-fade from the previous shot lasts."""
    fade_in: int = 0
    fade_out: int = 0
    volume: float = 1
    keeps_subtitles: bool = True


@dataclass(frozen=True)
class Layer:
    """An image or a video that is drawn over the shots, from frame `first` up to but not including `last`."""

    source: MediaFile | Path
    box: tuple[int, int, int, int]
    """Left, top, width and height."""
    first: int
    last: int
    opacity: float


@dataclass(frozen=True)
class Part:
    """The first `frames` frames of a file that can be spliced."""

    clip: MediaFile
    frames: int


@dataclass
class Composition:
    """Everything visible in the output: the shots in order, then the layers over them, then the text."""

    work: Workspace
    canvas: Canvas
    shots: Sequence[PlacedShot]
    layers: Sequence[Layer] = ()
    text: TextLayer | None = None
    fade_out: int = 0

    @property
    def frames(self) -> int:
        return self.shots[-1].first + self.shots[-1].frames

    async def encode(self) -> list[Part]:
        """Encode the frames as parts. Batches run concurrently, as far as they fit in about 700 MB."""
        area = self.canvas.width * self.canvas.height
        videos = (shot.source.picture if isinstance(shot.source, MediaFile) else None for shot in self.shots)
        begins, loads = [0], [0]
        for index, video in enumerate(videos):
            pixels = max(area, video.width * video.height if video else 0)
            if index and (index - begins[-1] == _BATCH_SHOTS or loads[-1] + pixels > _BATCH_PIXELS):
                begins.append(index)
                loads.append(0)
            loads[-1] += pixels
        at_once = max(1, _PIXELS_AT_ONCE // (_PROCESS_PIXELS + _ENCODER_VIDEOS * area + max(loads)))
        batches = (self._encode_batch(*span) for span in pairwise([*begins, len(self.shots)]))
        return await self.work.each(batches, limit=at_once)

    async def _encode_batch(self, begin: int, end: int) -> Part:
        work, canvas, graph = self.work, self.canvas, FilterGraph()
        first, last = self.shots[begin].first, self.shots[end].first if end < len(self.shots) else self.frames
        picture = self._sequence(graph, begin, end)
        for layer in self.layers:
            if layer.first < last and layer.last > first:
                picture = self._overlay(graph, picture, layer, first)
        filters = []
        if self.text and (script := self.text.script(first / canvas.rate, last / canvas.rate)):
            filters += [f"setpts=N+{first}", ass_filter(work, script), "setpts=N"]
        if self.fade_out and last > (fade_start := self.frames - self.fade_out):
            span = f"st={float(fade_start / canvas.rate):.6f}:d={float(max(1, self.fade_out - 1) / canvas.rate):.6f}"
            filters += [f"setpts=N+{first}", f"fade=t=out:{span}", "setpts=N"]
        picture = graph.chain(picture, *filters, f"trim=end_frame={last - first}", canvas.tags)

        path = work.file("mp4")
        await work.run(*graph.arguments(picture), *canvas.encoder, path.name)
        made = await work.inspect(path)
        if not (made.picture and made.picture.encoding and made.picture.frames == last - first):
            raise wrong_result(f"does not have the expected {last - first} frames")
        return Part(made, last - first)

    def _sequence(self, graph: FilterGraph, begin: int, end: int) -> str:
        """Concatenate a batch's shots, leaving out the frames that the next batch cross-fades from."""
        shots, bodies, tail = self.shots, [], ""
        if overlap := shots[begin].overlap:
            tail = self._shot(graph, shots[begin - 1], skip=shots[begin - 1].frames - overlap)
        for index in range(begin, end):
            shot, picture = shots[index], self._shot(graph, shots[index])
            if shot.overlap:
                fading = graph.chain(tail, "format=yuva420p", f"fade=t=out:n={shot.overlap}:alpha=1")
                picture = graph.chain(picture + fading, "overlay=eof_action=pass")
            body = shot.frames - (shots[index + 1].overlap if index + 1 < len(shots) else 0)
            if body < shot.frames and index + 1 < end:
                picture, tail = graph.split(picture)
                tail = graph.chain(tail, f"trim=start_frame={body}", "setpts=N")
            bodies.append(graph.chain(picture, f"trim=end_frame={body}"))
        return graph.chain("".join(bodies), f"concat=n={len(bodies)}", *self.canvas.clock)

    def _shot(self, graph: FilterGraph, shot: PlacedShot, skip: int = 0) -> str:
        """Add a shot to the graph, starting `skip` frames in, and return its label."""
        canvas = self.canvas
        if isinstance(shot.source, Path):
            source = graph.input(["-framerate", str(canvas.rate), "-i", shot.source.name])
            picture = graph.chain(source, *repeat_still(canvas))
        else:
            video = shot.source.need_picture()
            end = video.end if shot.end is None else min(shot.end, video.end)
            # A held shot may have no frames left at this offset, so start no later than its last frame.
            last = max(Fraction(0), end - max(1 / video.rate, shot.speed / canvas.rate))
            start = min(shot.start + skip * shot.speed / canvas.rate, last)
            source = graph.input(self.work.source(shot.source, start), video.index)
            played = None if shot.end is None else canvas.frames_for((end - start) / shot.speed)
            picture = fit_video(graph, source, video, canvas, start, shot.speed, shot.fit, shot.background)
            cut = [f"trim=end_frame={played}"] if played else []
            picture = graph.chain(picture, *cut, "tpad=stop=-1:stop_mode=clone", *canvas.clock)
        filters = [f"trim=end_frame={shot.frames - skip}", canvas.tags]
        if shot.zoom:
            filters.append(zoom_filter(shot.frames, skip))
        if shot.fade_in and not skip:
            filters.append(f"fade=t=in:n={shot.fade_in}")
        if shot.fade_out:
            filters.append(f"fade=t=out:s={shot.frames - shot.fade_out}:n={shot.fade_out}")
        return graph.chain(picture, *filters)

    def _overlay(self, graph: FilterGraph, picture: str, layer: Layer, first: int) -> str:
        canvas, (left, top, width, height) = self.canvas, layer.box
        opacity = ["format=rgba", f"colorchannelmixer=aa={layer.opacity:.4f}"] if layer.opacity < 1 else []
        colours = [to_canvas_colours(canvas), "format=yuva420p", canvas.tags]
        if isinstance(layer.source, Path):  # one frame, which the overlay filter repeats
            over = graph.chain(graph.input(["-i", layer.source.name]), *opacity, *colours)
        else:
            video, start = layer.source.need_picture(), max(0, first - layer.first) / canvas.rate
            source = graph.input(self.work.source(layer.source, start), video.index)
            # Premultiply by alpha before scaling, so that the colors of transparent pixels do not bleed in.
            scale = ["format=gbrap", "premultiply=inplace=1", f"scale={width}:{height}", "unpremultiply=inplace=1"]
            timing = [*canvas.retime(start, Fraction(1)), *canvas.clock, f"setpts=N+{max(0, layer.first - first)}"]
            over = graph.chain(source, *timing, *scale, *opacity, *colours)
        shown = (float((frame - first - Fraction(1, 2)) / canvas.rate) for frame in (layer.first, layer.last))
        return graph.chain(picture + over, "overlay={}:{}:enable='between(t,{:.6f},{:.6f})'".format(left, top, *shown))


def ass_filter(work: Workspace, script: str) -> str:
    # Use plain names in the working folder, because a path would need escaping in the filter.
    path, fonts = work.file("ass"), work.folder / "fonts"
    path.write_text(script, encoding="utf-8")
    if not fonts.exists():
        fonts.mkdir()
        shutil.copy(work.font, fonts)
    return f"ass={path.name}:fontsdir={fonts.name}"


async def check_glyphs(work: Workspace, script: str) -> None:
    """Raise if no font can draw some of the text. ffmpeg would draw a box or nothing, and still exit with 0."""
    blank = ("-f", "lavfi", "-i", "color=s=64x64", "-frames:v", "1")
    log = await work.run(*blank, "-vf", ass_filter(work, script), "-f", "null", "-")
    if missing := log_lines(log, "failed to find any fallback"):
        letters = "".join(chr(int(code, 16)) for code in re.findall(r"glyph 0x(\w+)", " ".join(missing)))
        message = f"no font has {letters!r}. Pass one that does, as in FfmpegOps(font=...), or use soft subtitles."
        raise InputError(message, code="SUBTITLE_GLYPH_MISSING", details={"letters": letters})
