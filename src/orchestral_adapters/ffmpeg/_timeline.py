"""Renders a `Timeline` by checking it against its media, placing everything in frames and samples, and encoding."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from orchestral_core import InputError, StoredAsset
from orchestral_core.timeline import Captions, Clip, MusicTrack, Overlay, Timeline, Title, timeline_error
from orchestral_patterns.atomics import TranscriptSegment

from ._canvas import Canvas, canvas_for
from ._captions import TextLayer, track_cues
from ._limits import unreadable
from ._mixing import PlacedSound, filtered, in_lanes, levelled, mix, music
from ._muxing import save_sound, save_video, sounds_of, subtitles_of
from ._picture import Composition, Layer, PlacedShot, check_glyphs
from ._probe import MediaFile
from ._sound import Excerpt
from ._stills import contained, font_family, lay_out, still_size, write_plain, write_scaled
from ._subtitles import SubtitleTrack, check_subtitle_size, cue, tidy, within
from ._workspace import Workspace

FieldPath: TypeAlias = tuple[str | int, ...]

_ROUNDING = Fraction(1, 20)
"""How far a trim may run past the end of its source, because people round the durations that they write."""


def parse_timeline(timeline: Timeline | Mapping[str, Any]) -> Timeline:
    try:
        return Timeline.model_validate(timeline)
    except ValidationError as error:
        issue = error.errors()[0]
        raise timeline_error(issue["loc"], f"{issue['msg']}. Correct it.") from None


def trimmed(
    path: FieldPath, file: MediaFile, start: float, end: float | None, code: str = "TIMELINE_INVALID"
) -> tuple[Fraction, Fraction]:
    """Validate a trim against a file, and return its start and end."""
    first, last = _exact(start), file.duration if end is None else _exact(end)
    lasts = f"the source lasts {float(file.duration):.3f} s. Use a time within it."
    if first >= file.duration:
        raise timeline_error((*path, "start"), f"it is {start:g} s, but {lasts}", code)
    if last > file.duration + _ROUNDING:
        raise timeline_error((*path, "end"), f"it is {end:g} s, but {lasts}", code)
    if last <= first:
        raise timeline_error((*path, "end"), f"it is {end:g} s. Use a time after the start, {start:g} s.", code)
    return first, min(last, file.duration)


async def cues_of(work: Workspace, captions: Captions) -> list[TranscriptSegment]:
    """Return the captions' cues or words, leaving out any that are empty."""
    given = [name for name in ("cues", "words", "source") if getattr(captions, name) is not None]
    if len(given) != 1:
        raise timeline_error(("captions",), "set exactly one of cues, words and source.")
    with _blaming("captions", *given):
        if captions.source is not None:
            return await work.subtitles(captions.source)
        cues = captions.cues or captions.words or []
        check_subtitle_size(sum(len(each.text) for each in cues))
    for index, each in enumerate(cues):
        if not -1e6 <= each.start_second <= each.end_second <= 1e6:
            raise timeline_error(
                ("captions", *given, index), "it ends before it starts, or is out of range. Correct its times."
            )
    return [cue(each.start_second, each.end_second, text) for each in cues if (text := tidy(each.text))]


@dataclass(frozen=True)
class _Opened:
    """A clip with its media, before the canvas is known."""

    clip: Clip
    file: MediaFile | Path | None
    seconds: Fraction
    start: Fraction = Fraction(0)
    end: Fraction | None = None


