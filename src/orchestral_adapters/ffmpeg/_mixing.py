"""Places sounds in time and mixes them. Sounds that do not overlap are simply copied into one file."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from orchestral_core import InputError

from ._loudness import at_loudness, measure, measure_excerpt
from ._sound import LIMITER, VIDEO_PCM, Excerpt, Segment, decode, write_raw
from ._workspace import Workspace

MAX_SOUNDS_AT_ONCE = 64
_MUSIC_UNDER_VOICE = 10
"""In LU. The compressor lowers the music by about 12 dB more while the voice is speaking."""


@dataclass(frozen=True)
class PlacedSound:
    """A sound, and the time at which it starts in the output."""

    at: Fraction
    excerpt: Excerpt

    def louder(self, decibels: float) -> "PlacedSound":
        return PlacedSound(self.at, replace(self.excerpt, volume=self.excerpt.volume * 10 ** (decibels / 20)))

    @property
    def unscaled(self) -> Excerpt:
        return replace(self.excerpt, volume=1)


def music(at: Fraction, excerpt: Excerpt) -> PlacedSound:
    """Place a music excerpt, adding a fade-out unless it plays to its natural end."""
    is_cut = excerpt.loops or excerpt.start + excerpt.seconds < excerpt.file.duration
    return PlacedSound(at, replace(excerpt, fade_out=min(Fraction(1), excerpt.seconds / 4)) if is_cut else excerpt)


async def levelled(work: Workspace, voices: Sequence[PlacedSound]) -> list[PlacedSound]:
    """Match each piece of speech to the median loudness. Its own `volume` applies on top of that."""
    if len(voices) < 2:
        return list(voices)
    levels = await work.each(measure_excerpt(work, voice.unscaled) for voice in voices)
    common = statistics.median([level.lufs for level in levels if not level.is_silent] or [0])
    return [voice.louder(level.gain_to(common)) for voice, level in zip(voices, levels, strict=True)]


async def normalized(work: Workspace, excerpt: Excerpt, loudness: float) -> Path:
    """Decode an excerpt to raw samples at the given loudness."""
    sound = await decode(work, excerpt)
    return await at_loudness(work, sound, excerpt.seconds, loudness, lambda filters: filtered(work, [sound], filters))


async def mix(
    work: Workspace,
    seconds: Fraction,
    front: Sequence[PlacedSound],
    ducked: Sequence[PlacedSound] = (),
    beside: Sequence[PlacedSound] = (),
) -> Path | None:
    """Mix the sounds to raw samples, or return `None` if there are none. `ducked` sounds are kept below `front`."""
    voice = await _sum(work, seconds, await _lanes(work, seconds, front))
    level = await measure(work, VIDEO_PCM.source(voice), seconds) if voice and ducked else None
    if voice is None or level is None or level.is_silent:
        rest = await _lanes(work, seconds, [*ducked, *beside])
        return await _sum(work, seconds, [voice, *rest] if voice else rest)
    levels = await work.each(measure_excerpt(work, _first_pass(each.unscaled)) for each in ducked)
    gains = (min(0, own.gain_to(level.lufs - _MUSIC_UNDER_VOICE)) for own in levels)
    under = await _lanes(work, seconds, [each.louder(gain) for each, gain in zip(ducked, gains, strict=True)])
    threshold = max(0.001, 10 ** ((level.lufs - 16) / 20))
    lanes = [voice, *under, *await _lanes(work, seconds, beside)]
    compress = f"sidechaincompress=threshold={threshold:.5f}:ratio=8:attack=20:release=500"
    music_labels = "".join(f"[in{index}]" for index in range(1, len(under) + 1))
    others = "".join(f"[in{index}]" for index in range(len(under) + 1, len(lanes)))
    graph = (
        f"[in0]asplit[voice][key];{music_labels}amix={len(under)}:normalize=0[music];[music][key]{compress}[under];"
        f"[voice][under]{others}amix={len(lanes) - len(under) + 1}:normalize=0"
    )
    return await _mixed(work, seconds, lanes, graph)


async def filtered(work: Workspace, sounds: Sequence[Path], filters: Sequence[str]) -> Path:
    path = work.file("pcm")
    inputs = [word for sound in sounds for word in VIDEO_PCM.source(sound)]
    await work.run(*inputs, "-filter_complex", ",".join(filters), "-f", "s16le", path.name)
    return path


def in_lanes(sounds: Sequence[PlacedSound]) -> list[list[tuple[int, int, Excerpt]]]:
    """Pack the sounds into the fewest lanes without overlaps, as `(first sample, end sample, excerpt)`."""
    lanes: list[list[tuple[int, int, Excerpt]]] = []
    for sound in sorted(sounds, key=lambda sound: sound.at):
        start, end = VIDEO_PCM.samples(sound.at), VIDEO_PCM.samples(sound.at + sound.excerpt.seconds)
        lane = next((lane for lane in lanes if lane[-1][1] <= start), None)
        if lane is None:
            lanes.append(lane := [])
        lane.append((start, end, sound.excerpt))
        if len(lanes) > MAX_SOUNDS_AT_ONCE:
            message = f"over {MAX_SOUNDS_AT_ONCE} sounds play at once, at {float(sound.at):g} s. Correct their times."
            raise InputError(message, code="TIMELINE_INVALID")
    return lanes


async def _lanes(work: Workspace, seconds: Fraction, sounds: Sequence[PlacedSound]) -> list[Path]:
    """Write a full-length file for each lane of sounds."""
    excerpts = list(dict.fromkeys(sound.excerpt for sound in sounds))
    decoded = dict(zip(excerpts, await work.each(decode(work, excerpt) for excerpt in excerpts), strict=True))
    paths, total = [], VIDEO_PCM.samples(seconds)
    for lane in in_lanes(sounds):
        segments, done = [], 0
        for start, end, excerpt in lane:
            start, end = min(start, total), min(end, total)
            segments += [Segment(start - done), Segment(end - start, decoded[excerpt])]
            done = end
        paths.append(work.file("pcm"))
        await work.thread(write_raw, paths[-1], [*segments, Segment(total - done)])
    for path in decoded.values():
        path.unlink()
    return paths


async def _sum(work: Workspace, seconds: Fraction, lanes: Sequence[Path]) -> Path | None:
    if len(lanes) < 2:
        return next(iter(lanes), None)
    labels = "".join(f"[in{index}]" for index in range(len(lanes)))
    return await _mixed(work, seconds, lanes, f"{labels}amix={len(lanes)}:normalize=0")


async def _mixed(work: Workspace, seconds: Fraction, lanes: Sequence[Path], graph: str) -> Path:
    # Pad the inputs endlessly, so that the result does not depend on which of them ffmpeg sees end first.
    endless = "".join(f"[{index}]apad[in{index}];" for index in range(len(lanes)))
    cut = f"atrim=end_sample={max(1, VIDEO_PCM.samples(seconds))}"
    return await filtered(work, lanes, [endless + graph, LIMITER.format(0.97), cut])


def _first_pass(excerpt: Excerpt) -> Excerpt:
    """Return a single pass of a looped excerpt, which is enough to measure it."""
    return replace(excerpt, seconds=excerpt.end - excerpt.start) if excerpt.loops and excerpt.end else excerpt
