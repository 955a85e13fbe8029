"""Measures loudness according to ITU-R BS.1770, and normalizes audio to a target."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from ._sound import LIMITER, VIDEO_PCM, Excerpt
from ._workspace import Workspace, wrong_result

_SILENT = -65
"""In LUFS. The meter's own floor is -70."""
_MOST_GAIN = 30
"""In dB. More gain would only amplify noise."""
_TRUE_PEAK = -1
_HEADROOM = 1
"""How many dB below `_TRUE_PEAK` to limit samples, because peaks fall between samples and encoding raises them."""
_PASSES = 8


class Loudness(NamedTuple):
    lufs: float
    peak: float
    """In dB."""

    @property
    def is_silent(self) -> bool:
        return self.lufs <= _SILENT

    def gain_to(self, lufs: float) -> float:
        """Return the gain in dB that reaches a target loudness, or 0 for silence."""
        return 0 if self.is_silent else min(_MOST_GAIN, lufs - self.lufs)


async def measure(
    work: Workspace, source: Sequence[str], seconds: Fraction, filters: Sequence[str] = (), peak: str = "sample"
) -> Loudness:
    """Measure the loudness of the input that the `source` arguments describe."""
    # The meter needs 0.4 s, so a short sound is measured in a loop.
    samples = max(1, VIDEO_PCM.samples(seconds))
    looped = [f"aloop=loop={math.ceil(VIDEO_PCM.rate / samples)}:size={samples}"] if seconds < 1 else []
    chain = ",".join([*filters, *looped, f"ebur128=peak={peak}:framelog=verbose"])
    log = await work.run(*source, "-vn", "-sn", "-af", chain, "-f", "null", "-")
    summaries = re.findall(r" I: +(\S+) LUFS.*?Peak: +(\S+) dBFS", log.read_text("utf-8", "replace"), re.DOTALL)
    if not summaries:
        raise wrong_result("has no loudness measurement")
    return Loudness(*map(float, summaries[-1]))


async def measure_excerpt(work: Workspace, excerpt: Excerpt) -> Loudness:
    return await measure(work, excerpt.source(work), excerpt.seconds, excerpt.filters(VIDEO_PCM))


async def at_loudness(
    work: Workspace, sound: Path, seconds: Fraction, target: float | None, write: Callable[[list[str]], Awaitable[Path]]
) -> Path:
    """Call `write` with filters that bring `sound` to the target loudness, and return the file that it writes.

    The gain is constant, with a limiter for the peaks. Limiting lowers the loudness and encoding raises the peaks, so
    the output is measured, and written again if it misses the target.
    """
    source = VIDEO_PCM.source(sound)
    if target is None or (given := await measure(work, source, seconds)).is_silent:
        return await write(["anull"])
    gain, ceiling = given.gain_to(target), float(_TRUE_PEAK - _HEADROOM)
    target, before = given.lufs + gain, None
    for passes_left in reversed(range(_PASSES)):
        path = await write([f"volume={gain:.2f}dB", LIMITER.format(max(0.0625, 10 ** (ceiling / 20)))])
        is_raw = path.suffix == ".pcm"
        if is_raw and given.peak + gain <= ceiling:
            break
        made = await measure(work, VIDEO_PCM.source(path) if is_raw else ["-i", path.name], seconds, peak="true")
        overshoot = made.peak - _TRUE_PEAK + 0.1
        if (overshoot <= 0 and abs(made.lufs - target) <= 0.4) or not passes_left:
            break
        # While the limiter is active, 1 dB of gain adds less than 1 dB of loudness.
        slope = (made.lufs - before[1]) / (gain - before[0]) if before and gain != before[0] else 1
        before = gain, made.lufs
        gain += (target - made.lufs) / min(1, max(0.2, slope))
        ceiling -= overshoot + 0.3 if overshoot > 0 else 0
        path.unlink()
    return path