@dataclass
class TimelineRenderer:
    """Renders one timeline. All validation happens before the first frame or sample is encoded."""

    work: Workspace
    timeline: Timeline
    default: Canvas
    """Used if the timeline sets no size or frame rate, and has no video to take them from."""
    _files: dict[str, MediaFile | Path] = field(default_factory=dict)
    _stills: dict[tuple[str | None, str, str | None], Path] = field(default_factory=dict)

    async def render(self) -> StoredAsset:
        voices = await self._voices()
        spoken = max((voice.at + voice.excerpt.seconds for voice in voices), default=Fraction(0))
        least = spoken + _exact(self.timeline.tail) if voices else spoken
        with _blaming("voices"):
            self.work.limits.check_length("the result", least)
        return await (self._video(voices, least) if self.timeline.clips else self._sound(voices, least))

    async def _sound(self, voices: Sequence[PlacedSound], seconds: Fraction) -> StoredAsset:
        timeline = self.timeline
        for name in ("overlays", "titles", "captions"):
            if getattr(timeline, name):
                raise timeline_error((name,), "there is no picture to show it on. Add a clip, or leave it out.")
        if not (voices or timeline.music):
            raise timeline_error(("clips",), "there is nothing to render. Add a clip, a voice or music.")
        if not voices:
            seconds = max([await self._natural_end(index, track) for index, track in enumerate(timeline.music)])
            with _blaming("music"):
                self.work.limits.check_length("the result", seconds)
        sound = await self._mix(seconds, [], voices, await self._music(seconds))
        assert sound is not None
        return await save_sound(self.work, sound, seconds, timeline.audio_format, timeline.loudness)

    async def _video(self, voices: Sequence[PlacedSound], least: Fraction) -> StoredAsset:
        work, timeline = self.work, self.timeline
        clips = [await self._open_clip(index, clip) for index, clip in enumerate(timeline.clips)]
        canvas = self._canvas(clips)
        shots = await self._shots(clips, canvas, least)
        frames = shots[-1].first + shots[-1].frames
        seconds = frames / canvas.rate
        layers = [await self._layer(index, each, canvas, seconds) for index, each in enumerate(timeline.overlays)]
        tracks = []
        with _blaming("clips"):
            tracks += await subtitles_of(work, shots, canvas.rate)
        text = await self._text(canvas, seconds, tracks)
        beds = await self._music(seconds)

        sound = await self._mix(seconds, sounds_of(shots, canvas.rate), voices, beds)
        fade = min(frames, round(_exact(timeline.fade_out) * canvas.rate))
        parts = await Composition(work, canvas, shots, layers, text, fade).encode()
        return await save_video(work, parts, sound, tracks, timeline.loudness)

    async def _open(self, path: FieldPath, source: str) -> MediaFile | Path:
        if source not in self._files:
            with _blaming(*path, "source"):
                self._files[source] = await self.work.open(source)
        return self._files[source]

    async def _open_sound(self, path: FieldPath, source: str) -> MediaFile:
        file = await self._open(path, source)
        with _blaming(*path, "source"):
            if isinstance(file, Path):
                raise unreadable(source, "is a picture. Use an audio file.")
            file.need_sound()
        return file

    async def _open_clip(self, index: int, clip: Clip) -> _Opened:
        path = ("clips", index)
        file = None if clip.source is None else await self._open(path, clip.source)
        if isinstance(file, MediaFile):
            with _blaming(*path, "source"):
                file.need_picture()
            start, end = trimmed(path, file, clip.start, clip.end)
            seconds = (end - start) / _exact(clip.speed) if clip.seconds is None else _exact(clip.seconds)
            return _Opened(clip, file, seconds, start, None if clip.end is None else end)
        for name, default in (("start", 0), ("end", None), ("speed", 1)):
            if getattr(clip, name) != default:
                raise timeline_error(
                    (*path, name), "this applies only to a video. For a still, set its length in seconds."
                )
        if clip.seconds is None:
            raise timeline_error((*path, "seconds"), "a still or a background has no length of its own. Set one.")
        return _Opened(clip, file, _exact(clip.seconds))

    def _canvas(self, clips: Sequence[_Opened]) -> Canvas:
        timeline, canvas = self.timeline, self.default
        if videos := [(each.file, each.seconds) for each in clips if isinstance(each.file, MediaFile)]:
            canvas = canvas_for([file for file, _ in videos], [seconds for _, seconds in videos])
        if (timeline.width is None) != (timeline.height is None):
            raise timeline_error(("height" if timeline.width else "width",), "set both width and height, or neither.")
        width, height = timeline.width or canvas.width, timeline.height or canvas.height
        with _blaming("width"):
            self.work.limits.check_pixels("the result", width, height)
        return Canvas(width, height, _frame_rate(timeline.fps) if timeline.fps else canvas.rate)

    async def _shots(self, clips: Sequence[_Opened], canvas: Canvas, least: Fraction) -> list[PlacedShot]:
        """Place the clips in frames, rounding the running total so that rounding errors do not accumulate."""
        shots: list[PlacedShot] = []
        end = Fraction(0)
        for index, opened in enumerate(clips):
            clip, path = opened.clip, ("clips", index, "transition")
            kind = clip.transition.kind if clip.transition else "cut"
            length = _exact(clip.transition.seconds) if clip.transition else Fraction(0)
            if kind == "crossfade" and not shots:
                raise timeline_error(path, "the first clip has nothing to cross-fade from. Use a fade, or none.")
            end += opened.seconds - (length if kind == "crossfade" else 0)
            is_last = index == len(clips) - 1
            with _blaming("clips", index):
                self.work.limits.check_length("the result", end)

            edge = shots[-1].first + shots[-1].frames if shots else 0
            overlap = round(length * canvas.rate) if kind == "crossfade" else 0
            fade = round(length * canvas.rate / (2 if shots else 1)) if kind == "fade" else 0
            last = canvas.frames_for(max(end, least)) if is_last else round(end * canvas.rate)
            frames = max(last - edge + overlap, 1)
            free = shots[-1].frames - shots[-1].overlap - shots[-1].fade_in if shots else fade
            # Allow one frame for rounding, so that a transition that fits in seconds is never rejected.
            if overlap + fade > min(frames, free) + 1 or (kind == "crossfade" and length >= opened.seconds):
                problem = f"{float(length):g} s is more than the clips beside it have left. Shorten it."
                raise timeline_error((*path, "seconds"), problem)
            if shots:
                overlap, fade = min(overlap, free, shots[-1].frames - 1), min(fade, free, frames)
                frames = max(last - edge, 1) + overlap
                shots[-1] = replace(shots[-1], fade_out=fade)
            shots.append(
                PlacedShot(
                    opened.file if isinstance(opened.file, MediaFile) else await self._still(index, opened, canvas),
                    first=edge - overlap,
                    frames=frames,
                    start=opened.start,
                    end=_last_played(opened),
                    speed=_exact(clip.speed),
                    fit=clip.fit,
                    background=clip.background,
                    zoom=clip.zoom,
                    overlap=overlap,
                    fade_in=fade,
                    volume=clip.volume,
                    keeps_subtitles=clip.keep_subtitles,
                )
            )
        return shots

    async def _still(self, index: int, opened: _Opened, canvas: Canvas) -> Path:
        work, clip = self.work, opened.clip
        if (key := (clip.source, clip.fit, clip.background)) not in self._stills:
            frame = self._stills[key] = work.file("ppm")
            if clip.source is not None and isinstance(path := opened.file, Path):
                with _blaming("clips", index, "source"):
                    await work.thread(lay_out, clip.source, path, work.limits, canvas.size, frame, *key[1:])
            else:
                await work.thread(write_plain, canvas.size, clip.background or "black", frame)
        return self._stills[key]

    async def _layer(self, index: int, overlay: Overlay, canvas: Canvas, seconds: Fraction) -> Layer:
        work, path = self.work, ("overlays", index)
        at, until = _span(path, overlay, seconds)
        source = await self._open(path, overlay.source)
        box = (canvas.width * overlay.size, canvas.height * overlay.size)
        with _blaming(*path, "source"):
            if isinstance(source, MediaFile):
                width, height = contained(source.need_picture().size, box)
                until = min(until, at + source.need_picture().end)
            else:
                width, height = contained(await work.thread(still_size, overlay.source, source, work.limits), box)
                picture, source = source, work.file("png")
                await work.thread(write_scaled, overlay.source, picture, work.limits, (width, height), source)
        side, top, bottom = canvas.safe_margins
        if overlay.margin is not None:
            side = top = bottom = round(min(canvas.size) * overlay.margin)
        left = _aligned(overlay.position, canvas.width - width, left=side, right=side)
        upper = _aligned(overlay.position, canvas.height - height, top=top, bottom=bottom)
        first, last = round(at * canvas.rate), round(until * canvas.rate)
        return Layer(source, (left, upper, width, height), first, last, overlay.opacity)

    async def _text(self, canvas: Canvas, seconds: Fraction, tracks: list[SubtitleTrack]) -> TextLayer:
        """Return the layer of titles and hard captions. Soft captions are added to `tracks` instead."""
        work, captions = self.work, self.timeline.captions
        text = TextLayer(canvas, font_family(work.font))
        ends = [_span(("titles", index), title, seconds)[1] for index, title in enumerate(self.timeline.titles)]
        await work.thread(lambda: list(map(text.add_title, self.timeline.titles, ends)))
        if captions is not None:
            cues = await cues_of(work, captions)
            with _blaming("captions"):
                if captions.mode == "hard":
                    await work.thread(text.add_captions, captions, cues, seconds)
                elif cues:
                    tracks.insert(0, SubtitleTrack(within(await work.thread(track_cues, captions, cues), seconds)))
        try:
            if text.events:
                await check_glyphs(work, text.specimen())
        except InputError as error:
            missing = set(error.details["letters"])
            at_fault = (
                ("titles", index, "text")
                for index, title in enumerate(self.timeline.titles)
                if missing & set(title.text)
            )
            with _blaming(*next(at_fault, ("captions",))):
                raise
        return text

    async def _voices(self) -> list[PlacedSound]:
        voices, end = [], Fraction(0)
        for index, voice in enumerate(self.timeline.voices):
            path, speed = ("voices", index), _exact(voice.speed)
            file = await self._open_sound(path, voice.source)
            first, last = trimmed(path, file, voice.start, voice.end)
            at = end + _exact(voice.gap) if voice.at is None else _exact(voice.at)
            voices.append(PlacedSound(at, Excerpt(file, (last - first) / speed, first, last, speed, voice.volume)))
            end = at + (last - first) / speed
        with _blaming("voices"):
            in_lanes(voices)
        return voices

    async def _natural_end(self, index: int, track: MusicTrack) -> Fraction:
        file = await self._open_sound(("music", index), track.source)
        first, last = trimmed(("music", index), file, track.start, track.end)
        return _exact(track.at) + last - first if track.until is None else _exact(track.until)

    async def _music(self, seconds: Fraction) -> list[PlacedSound]:
        placed = []
        for index, track in enumerate(self.timeline.music):
            path = ("music", index)
            file = await self._open_sound(path, track.source)
            first, last = trimmed(path, file, track.start, track.end)
            at, until = _span(path, track, seconds)
            loops = track.loop and until - at > last - first
            length = until - at if loops else min(until - at, last - first)
            placed.append(music(at, Excerpt(file, length, first, last, volume=track.volume, loops=loops)))
        return placed

    async def _mix(
        self,
        seconds: Fraction,
        clips: Sequence[PlacedSound],
        voices: Sequence[PlacedSound],
        beds: Sequence[PlacedSound],
    ) -> Path | None:
        ducks = [track.duck for track in self.timeline.music]
        ducked = [bed for bed, duck in zip(beds, ducks, strict=True) if duck]
        beside = [bed for bed, duck in zip(beds, ducks, strict=True) if not duck]
        sound = await mix(self.work, seconds, [*clips, *await levelled(self.work, voices)], ducked, beside)
        # The fade begins only after the last word.
        spoken = max((voice.at + voice.excerpt.seconds for voice in voices), default=Fraction(0))
        if sound and (fade := float(min(_exact(self.timeline.fade_out), seconds - spoken))) >= 0.001:
            return await filtered(self.work, [sound], [f"afade=t=out:st={float(seconds) - fade:.6f}:d={fade:.6f}"])
        return sound


