"""`FfmpegOps`: the media operations, from asset ids to a new asset."""

import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from fractions import Fraction
from pathlib import Path
from typing import Literal

from anyio import CapacityLimiter

from orchestral_core import InputError, MediaStore, StoredAsset, WireModel

from ._canvas import Canvas, playable_rate
from ._editing import Remux
from ._limits import MAX_PIXELS, MAX_SECONDS, Limits, check_choice, check_parts, check_size
from ._probe import Clip
from ._sound import VIDEO_PCM, Pcm, Segment, decode, write_wav
from ._stills import DEFAULT_FONT, font_family, hold_filters, lay_out, still_size, zoom_filter
from ._subtitles import check_subtitle_size, parse_srt
from ._video import Part, conform, encode, finish, join, repeat
from ._workspace import Workspace, find_ffmpeg

_STILL_SECONDS = 2
"""How much of a still is encoded. The rest is copies of that."""
_LONGEST_HOLD = 1
"""Up to this many seconds, a held frame shows less than the jump of a loop."""


class MediaInfo(WireModel):
    """What `FfmpegOps.probe` found. `duration` is in seconds, and 0 for a still picture.

    `width` and `height` are as shown, after rotation and in square pixels. They and `fps` are `None` if there is no
    such thing, as for sound, with or without cover art.
    """

    duration: float
    width: int | None = None
    height: int | None = None
    fps: float | None = None
    has_audio: bool = False
    has_subtitles: bool = False


