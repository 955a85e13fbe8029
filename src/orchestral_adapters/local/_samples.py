"""Sound as Whisper takes it.

faster-whisper's own decoder is not used: it fails on PyAV 19, and would open whatever a playlist names.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from orchestral_core import ProviderError

MAX_SECONDS = 6 * 3600

_RATE = 16_000
_SELF_CONTAINED = {"format_whitelist": "mov,matroska,avi,ogg,wav,aiff,flac,mp3,aac"}
# Older versions refuse a file whose tags are not UTF-8.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


def read_samples(path: Path) -> NDArray[np.float32]:
    """Decode a file to mono samples at 16 kHz."""
    resampler, pcm = av.AudioResampler("flt", "mono", _RATE), bytearray()

    def keep(frame: av.AudioFrame | None) -> None:
        for resampled in resampler.resample(frame):
            pcm.extend(resampled.to_ndarray().tobytes())
        _check_length(len(pcm) / (_RATE * 4))

    try:
        # Decoded sound is large, so first add up what its packets say.
        with av.open(f"file:{path}", "r", options=_SELF_CONTAINED, **_ANY_TAGS) as file:
            stream, ticks = file.streams.audio[0], 0
            tick = float(stream.time_base or 0)
            for packet in file.demux(stream):
                ticks += packet.duration or 0
                _check_length(ticks * tick)
        with av.open(f"file:{path}", "r", options=_SELF_CONTAINED, **_ANY_TAGS) as file:
            stream = file.streams.audio[0]
            for packet in file.demux(stream):
                with suppress(av.InvalidDataError):  # players skip a bad packet too
                    for frame in stream.decode(packet):
                        keep(frame)
        keep(None)
    except (av.FFmpegError, IndexError, ValueError) as error:  # IndexError: it has no audio stream
        raise ProviderError("the source has no sound that can be decoded. Pass audio.", kind="invalid_input") from error
    return np.frombuffer(pcm, np.float32)


def _check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ProviderError(f"the sound is over {MAX_SECONDS // 3600} hours. Split it.", kind="invalid_input")
