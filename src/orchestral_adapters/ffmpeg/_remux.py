"""Changes a video's audio or subtitles, and copies the other streams without re-encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from orchestral_core import StoredAsset
from orchestral_core.timeline import Captions
from orchestral_patterns.atomics import TranscriptSegment

from ._canvas import canvas_for
from ._captions import TextLayer
from ._mixing import PlacedSound, mix, music
from ._muxing import AAC, FAST_START, OPUS, REPEATABLE
from ._picture import Composition, PlacedShot, check_glyphs
from ._probe import MediaFile
from ._sound import VIDEO_PCM, Excerpt
from ._stills import font_family
from ._subtitles import within, write_subtitles
from ._workspace import Workspace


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
    "video/webm": Container("webm", OPUS, takes_h264=False),
}


@dataclass
class Remux:
    """A video and the changes to its streams. `save` copies every stream that did not change."""

    work: Workspace
    video: MediaFile
    container: Container | None
    """`None` if the container format can be read but not written."""
    seconds: Fraction
    picture: MediaFile | None = None
    sound: Path | None = None
    cues: Sequence[TranscriptSegment] = ()

    @classmethod
    async def of(cls, work: Workspace, asset_id: str) -> "Remux":
        video = await work.clip(asset_id)
        video.need_picture()
        return cls(work, video, _CONTAINERS.get((await work.media.stat(asset_id)).mime), video.duration)

    async def lay_track(self, track: MediaFile, mode: str, extend: bool) -> None:
        if extend and track.duration > self.video.need_picture().end + Fraction(1, 1000):
            self.seconds = max(self.seconds, track.duration)
            await self._redraw()
        laid = PlacedSound(Fraction(0), Excerpt(track, self.seconds))
        kept = (
            [PlacedSound(Fraction(0), Excerpt(self.video, self.seconds))]
            if self.video.sound and mode != "replace"
            else []
        )
        if mode == "duck":
            self.sound = await mix(self.work, self.seconds, kept, [music(laid.at, laid.excerpt)])
        else:
            self.sound = await mix(self.work, self.seconds, [*kept, laid])

    def add_track(self, cues: Sequence[TranscriptSegment]) -> None:
        self.cues = within(cues, self.seconds)

    async def burn(self, cues: Sequence[TranscriptSegment], captions: Captions) -> None:
        text = TextLayer(canvas_for([self.video]), font_family(self.work.font))
        await self.work.thread(text.add_captions, captions, cues, self.seconds)
        await check_glyphs(self.work, text.specimen())
        await self._redraw(text)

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
            script.write_text(write_subtitles(self.cues, "mov_text" if container.is_mp4_family else "vtt"), "utf-8")
            streams += [*take(["-i", script.name]), f"-c:s:{tracks}", "mov_text" if container.is_mp4_family else "copy"]
            tracks += 1

        result = work.file("out")
        flags = [*REPEATABLE, *(FAST_START if container.is_mp4_family else ()), "-f", container.muxer]
        await work.run(*(word for source in inputs for word in source), *streams, "-c:v", "copy", *flags, result.name)
        shown, sound = (self.picture or video).need_picture(), bool(self.sound or video.sound)
        return await work.deliver(result, seconds=self.seconds, picture=shown, sound=sound, subtitle_tracks=tracks)

    async def _redraw(self, text: TextLayer | None = None) -> None:
        """Re-encode the video stream, for `seconds` rounded up to a whole frame."""
        canvas = canvas_for([self.video])
        shot = PlacedShot(self.video, 0, canvas.frames_for(self.seconds))
        [part] = await Composition(self.work, canvas, [shot], text=text).encode()
        self.picture, self.seconds = part.clip, part.frames / canvas.rate