class FfmpegOps:
    """Media operations on the assets of a media store. Inputs are left as they are, and equal inputs give equal bytes.

    `ffmpeg` is the program's path or name; by default it is the one that comes with the extra. `size` and `fps` are
    the format of videos that are made from stills, and `font` is the file for burned subtitles. At most
    `max_processes` run at once: by default one for each core, up to 8. Media over `max_pixels` a frame or
    `max_seconds` long is refused.
    """

    def __init__(
        self,
        media: MediaStore,
        *,
        ffmpeg: str | os.PathLike[str] | None = None,
        size: tuple[int, int] = (1280, 720),
        fps: int = 25,
        font: str | os.PathLike[str] | None = None,
        max_processes: int | None = None,
        max_pixels: int = MAX_PIXELS,
        max_seconds: float = MAX_SECONDS,
    ) -> None:
        if not 1 <= fps <= 120 or (max_processes is not None and max_processes < 1):
            raise InputError("fps must be from 1 to 120, and max_processes at least 1.")
        self.media = media
        self._ffmpeg = find_ffmpeg(ffmpeg)
        self._size = check_size(size)
        self._rate = Fraction(fps).limit_denominator(1001)
        self._font = Path(font or DEFAULT_FONT).absolute()
        font_family(self._font)  # a bad font is refused now, before any work is paid for
        self._slots = CapacityLimiter(max_processes or min(8, os.cpu_count() or 1))
        self._limits = Limits(max_pixels, max_seconds)

    async def probe(self, asset_id: str) -> MediaInfo:
        """Measure a video, a sound or a picture."""
        stored = await self.media.stat(asset_id)
        async with self._workspace() as work:
            if stored.modality == "image" and stored.mime != "image/gif":
                width, height = await work.thread(still_size, asset_id, await work.fetch(asset_id), self._limits)
                return MediaInfo(duration=0, width=width, height=height)
            clip = await work.clip(asset_id)
        picture = clip.picture
        return MediaInfo(
            duration=float(clip.duration),
            width=picture.width if picture else None,
            height=picture.height if picture else None,
            fps=float(picture.rate) if picture else None,
            has_audio=clip.sound is not None,
            has_subtitles=clip.subtitle_tracks > 0,
        )

    async def concat_videos(self, clip_asset_ids: Sequence[str]) -> StoredAsset:
        """Join clips in order, as one MP4. Clips of one H.264 format keep their frames; mixed ones are fitted."""
        async with self._workspace() as work:
            return await join(work, await self._clips(work, clip_asset_ids))

    async def concat_audio(
        self, audio_asset_ids: Sequence[str], *, gap: float = 0.0, lead: float = 0.0, tail: float = 0.0
    ) -> StoredAsset:
        """Join sounds as one WAV, with `lead` seconds of silence before, `gap` between and `tail` after.

        Each starts at the sum of the pauses and probed durations before it, to the nearest sample.
        """
        pauses = {"lead": lead, "gap": gap, "tail": tail}
        before, between, after = (self._limits.seconds(*pause, may_be_zero=True) for pause in pauses.items())
        async with self._workspace() as work:
            clips = await self._clips(work, audio_asset_ids)
            sounds = [clip.need_sound() for clip in clips]
            pcm = Pcm(min(48_000, max(s.rate for s in sounds)), min(2, max(s.channels for s in sounds)))
            seconds = before + sum(clip.duration for clip in clips) + between * (len(clips) - 1) + after
            self._limits.check_length("the joined sound", seconds)
            decoded = await work.each(decode(work, clip, pcm.samples(clip.duration), pcm) for clip in clips)
            segments, start = [Segment(pcm.samples(before))], before
            for place, (clip, (path, _)) in enumerate(zip(clips, decoded, strict=True), start=1):
                end = start + clip.duration + (between if place < len(clips) else after)
                segments.append(Segment(pcm.samples(end) - pcm.samples(start), path))
                start = end
            result = work.file("wav")
            await work.thread(write_wav, result, segments, pcm)
            return await work.deliver(result, seconds=seconds, picture=None, sound=True)

    async def still_to_video(
        self, image_asset_id: str, audio_asset_id: str, *, size: tuple[int, int] | None = None
    ) -> StoredAsset:
        """Show the whole picture while the sound plays, to the end of the frame in which it stops."""
        canvas = self._canvas(size)
        async with self._workspace() as work:
            voice = await work.clip(audio_asset_id)
            voice.need_sound()
            frames = canvas.frames_for(voice.duration)
            encoded = min(frames, canvas.frames_for(Fraction(_STILL_SECONDS)))
            source = await self._still(work, image_asset_id, canvas, blur=False)
            held, _ = await encode(work, source, canvas, hold_filters(canvas), encoded)
            sound, _ = await decode(work, voice, VIDEO_PCM.samples(frames / canvas.rate))
            return await finish(work, repeat(Part(held, encoded), frames), sound)

    async def pan_and_zoom(
        self, image_asset_id: str, seconds: float, *, size: tuple[int, int] | None = None
    ) -> StoredAsset:
        """A silent, slow move into the picture. Where its shape is not that of `size`, a blur of it fills the rest."""
        canvas = self._canvas(size)
        frames = canvas.frames_for(self._limits.seconds("seconds", seconds))
        async with self._workspace() as work:
            source = await self._still(work, image_asset_id, canvas, blur=True)
            moving, _ = await encode(work, source, canvas, [*hold_filters(canvas), zoom_filter(frames)], frames)
            return await finish(work, [Part(moving, frames)])

    async def fit_video(
        self,
        video_asset_id: str,
        *,
        size: tuple[int, int],
        seconds: float,
        shape: Literal["pad", "crop"] = "pad",
        when_short: Literal["auto", "loop", "hold"] = "auto",
    ) -> StoredAsset:
        """The video and its sound at exactly `size`, never stretched, for `seconds` rounded up to a whole frame.

        A long one is cut. `auto` holds the last frame of one that is up to a second short, and loops any other.
        """
        check_choice("shape", shape, "pad", "crop")
        check_choice("when_short", when_short, "auto", "loop", "hold")
        width, height = check_size(size)
        length = self._limits.seconds("seconds", seconds)
        async with self._workspace() as work:
            clip = await work.clip(video_asset_id)
            canvas = Canvas(width, height, playable_rate(clip.need_picture().rate))
            frames = canvas.frames_for(length)
            loops = when_short == "loop" or (when_short == "auto" and length - clip.duration > _LONGEST_HOLD)
            encoded = min(frames, canvas.frames_for(clip.duration)) if loops else frames
            return await finish(work, repeat(await conform(work, clip, canvas, encoded, crop=shape == "crop"), frames))

    async def add_background_audio(
        self,
        video_asset_id: str,
        audio_asset_id: str,
        mode: Literal["mix", "replace", "duck"] = "mix",
        extend: bool = False,
    ) -> StoredAsset:
        """Lay a track on a video: `mix` it with the sound there, `replace` that, or `duck` it as music under a voice.

        A short track ends in silence and a long one is cut, unless `extend` holds the last frame until it ends.
        """
        check_choice("mode", mode, "mix", "replace", "duck")
        async with self._workspace() as work:
            edit, track = await Remux.of(work, video_asset_id), await work.clip(audio_asset_id)
            track.need_sound()
            await edit.lay_track(track, mode, extend)
            return await edit.save()

    async def add_subtitles(
        self, video_asset_id: str, subtitle_asset_id: str, mode: Literal["soft", "hard"] = "soft"
    ) -> StoredAsset:
        """Add SubRip subtitles as a track (`soft`) or draw them into the picture (`hard`). Their text is not markup."""
        check_choice("mode", mode, "soft", "hard")
        check_subtitle_size((await self.media.stat(subtitle_asset_id)).size)
        async with self._workspace() as work:
            cues = await work.thread(parse_srt, await self.media.read(subtitle_asset_id))
            edit = await Remux.of(work, video_asset_id)
            if mode == "hard":
                await edit.burn(cues, self._font)
            else:
                edit.add_track(cues)
            return await edit.save()

    async def create_subtitle_asset(self, srt: str) -> StoredAsset:
        """Check a SubRip document, and store it for `add_subtitles`."""
        check_subtitle_size(len(srt))
        data = srt.encode(errors="surrogatepass")
        parse_srt(data)
        return await self.media.put(data)

    def _canvas(self, size: tuple[int, int] | None) -> Canvas:
        return Canvas(*(self._size if size is None else check_size(size)), self._rate)

    async def _clips(self, work: Workspace, asset_ids: Sequence[str]) -> list[Clip]:
        check_parts(asset_ids)
        probed = {asset_id: await work.clip(asset_id) for asset_id in dict.fromkeys(asset_ids)}
        return [probed[asset_id] for asset_id in asset_ids]

    async def _still(self, work: Workspace, asset_id: str, canvas: Canvas, *, blur: bool) -> list[str]:
        """The arguments that read the picture, laid out on the canvas."""
        frame = work.file("ppm")
        await work.thread(lay_out, asset_id, await work.fetch(asset_id), self._limits, canvas.size, frame, blur=blur)
        return ["-framerate", str(canvas.rate), "-i", frame.name]

    @asynccontextmanager
    async def _workspace(self) -> AsyncIterator[Workspace]:
        with tempfile.TemporaryDirectory(prefix="orchestral-ffmpeg-") as folder:
            async with AsyncExitStack() as held:
                yield Workspace(self.media, self._ffmpeg, self._slots, self._limits, Path(folder).absolute(), held)
