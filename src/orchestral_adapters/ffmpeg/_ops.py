"""`FfmpegOps`, whose operations take asset ids and return a new asset."""

import math
import os
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal, get_args

from anyio import CapacityLimiter

from orchestral_core import InputError, MediaStore, StoredAsset, WireModel
from orchestral_core._internal import escape_subrip
from orchestral_core.timeline import AudioFormat, Captions, CaptionStyle, Timeline

from ._canvas import Canvas, FilterGraph, as_shown, canvas_for, playable_rate
from ._captions import track_cues
from ._faults import Fault, find_faults
from ._limits import MAX_PIXELS, MAX_SECONDS, Limits, check_choice, check_loudness, check_parts, check_size
from ._mixing import mix, normalized
from ._muxing import repeat, save_sound, save_video, sounds_of, subtitles_of
from ._picture import Composition, Part, PlacedShot
from ._probe import MediaFile
from ._remux import Remux
from ._sound import VIDEO_PCM, Excerpt, Pcm, Segment, decode, write_wav
from ._stills import DEFAULT_FONT, convert, font_family, lay_out, still_size
from ._subtitles import SubtitleFormat, check_subtitle_size, read_subtitles, write_subtitles
from ._timeline import TimelineRenderer, cues_of, parse_timeline, trimmed
from ._workspace import Workspace, find_ffmpeg, wrong_result

_STILL_SECONDS = 2
"""How many seconds of a still are encoded. Longer durations repeat those frames."""
_LONGEST_HOLD = 1
"""For a gap of up to this many seconds, holding the last frame is less noticeable than looping."""


class MediaInfo(WireModel):
    """The result of `FfmpegOps.probe`.

    `duration` is in seconds, and is 0 for a still image. `width` and `height` are the displayed size, after rotation
    and in square pixels. They are `None` for audio, even if it has cover art. `fps` is `None` for audio and still
    images.
    """

    duration: float
    width: int | None = None
    height: int | None = None
    fps: float | None = None
    has_audio: bool = False
    has_subtitles: bool = False