def _last_played(opened: _Opened) -> Fraction | None:
    """Return where a clip stops in its source, so that a clip that is held for a voice does not keep playing."""
    if opened.clip.seconds is None or not isinstance(opened.file, MediaFile):
        return opened.end
    return min(opened.end or opened.file.duration, opened.start + opened.seconds * _exact(opened.clip.speed))


def _span(path: FieldPath, part: Overlay | Title | MusicTrack, seconds: Fraction) -> tuple[Fraction, Fraction]:
    at, until = _exact(part.at), seconds if part.until is None else _exact(part.until)
    if at >= seconds:
        problem = f"it is {part.at:g} s, but the result lasts {float(seconds):.3f} s. Use a time within it."
        raise timeline_error((*path, "at"), problem)
    if until <= at:
        raise timeline_error(
            (*path, "until"), f"it is {part.until:g} s. Use a time after the value of at, {part.at:g} s."
        )
    return at, min(until, seconds)


def _aligned(position: str, free: int, **margins: int) -> int:
    """Return an offset along one axis, rounded to even for the chroma planes. `margins` names the two ends."""
    (near, near_margin), (far, far_margin) = margins.items()
    offset = near_margin + 1 if near in position else free - far_margin if far in position else free // 2
    return max(0, min(free, offset)) // 2 * 2


def _frame_rate(fps: float) -> Fraction:
    """Return an exact frame rate, treating 29.97 and similar values as the NTSC rates."""
    ntsc = Fraction(round(fps) * 1000, 1001)
    return ntsc if fps > 20 and abs(ntsc - fps) < 0.005 else Fraction(fps).limit_denominator(1001)


def _exact(value: float) -> Fraction:
    return Fraction(value).limit_denominator(10**6)


@contextmanager
def _blaming(*path: str | int) -> Iterator[None]:
    """Add a field's path to any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        blamed = timeline_error(path, error.message.removeprefix(f"{error.code}: "), error.code)
        blamed.details = {**error.details, **blamed.details}
        raise blamed from error
