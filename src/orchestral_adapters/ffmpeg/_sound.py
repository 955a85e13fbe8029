"""Audio as raw samples, where lengths are exact and joining is a plain copy."""

import wave
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from ._probe import MediaFile
from ._workspace import Workspace, wrong_result

LIMITER = "alimiter=limit={:.4f}:level=0:latency=1"
_BLOCK = 2**18


@dataclass(frozen=True)
class Pcm:
    """A format of 16-bit samples."""

    rate: int = 48_000
    channels: int = 2

    @classmethod
    def holding(cls, files: Sequence[MediaFile]) -> "Pcm":
        """Return the smallest format that holds these files' audio without loss, up to stereo at 48 kHz."""
        sounds = [file.need_sound() for file in files]
        return cls(min(48_000, max(sound.rate for sound in sounds)), min(2, max(sound.channels for sound in sounds)))

    def samples(self, seconds: Fraction) -> int:
        return round(seconds * self.rate)

    def source(self, path: Path) -> list[str]:
        return ["-f", "s16le", "-ar", str(self.rate), "-ac", str(self.channels), "-i", path.name]


VIDEO_PCM = Pcm()


@dataclass(frozen=True)
class Excerpt:
    """A file's audio from `start` to `end`, cut, looped or padded with silence to last `seconds`."""

    file: MediaFile
    seconds: Fraction
    start: Fraction = Fraction(0)
    end: Fraction | None = None
    speed: Fraction = Fraction(1)
    volume: float = 1
    fade_in: Fraction = Fraction(0)
    fade_out: Fraction = Fraction(0)
    loops: bool = False

    def source(self, work: Workspace) -> list[str]:
        return [*work.source(self.file, self.start), "-map", f"0:{self.file.need_sound().index}"]

    def filters(self, pcm: Pcm) -> list[str]:
        filters = [f"asetpts=PTS-{float(self.start):.6f}/TB", "atrim=start=0"] if self.start else []
        # In a video, timestamps position the audio. In an audio-only file, only the samples matter.
        filters.append(f"aresample={pcm.rate}" + (":async=1:first_pts=0" if self.file.picture else ""))
        if self.file.need_sound().channels < pcm.channels:
            filters.append("pan=stereo|c0=c0|c1=c0")  # the default mix would lower it by 3 dB
        filters.append(f"aformat=sample_fmts=s16:channel_layouts={'stereo' if pcm.channels == 2 else 'mono'}")
        if self.end is not None:
            length = max(1, pcm.samples(self.end - self.start))
            filters += ["apad", f"atrim=end_sample={length}", *[f"aloop=loop=-1:size={length}"] * self.loops]
        if self.speed != 1:
            steps = 1 if self.speed >= 0.5 else 2  # the filter cannot go below half speed
            filters += [f"atempo={float(self.speed) ** (1 / steps):.8f}"] * steps
        samples = max(1, pcm.samples(self.seconds))
        filters += ["apad", f"atrim=end_sample={samples}", "asetpts=N/SR/TB"]
        if self.volume != 1:
            filters += [f"volume={self.volume:.6f}", *[LIMITER.format(0.97)] * (self.volume > 1)]
        if fade := pcm.samples(self.fade_in):
            filters.append(f"afade=t=in:ns={fade}:curve=qsin")
        if fade := pcm.samples(self.fade_out):
            filters.append(f"afade=t=out:ss={max(0, samples - fade)}:ns={fade}:curve=qsin")
        return filters


@dataclass(frozen=True)
class Segment:
    """A run of `samples` samples, read from `path` until it ends and then padded with silence."""

    samples: int
    path: Path | None = None


async def decode(work: Workspace, excerpt: Excerpt, pcm: Pcm = VIDEO_PCM) -> Path:
    """Decode an excerpt to a file of raw samples."""
    path = work.file("pcm")
    await work.run(*excerpt.source(work), "-af", ",".join(excerpt.filters(pcm)), "-f", "s16le", path.name)
    if not path.exists() or path.stat().st_size < pcm.samples(excerpt.seconds) * pcm.channels * 2:
        raise wrong_result(f"is missing some of the audio of asset {excerpt.file.name}")
    return path


def write_raw(path: Path, segments: Iterable[Segment]) -> None:
    with path.open("wb") as file:
        _copy(segments, VIDEO_PCM, file.write)


def write_wav(path: Path, segments: Iterable[Segment], pcm: Pcm) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((pcm.channels, 2, pcm.rate, 0, "NONE", ""))
        _copy(segments, pcm, file.writeframesraw)


def _copy(segments: Iterable[Segment], pcm: Pcm, write: Callable[[bytes], object]) -> None:
    for segment in segments:
        left = segment.samples * pcm.channels * 2
        if segment.path:
            with segment.path.open("rb") as file:
                while block := file.read(min(left, _BLOCK)):
                    write(block)
                    left -= len(block)
        for done in range(0, left, _BLOCK):
            write(bytes(min(left - done, _BLOCK)))