class FfmpegOps:
    """Edits the video, audio and images in a media store, using ffmpeg.

    Operations take asset ids, and store their result as a new asset. They never modify their inputs, and the same
    inputs produce the same bytes. Invalid arguments and unreadable media raise `InputError`.

    ```python
    async def join(media: MediaStore, clips: list[str], music: str) -> str:
        ops = FfmpegOps(media)
        video = await ops.concat_videos(clips)
        scored = await ops.add_background_audio(video.asset_id, music, mode="duck")
        return scored.asset_id
    ```

    Args:
        media: The store to read from and write to, usually `runtime.media`.
        ffmpeg: The path or name of the ffmpeg program. The default is the one that the `ffmpeg` extra installs.
        size: The default width and height of videos that are made from still images.
        fps: The frame rate of videos that are made from still images.
        font: The font file for captions and titles. The default is Source Sans Pro.
        max_processes: How many ffmpeg processes may run at once. The default is one for each core, up to 8.
        max_pixels: Reject media with more pixels than this in a frame.
        max_seconds: Reject media that is longer than this.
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
        font_family(self._font)  # reject a bad font now, before any work is paid for
        self._slots = CapacityLimiter(max_processes or min(8, os.cpu_count() or 1))
        self._limits = Limits(max_pixels, max_seconds)

    async def probe(self, asset_id: str) -> MediaInfo:
        """Return the duration, size and streams of a video, audio or image asset."""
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

    async def find_faults(self, asset_id: str) -> list[Fault]:
        """Return the faults in generated media: a `blank` image, `black` or `frozen` video, or `silent` audio.

        A video without an audio track also counts as `silent`. To reject a step's output for these faults, use
        `orchestral_patterns.moves.check_media`.
        """
        async with self._workspace() as work:
            return await find_faults(work, asset_id)

    async def render(self, timeline: Timeline | Mapping[str, Any]) -> StoredAsset:
        """Render a `Timeline` as an MP4, or as an audio file if it has no clips. Each frame is encoded only once.

        Raises:
            InputError: If the timeline cannot be rendered. This is checked before encoding starts, and the message
                starts with the path of the field at fault.
        """
        parsed = parse_timeline(timeline)
        async with self._workspace() as work:
            return await TimelineRenderer(work, parsed, self._canvas(None)).render()

    async def concat_videos(self, clip_asset_ids: Sequence[str]) -> StoredAsset:
        """Join clips in order as one MP4.

        Clips that share an H.264 format are joined without re-encoding. Otherwise they are converted to one size and
        frame rate.
        """
        async with self._workspace() as work:
            clips = await self._clips(work, clip_asset_ids)
            pictures = [clip.need_picture() for clip in clips]
            self._limits.check_length("the joined video", sum(clip.duration for clip in clips))
            is_uniform = pictures[0].encoding and len({(each.encoding, each.rate) for each in pictures}) == 1
            copies = is_uniform and all(clip.duration == clip.need_picture().end for clip in clips)
            canvas = Canvas(*pictures[0].size, pictures[0].rate) if copies else canvas_for(clips)
            # Round the running total instead of each clip, so that rounding errors do not accumulate.
            cuts = [0]
            for end in accumulate(clip.duration for clip in clips):
                cuts.append(max(cuts[-1] + 1, round(end * canvas.rate)))
            shots = [
                PlacedShot(clip, first, last - first) for clip, (first, last) in zip(clips, pairwise(cuts), strict=True)
            ]
            as_they_are = [Part(clip, clip.need_picture().frames) for clip in clips] if copies else None
            return await _save_shots(work, canvas, shots, as_they_are)

    async def concat_audio(
        self,
        audio_asset_ids: Sequence[str],
        *,
        gap: float = 0.0,
        lead: float = 0.0,
        tail: float = 0.0,
        loudness: float | None = None,
    ) -> StoredAsset:
        """Join audio assets in order as one WAV file.

        Each starts at the sum of the pauses and probed durations before it, to the nearest sample.

        Args:
            audio_asset_ids: The assets to join.
            gap: Seconds of silence between them.
            lead: Seconds of silence before the first.
            tail: Seconds of silence after the last.
            loudness: If set, normalize each asset to this many LUFS. The result is then stereo.
        """
        pauses = {"lead": lead, "gap": gap, "tail": tail}
        before, between, after = (self._limits.seconds(*pause, may_be_zero=True) for pause in pauses.items())
        check_loudness(loudness)
        async with self._workspace() as work:
            clips = await self._clips(work, audio_asset_ids)
            pcm = Pcm.holding(clips) if loudness is None else VIDEO_PCM
            seconds = before + sum(clip.duration for clip in clips) + between * (len(clips) - 1) + after
            self._limits.check_length("the joined sound", seconds)
            decoded = await work.each(
                decode(work, whole, pcm) if loudness is None else normalized(work, whole, loudness)
                for whole in (Excerpt(clip, clip.duration) for clip in clips)
            )
            segments, start = [Segment(pcm.samples(before))], before
            for place, (clip, path) in enumerate(zip(clips, decoded, strict=True), start=1):
                end = start + clip.duration + (between if place < len(clips) else after)
                segments.append(Segment(pcm.samples(end) - pcm.samples(start), path))
                start = end
            result = work.file("wav")
            await work.thread(write_wav, result, segments, pcm)
            return await work.deliver(result, seconds=seconds, picture=None, sound=True)

    async def still_to_video(
        self, image_asset_id: str, audio_asset_id: str, *, size: tuple[int, int] | None = None
    ) -> StoredAsset:
        """Make a video that shows an image, uncropped, for the duration of the audio, rounded up to a whole frame."""
        canvas = self._canvas(size)
        async with self._workspace() as work:
            voice = await work.clip(audio_asset_id)
            voice.need_sound()
            frames = canvas.frames_for(voice.duration)
            encoded = min(frames, canvas.frames_for(Fraction(_STILL_SECONDS)))
            shot = PlacedShot(await self._still(work, image_asset_id, canvas, "pad"), 0, encoded)
            [held] = await Composition(work, canvas, [shot]).encode()
            return await save_video(
                work, repeat(held, frames), await decode(work, Excerpt(voice, frames / canvas.rate))
            )

    async def pan_and_zoom(
        self, image_asset_id: str, seconds: float, *, size: tuple[int, int] | None = None
    ) -> StoredAsset:
        """Make a silent video that slowly zooms into an image.

        If the image's aspect ratio differs from that of `size`, a blurred copy fills the rest of the frame.
        """
        canvas = self._canvas(size)
        frames = canvas.frames_for(self._limits.seconds("seconds", seconds))
        async with self._workspace() as work:
            still = await self._still(work, image_asset_id, canvas, "blur")
            return await _save_shots(work, canvas, [PlacedShot(still, 0, frames, zoom=True)])

    async def fit_video(
        self,
        video_asset_id: str,
        *,
        size: tuple[int, int],
        seconds: float,
        shape: Literal["pad", "crop", "blur"] = "pad",
        when_short: Literal["auto", "loop", "hold"] = "auto",
    ) -> StoredAsset:
        """Convert a video and its audio to an exact size and duration, without stretching the picture.

        Args:
            video_asset_id: The video to convert.
            size: The width and height, which must be even.
            seconds: The duration, which is rounded up to a whole frame. A longer video is cut.
            shape: How to fit a different aspect ratio: `pad` with bars, `crop`, or fill with a `blur` of the video.
            when_short: Whether to `loop` a shorter video or `hold` its last frame. `auto` holds if it is at most a
                second short, and loops otherwise.
        """
        check_choice("shape", shape, "pad", "crop", "blur")
        check_choice("when_short", when_short, "auto", "loop", "hold")
        width, height = check_size(size)
        length = self._limits.seconds("seconds", seconds)
        async with self._workspace() as work:
            clip = await work.clip(video_asset_id)
            canvas = Canvas(width, height, playable_rate(clip.need_picture().rate))
            frames = canvas.frames_for(length)
            loops = when_short == "loop" or (when_short == "auto" and length - clip.duration > _LONGEST_HOLD)
            once = min(frames, canvas.frames_for(clip.duration)) if loops else frames
            shots = [PlacedShot(clip, first, min(once, frames - first), fit=shape) for first in range(0, frames, once)]
            [part] = await Composition(work, canvas, shots[:1]).encode()
            return await _save_shots(work, canvas, shots, repeat(part, frames))

    async def trim(self, asset_id: str, start: float = 0, end: float | None = None) -> StoredAsset:
        """Return the part of an asset from `start` to `end`, in seconds. Video becomes MP4, and audio becomes WAV."""
        async with self._workspace() as work:
            clip = await work.clip(asset_id)
            first, last = self._span(clip, start, end)
            if clip.picture is None:
                return await _save_excerpt(work, Excerpt(clip, last - first, first), "wav")
            canvas = canvas_for([clip])
            return await _save_shots(work, canvas, [PlacedShot(clip, 0, canvas.frames_for(last - first), first, last)])

    async def extract_audio(self, asset_id: str, *, format: AudioFormat = "wav") -> StoredAsset:
        """Extract the audio from a video, or convert an audio asset to another format."""
        check_choice("format", format, *get_args(AudioFormat))
        async with self._workspace() as work:
            clip = await work.clip(asset_id)
            return await _save_excerpt(work, Excerpt(clip, clip.duration), format)

    async def take_frame(self, video_asset_id: str, at: float | Literal["last"] = 0) -> StoredAsset:
        """Return the frame that is on screen at a time in seconds, or the `"last"` frame, as a PNG."""
        async with self._workspace() as work:
            clip = await work.clip(video_asset_id)
            video, graph = clip.need_picture(), FilterGraph()
            second = video.end if at == "last" else self._limits.seconds("at", at, may_be_zero=True)
            if second > clip.duration:
                raise InputError(
                    f"at is {at!r}, but the video lasts {float(clip.duration):.3f} s. Use an earlier time."
                )
            canvas = Canvas(*video.size, video.rate)
            start = (
                min(math.floor(second * video.rate + Fraction(1, 1000)), canvas.frames_for(video.end) - 1) / video.rate
            )
            source = graph.input(work.source(clip, start), video.index)
            frame, result = graph.chain(source, *canvas.retime(start, Fraction(1)), *as_shown(video)), work.file("png")
            await work.run(*graph.arguments(frame), "-frames:v", "1", result.name)
            if not result.exists():
                raise wrong_result("has no frame")
            # Rewrite it without ffmpeg's color tags, which make some viewers show it differently from the video.
            data = await work.thread(convert, video_asset_id, result, self._limits)
        return await self.media.put(data)

    async def convert_image(
        self,
        image_asset_id: str,
        *,
        box: tuple[int, int, int, int] | None = None,
        size: tuple[int, int] | None = None,
        fit: Literal["contain", "crop", "pad"] = "contain",
        format: Literal["png", "jpeg", "webp"] = "png",
    ) -> StoredAsset:
        """Crop, resize and convert an image. The result is in sRGB, has no metadata, and is never stretched.

        Args:
            image_asset_id: The image to convert.
            box: The area to crop to first, as `(left, top, right, bottom)` in pixels.
            size: The width and height to resize to.
            fit: `contain` fits the image inside `size`. `crop` and `pad` produce exactly `size`, and the padding is
                transparent.
            format: The file format. In a JPEG, transparent areas become white.
        """
        check_choice("fit", fit, "contain", "crop", "pad")
        check_choice("format", format, "png", "jpeg", "webp")
        size = None if size is None else check_size(size, even=False)
        async with self._workspace() as work:
            path = await work.fetch(image_asset_id)
            data = await work.thread(convert, image_asset_id, path, self._limits, box, size, fit, format)
        return await self.media.put(data)

    async def add_background_audio(
        self,
        video_asset_id: str,
        audio_asset_id: str,
        mode: Literal["mix", "replace", "duck"] = "mix",
        extend: bool | None = None,
    ) -> StoredAsset:
        """Add an audio track to a video. A track that is shorter than the video is followed by silence.

        Args:
            video_asset_id: The video.
            audio_asset_id: The track to add.
            mode: `mix` the track with the video's audio, `replace` that audio, or `duck` the track under it, as for
                music under a voice.
            extend: For a track that is longer than the video, whether to hold the last frame until it ends instead of
                cutting it. The default is to extend, because the track may be speech, except in `duck` mode.
        """
        check_choice("mode", mode, "mix", "replace", "duck")
        async with self._workspace() as work:
            edit, track = await Remux.of(work, video_asset_id), await work.clip(audio_asset_id)
            track.need_sound()
            await edit.lay_track(track, mode, mode != "duck" if extend is None else extend)
            return await edit.save()

    async def add_subtitles(
        self,
        video_asset_id: str,
        subtitle_asset_id: str,
        mode: Literal["soft", "hard"] = "soft",
        *,
        style: CaptionStyle = "plain",
    ) -> StoredAsset:
        """Add a SubRip, WebVTT or ASS file to a video.

        `mode="soft"` adds a track that players can turn on and off. `mode="hard"` burns the text into the picture in
        the given `style`.
        """
        check_choice("mode", mode, "soft", "hard")
        check_choice("style", style, *get_args(CaptionStyle))
        async with self._workspace() as work:
            cues, edit = await work.subtitles(subtitle_asset_id), await Remux.of(work, video_asset_id)
            if mode == "hard":
                await edit.burn(cues, Captions(style=style))
            else:
                edit.add_track(cues)
            return await edit.save()

    async def create_subtitle_asset(self, srt: str) -> StoredAsset:
        """Validate and store a SubRip document whose text is plain. Anything that looks like a tag is shown as is.

        To store a subtitle file whose style tags should be treated as tags, use `media.put` instead.
        """
        check_subtitle_size(len(srt))
        data = escape_subrip(srt).encode(errors="surrogatepass")
        async with self._workspace() as work:
            await work.thread(read_subtitles, data)
        return await self.media.put(data)

    async def write_subtitles(self, captions: Captions, format: SubtitleFormat = "srt") -> StoredAsset:
        """Store the cues, words or source file of `captions` as a SubRip, WebVTT or ASS file, without styling."""
        check_choice("format", format, *get_args(SubtitleFormat))
        async with self._workspace() as work:
            cues = await work.thread(track_cues, captions, await cues_of(work, captions))
            return await self.media.put((await work.thread(write_subtitles, cues, format)).encode())

    def _span(self, clip: MediaFile, start: float, end: float | None) -> tuple[Fraction, Fraction]:
        self._limits.seconds("start", start, may_be_zero=True)
        if end is not None:
            self._limits.seconds("end", end)
        return trimmed((), clip, start, end, code="INPUT_VALIDATION_FAILED")

    def _canvas(self, size: tuple[int, int] | None) -> Canvas:
        return Canvas(*(self._size if size is None else check_size(size)), self._rate)

    async def _clips(self, work: Workspace, asset_ids: Sequence[str]) -> list[MediaFile]:
        check_parts(asset_ids)
        probed = {asset_id: await work.clip(asset_id) for asset_id in dict.fromkeys(asset_ids)}
        return [probed[asset_id] for asset_id in asset_ids]

    async def _still(self, work: Workspace, asset_id: str, canvas: Canvas, fit: str) -> Path:
        frame = work.file("ppm")
        await work.thread(lay_out, asset_id, await work.fetch(asset_id), self._limits, canvas.size, frame, fit)
        return frame

    @asynccontextmanager
    async def _workspace(self) -> AsyncIterator[Workspace]:
        with tempfile.TemporaryDirectory(prefix="orchestral-ffmpeg-") as folder:
            async with AsyncExitStack() as held:
                yield Workspace(
                    self.media, self._ffmpeg, self._slots, self._limits, self._font, Path(folder).absolute(), held
                )


async def _save_shots(
    work: Workspace, canvas: Canvas, shots: Sequence[PlacedShot], parts: Sequence[Part] | None = None
) -> StoredAsset:
    """Store the shots with their own audio and subtitles. Pass `parts` if their frames are already encoded."""
    tracks = await subtitles_of(work, shots, canvas.rate)
    picture = Composition(work, canvas, shots)
    sound = await mix(work, picture.frames / canvas.rate, sounds_of(shots, canvas.rate))
    return await save_video(work, parts or await picture.encode(), sound, tracks)


async def _save_excerpt(work: Workspace, excerpt: Excerpt, format: str) -> StoredAsset:
    pcm = Pcm.holding([excerpt.file])
    return await save_sound(work, await decode(work, excerpt, pcm), excerpt.seconds, format, pcm=pcm)
