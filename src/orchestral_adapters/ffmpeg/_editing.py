"""Changing a video's sound or subtitles, while all that need not change is copied."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from orchestral_core import InputError, StoredAsset

from ._canvas import canvas_for, fit_filters
from ._probe import Clip
from ._sound import VIDEO_PCM, lay
from ._stills import font_family
from ._subtitles import Cue, burned_script, mov_text_script, timeline, web_vtt
from ._video import AAC, FAST_START, REPEATABLE, encode, picture_of
from ._workspace import Workspace, log_lines


@dataclass(frozen=True)
class Container:
    muxer: str
    audio_codec: Sequence[str] = AAC
    takes_h264: bool = True

    @property
    def is_mp4_family(self) -> bool:
        return self.muxer in ("mp4", "mov")


_MP4 = Container("mp4")
_CONTAINERS = {
    "video/mp4": _MP4,
    "video/quicktime": Container("mov"),
    "video/x-matroska": Container("matroska"),
    "video/webm": Container("webm", ("-c:a", "libopus", "-b:a", "128k"), takes_h264=False),
}


@dataclass
class Remux:
    """A video and the changes to its streams. `save` copies every stream that did not change."""

    work: Workspace
    video: Clip
    container: Container | None
    """`None` for one that we read but do not write."""
    seconds: Fraction
    picture: Clip | None = None
    sound: Path | None = None
    cues: Sequence[Cue] = ()

    @classmethod
    async def of(cls, work: Workspace, asset_id: str) -> "Remux":
        video = await work.clip(asset_id)
        video.need_picture()
        return cls(work, video, _CONTAINERS.get((await work.media.stat(asset_id)).mime), video.duration)

    async def lay_track(self, track: Clip, mode: str, extend: bool) -> None:
        if extend and track.duration > self.video.need_picture().end + Fraction(1, 1000):
            self.seconds = max(self.seconds, track.duration)
            await self._redraw()
        self.sound = await lay(self.work, self.video, track, mode, self.seconds)

    def add_track(self, cues: Sequence[Cue]) -> None:
        self.cues = timeline(cues, self.seconds)

    async def burn(self, cues: Sequence[Cue], font: Path) -> None:
        # Plain names in the working folder: a path would have to be escaped for the filter.
        script, fonts = self.work.file("ass"), self.work.file("fonts")
        fonts.mkdir()
        await self.work.thread(shutil.copy, font, fonts)
        text = burned_script(timeline(cues, self.seconds), canvas_for([self.video]).size, font_family(font))
        script.write_text(text, encoding="utf-8")
        log = await self._redraw(f"ass={script.name}:fontsdir={fonts.name}")
        # ffmpeg draws a box, or nothing, and exits with 0.
        if missing := log_lines(log, "failed to find any fallback"):
            letters = "".join(chr(int(code, 16)) for code in re.findall(r"glyph 0x(\w+)", " ".join(missing)))
            message = f"no font has {letters!r}. Give one that does, as in FfmpegOps(font=...), or use soft subtitles."
            raise InputError(message, code="SUBTITLE_GLYPH_MISSING")

    async def save(self) -> StoredAsset:
        work, video = self.work, self.video
        if self.container is None and self.picture is None:
            await self._redraw()
        container = self.container if self.container and (self.container.takes_h264 or not self.picture) else _MP4
        moved = container is not self.container
        inputs, streams = [work.source(video)], []

        def take(source: list[str]) -> list[str]:
            inputs.append(source)
            return ["-map", f"{len(inputs) - 1}:0"]

        streams += take(work.source(self.picture)) if self.picture else ["-map", f"0:{video.need_picture().index}"]
        if self.sound:
            streams += [*take(VIDEO_PCM.source(self.sound)), *container.audio_codec]
        elif video.sound:
            streams += ["-map", f"0:{video.sound.index}", *AAC] if moved else ["-map", "0:a", "-c:a", "copy"]
        tracks = video.subtitle_tracks if self.container else 0
        if tracks:
            streams += ["-map", "0:s", "-c:s", "mov_text" if moved else "copy"]
        if self.cues:
            script = work.file("ass" if container.is_mp4_family else "vtt")
            script.write_text((mov_text_script if container.is_mp4_family else web_vtt)(self.cues), encoding="utf-8")
            streams += [*take(["-i", script.name]), f"-c:s:{tracks}", "mov_text" if container.is_mp4_family else "copy"]
            tracks += 1

        result = work.file("out")
        flags = [*REPEATABLE, *(FAST_START if container.is_mp4_family else ()), "-f", container.muxer]
        await work.run(*(word for source in inputs for word in source), *streams, "-c:v", "copy", *flags, result.name)
        shown, sound = (self.picture or video).need_picture(), bool(self.sound or video.sound)
        return await work.deliver(result, seconds=self.seconds, picture=shown, sound=sound, subtitle_tracks=tracks)

    async def _redraw(self, *overlays: str) -> Path:
        """Encode the picture again, for `seconds` rounded up to a whole frame. Returns ffmpeg's log."""
        canvas = canvas_for([self.video])
        frames = canvas.frames_for(self.seconds)
        filters = [*fit_filters(self.video.need_picture(), canvas), *overlays]
        self.picture, log = await encode(self.work, picture_of(self.work, self.video), canvas, filters, frames)
        self.seconds = frames / canvas.rate
        return log
