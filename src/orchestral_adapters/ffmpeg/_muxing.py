"""Assembles the output file by splicing encoded frames and adding the audio and subtitle tracks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path

from orchestral_core import StoredAsset, needs_extra
from orchestral_patterns.atomics import TranscriptSegment

from ._limits import Limits
from ._loudness import at_loudness
from ._mixing import PlacedSound
from ._picture import Part, PlacedShot
from ._probe import MediaFile, open_clip
from ._sound import VIDEO_PCM, Excerpt, Pcm
from ._subtitles import SubtitleTrack, cue, one_at_a_time, read_tracks, write_subtitles
from ._workspace import Workspace, wrong_result

with needs_extra("ffmpeg"):
    import av

AAC = ("-c:a", "aac", "-b:a", "160k")
OPUS = ("-c:a", "libopus", "-b:a", "128k")
AUDIO_FORMATS = {
    "mp3": ("-c:a", "libmp3lame", "-q:a", "2", "-f", "mp3"),
    "m4a": (*AAC, "-movflags", "+faststart", "-f", "ipod"),
    "opus": (*OPUS, "-f", "ogg"),
    "flac": ("-c:a", "flac", "-sample_fmt", "s16", "-f", "flac"),
    "wav": ("-c:a", "pcm_s16le", "-rf64", "auto", "-f", "wav"),
}
REPEATABLE = ("-map_metadata:g", "-1", "-fflags", "+bitexact", "-flags:a", "+bitexact")
"""Keeps timestamps, random ids and locations out of the output, so that it is reproducible."""
FAST_START = ("-movflags", "+faststart")


def repeat(part: Part, frames: int) -> list[Part]:
    """Repeat a part until it fills this many frames."""
    return [Part(part.clip, min(part.frames, frames - done)) for done in range(0, frames, part.frames)]


def sounds_of(shots: Sequence[PlacedShot], rate: Fraction) -> list[PlacedSound]:
    """Return the shots' own audio. Each starts at its shot's first frame, so rounding errors do not accumulate."""
    sounds = []
    for shot, overlap in zip(shots, [*(shot.overlap for shot in shots[1:]), 0], strict=True):
        if isinstance(shot.source, MediaFile) and shot.source.sound and shot.volume:
            fades = (shot.overlap + shot.fade_in) / rate, (overlap + shot.fade_out) / rate
            excerpt = Excerpt(shot.source, shot.frames / rate, shot.start, shot.end, shot.speed, shot.volume, *fades)
            sounds.append(PlacedSound(shot.first / rate, excerpt))
    return sounds


async def subtitles_of(work: Workspace, shots: Sequence[PlacedShot], rate: Fraction) -> list[SubtitleTrack]:
    """Return the shots' subtitle tracks, shifted to output times. Tracks are merged by language."""
    read: dict[MediaFile, list[SubtitleTrack]] = {}
    joined: dict[tuple[str, int], list[TranscriptSegment]] = {}
    for shot in shots:
        if not (isinstance(file := shot.source, MediaFile) and file.subtitle_tracks and shot.keeps_subtitles):
            continue
        if file not in read:
            read[file] = await work.thread(read_tracks, file, work.limits)
        at, start, speed = float(shot.first / rate), float(shot.start), float(shot.speed)
        end = float(min(shot.end or file.duration, shot.start + shot.frames * shot.speed / rate))
        seen = Counter[str]()
        for track in read[file]:
            seen[track.language] += 1
            cues = joined.setdefault((track.language, seen[track.language]), [])
            for each in track.cues:
                if (first := max(start, each.start_second)) < (last := min(end, each.end_second)):
                    cues.append(cue(at + (first - start) / speed, at + (last - start) / speed, each.text))
    seconds = (shots[-1].first + shots[-1].frames) / rate
    tracks = (SubtitleTrack(one_at_a_time(cues, seconds), language) for (language, _), cues in joined.items())
    return [track for track in tracks if track.cues]


async def save_video(
    work: Workspace,
    parts: Sequence[Part],
    sound: Path | None = None,
    tracks: Sequence[SubtitleTrack] = (),
    loudness: float | None = None,
) -> StoredAsset:
    """Store the parts as one MP4. The audio is encoded in one piece, so it has no gaps at the joins."""
    picture = parts[0].clip.need_picture()
    if any(part.clip.need_picture().encoding != picture.encoding for part in parts):
        raise wrong_result("has parts that were encoded in different ways")
    spliced, seconds = work.file("mp4"), sum(part.frames for part in parts) / picture.rate
    await work.thread(_splice, parts, spliced, work.limits)
    inputs, subtitles = ["-i", spliced.name], []
    for index, track in enumerate(tracks):
        (script := work.file("ass")).write_text(write_subtitles(track.cues, "mov_text"), encoding="utf-8")
        inputs += ["-i", script.name]
        subtitles += ["-map", str(index + 1), f"-c:s:{index}", "mov_text"]
        subtitles += [f"-metadata:s:s:{index}", f"language={track.language}"]

    async def write(filters: list[str]) -> Path:
        result = work.file("mp4")
        source = VIDEO_PCM.source(sound) if sound else []
        audio = ["-map", str(len(tracks) + 1), "-af", ",".join(filters), *AAC] if sound else []
        streams = ["-map", "0", "-c:v", "copy", *audio, *subtitles]
        await work.run(*inputs, *source, *streams, *REPEATABLE, *FAST_START, result.name)
        return result

    result = await at_loudness(work, sound, seconds, loudness, write) if sound else await write([])
    shown = replace(picture, end=seconds)
    return await work.deliver(result, seconds=seconds, picture=shown, sound=bool(sound), subtitle_tracks=len(tracks))


async def save_sound(
    work: Workspace, sound: Path, seconds: Fraction, format: str, loudness: float | None = None, pcm: Pcm = VIDEO_PCM
) -> StoredAsset:
    async def write(filters: list[str]) -> Path:
        result = work.file(format)
        await work.run(*pcm.source(sound), "-af", ",".join(filters), *REPEATABLE, *AUDIO_FORMATS[format], result.name)
        return result

    result = await at_loudness(work, sound, seconds, loudness, write)
    return await work.deliver(result, seconds=seconds, picture=None, sound=True)


def _splice(parts: Sequence[Part], path: Path, limits: Limits) -> None:
    """Copy the packets, setting their timestamps by frame number. Only one input is open at a time."""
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
