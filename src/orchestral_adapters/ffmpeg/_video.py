"""Making pictures, splicing them without encoding again, and putting them in a file with their sound."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, islice, pairwise
from pathlib import Path

from orchestral_core import StoredAsset, needs_extra

from ._canvas import Canvas, canvas_for, encoder, fit_filters
from ._limits import Limits
from ._probe import Clip, open_clip
from ._sound import VIDEO_PCM, Segment, decode, write_raw
from ._workspace import Workspace, wrong_result

with needs_extra("ffmpeg"):
    import av

AAC = ("-c:a", "aac", "-b:a", "160k")
REPEATABLE = ("-map_metadata:g", "-1", "-fflags", "+bitexact", "-flags:a", "+bitexact")
"""No clock, random id or location in the result."""
FAST_START = ("-movflags", "+faststart")


@dataclass(frozen=True)
class Part:
    """The first so many frames of a clip that can be spliced, and its sound as raw samples."""

    clip: Clip
    frames: int
    sound: Path | None = None


async def encode(
    work: Workspace, inputs: Sequence[str], canvas: Canvas, filters: list[str], frames: int
) -> tuple[Clip, Path]:
    """Exactly so many frames on the canvas, and ffmpeg's log."""
    path = work.file("mp4")
    log = await work.run(*inputs, *encoder(canvas, filters, frames), path.name)
    made = await work.inspect(path)
    if not (made.picture and made.picture.encoding and made.picture.frames == frames):
        raise wrong_result(f"is not the {frames} frames that were asked for")
    return made, log


def picture_of(work: Workspace, clip: Clip) -> list[str]:
    """The arguments that read a clip and choose its picture."""
    return [*work.source(clip), "-map", f"0:{clip.need_picture().index}"]


async def conform(work: Workspace, clip: Clip, canvas: Canvas, frames: int, *, crop: bool = False) -> Part:
    """The clip on the canvas, held or cut to length."""
    sound = work.file("pcm") if clip.sound else None
    beside = VIDEO_PCM.output(clip, VIDEO_PCM.samples(frames / canvas.rate), sound) if sound else []
    inputs = [*work.source(clip), *beside, "-map", f"0:{clip.need_picture().index}"]
    made, _ = await encode(work, inputs, canvas, fit_filters(clip.need_picture(), canvas, crop=crop), frames)
    return Part(made, frames, sound)


async def join(work: Workspace, clips: Sequence[Clip]) -> StoredAsset:
    pictures = [clip.need_picture() for clip in clips]
    work.limits.check_length("the joined video", sum(clip.duration for clip in clips))
    formats = {(picture.encoding, picture.rate) for picture in pictures}
    if len(formats) == 1 and pictures[0].encoding and all(clip.duration == clip.need_picture().end for clip in clips):
        return await finish(work, await work.each(_as_it_is(work, clip) for clip in clips))
    canvas = canvas_for(clips)
    # The running total is rounded, not each clip, so that the errors do not add up.
    cuts = [round(end * canvas.rate) for end in accumulate((clip.duration for clip in clips), initial=Fraction(0))]
    lengths = [max(1, end - start) for start, end in pairwise(cuts)]
    fitted = (conform(work, clip, canvas, frames) for clip, frames in zip(clips, lengths, strict=True))
    return await finish(work, await work.each(fitted))


async def _as_it_is(work: Workspace, clip: Clip) -> Part:
    sound = (await decode(work, clip, VIDEO_PCM.samples(clip.duration)))[0] if clip.sound else None
    return Part(clip, clip.need_picture().frames, sound)


def repeat(part: Part, frames: int) -> list[Part]:
    """The part over and over, for so many frames."""
    return [Part(part.clip, min(part.frames, frames - done), part.sound) for done in range(0, frames, part.frames)]


async def finish(work: Workspace, parts: Sequence[Part], sound: Path | None = None) -> StoredAsset:
    """Store the parts as one MP4, with `sound` or else their own. It is encoded in one piece, so it has no seams."""
    picture = parts[0].clip.need_picture()
    if any(part.clip.need_picture().encoding != picture.encoding for part in parts):
        raise wrong_result("has parts that were encoded in different ways")
    spliced, result = work.file("mp4"), work.file("mp4")
    await work.thread(_splice, parts, spliced, work.limits)
    cuts = [frames / picture.rate for frames in accumulate((part.frames for part in parts), initial=0)]
    if any(part.sound for part in parts):
        sound = work.file("pcm")
        lengths = [end - start for start, end in pairwise(map(VIDEO_PCM.samples, cuts))]
        await work.thread(write_raw, sound, map(Segment, lengths, (part.sound for part in parts)))
    with_sound = [*VIDEO_PCM.source(sound), *AAC] if sound else []
    await work.run("-i", spliced.name, *with_sound, "-c:v", "copy", *REPEATABLE, *FAST_START, result.name)
    return await work.deliver(result, seconds=cuts[-1], picture=replace(picture, end=cuts[-1]), sound=bool(sound))


def _splice(parts: Sequence[Part], path: Path, limits: Limits) -> None:
    """Copy packets, stamped by their frame number. One input is open at a time."""
    frame = 1 / parts[0].clip.need_picture().rate
    reorder = max(part.clip.need_picture().reorder for part in parts)
    with av.open(f"file:{path}", "w", format="mp4") as output:
        track, done = None, 0
        for part in parts:
            with open_clip(part.clip.path, limits) as container:
                stream = container.streams[part.clip.need_picture().index]
                if track is None:
                    track = output.add_stream_from_template(stream)
                    track.time_base = Fraction(1, frame.denominator)
                packets = (packet for packet in container.demux(stream) if packet.size)
                for place, packet in enumerate(islice(packets, part.frames)):
                    shown = round(((packet.pts or 0) * packet.time_base - part.clip.origin) / frame)
                    packet.time_base, packet.duration = frame, 1
                    packet.pts, packet.dts = done + shown, done + place - reorder
                    packet.stream = track
                    output.mux(packet)
            done += part.frames
