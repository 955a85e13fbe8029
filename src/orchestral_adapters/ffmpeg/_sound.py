"""Sound as raw samples, where lengths are exact and joining is copying."""

import wave
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from ._probe import Clip
from ._workspace import Workspace, log_lines, wrong_result

_SILENT_DB = -60.0
_BLOCK = 2**18


@dataclass(frozen=True)
class Pcm:
    """A format of 16-bit samples."""

    rate: int = 48_000
    channels: int = 2

    def samples(self, seconds: Fraction) -> int:
        return round(seconds * self.rate)

    def source(self, path: Path) -> list[str]:
        return ["-f", "s16le", "-ar", str(self.rate), "-ac", str(self.channels), "-i", path.name]

    def output(self, clip: Clip, samples: int, path: Path, *meters: str) -> list[str]:
        """The arguments that write exactly so many samples of the first input's sound."""
        sound = clip.need_sound()
        # Beside a picture, timestamps say where the sound belongs. Alone, it is just its samples.
        filters = [f"aresample={self.rate}" + (":async=1:first_pts=0" if clip.picture else "")]
        if sound.channels < self.channels:
            filters.append("pan=stereo|c0=c0|c1=c0")  # the default mix would lower it by 3 dB
        filters.append(f"aformat=sample_fmts=s16:channel_layouts={'stereo' if self.channels == 2 else 'mono'}")
        filters += [*meters, "apad", f"atrim=end_sample={max(1, samples)}", "asetpts=N/SR/TB"]
        return ["-map", f"0:{sound.index}", "-af", ",".join(filters), "-f", "s16le", path.name]


VIDEO_PCM = Pcm()


@dataclass(frozen=True)
class Segment:
    """So many samples: those of a file as far as it goes, then silence."""

    samples: int
    path: Path | None = None


async def decode(work: Workspace, clip: Clip, samples: int, pcm: Pcm = VIDEO_PCM, *meters: str) -> tuple[Path, Path]:
    """The clip's sound, padded or cut to length, and ffmpeg's log."""
    path = work.file("pcm")
    log = await work.run(*work.source(clip), *pcm.output(clip, samples, path, *meters))
    if not path.exists() or path.stat().st_size < samples * pcm.channels * 2:
        raise wrong_result(f"lacks some of the sound of asset {clip.name}")
    return path, log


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


async def lay(work: Workspace, video: Clip, track: Clip, mode: str, seconds: Fraction) -> Path:
    """The video's new sound, as raw samples."""
    samples = VIDEO_PCM.samples(seconds)
    laid, laid_log = await decode(work, track, samples, VIDEO_PCM, "volumedetect")
    kept = kept_log = None
    if video.sound and mode != "replace":
        kept, kept_log = await decode(work, video, samples, VIDEO_PCM, "volumedetect")
    fade = min(Fraction(1), seconds / 4)
    is_cut = mode == "duck" and track.duration > seconds
    ending = f"afade=t=out:st={float(seconds - fade):.6f}:d={float(fade):.6f}" if is_cut else "anull"
    if kept is None or kept_log is None:
        if not is_cut:
            return laid
        graph = f"[0]{ending}"
    else:
        ducks = mode == "duck" and (voice := _level(kept_log)) > _SILENT_DB
        under = _ducking(voice, _level(laid_log)) if ducks else "[kept]anull[over];[laid]anull[under]"
        # Both inputs are endless, so that the result does not depend on which of them ffmpeg sees end first.
        graph = (
            f"[0]{ending},apad[laid];[1]apad[kept];{under};[over][under]amix=normalize=0,"
            f"alimiter=limit=0.97:level=0:latency=1,atrim=end_sample={samples}"
        )
    mixed = work.file("pcm")
    inputs = [word for path in (laid, kept) if path for word in VIDEO_PCM.source(path)]
    await work.run(*inputs, "-filter_complex", graph, "-f", "s16le", mixed.name)
    return mixed


def _ducking(voice_db: float, music_db: float) -> str:
    """Music at least 6 dB under the voice's mean level, and about 12 dB lower still while the voice speaks."""
    gain = min(0.0, voice_db - 6 - music_db)
    threshold = max(0.001, 10 ** ((voice_db - 14) / 20))
    return (
        f"[kept]asplit[over][key];[laid]volume={gain:.1f}dB[music];"
        f"[music][key]sidechaincompress=threshold={threshold:.5f}:ratio=8:attack=20:release=500[under]"
    )


def _level(log: Path) -> float:
    """The mean level that `volumedetect` logged, in dB."""
    lines = log_lines(log, "mean_volume:")
    return float(lines[-1].split()[0]) if lines else _SILENT_DB
