"""Converting, splitting and joining sound, with PyAV. Sound that cannot be read raises `ValueError`."""

import io
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import av

SPEECH_RATE = 16_000
SPEECH_BIT_RATE = 32_000

_ENCODERS = {
    "mp3": ("mp3", "libmp3lame"),
    "wav": ("wav", "pcm_s16le"),
    "flac": ("flac", "flac"),
    "aac": ("adts", "aac"),
    "ogg": ("ogg", "libopus"),
}
# A playlist would have the demuxer open whatever it names.
_SELF_CONTAINED = {"format_whitelist": "mov,matroska,avi,ogg,wav,aiff,flac,mp3,aac,caf,amr,asf"}
# Older versions refuse a file whose tags are not UTF-8.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
_PAUSE_SEARCH_SECONDS = 20


def transcode(files: Sequence[bytes], extension: str) -> bytes:
    """Concatenate the audio of these files into one file of the given type, or MP3 if the type is unknown."""
    first = next(_frames(files[0]))
    container, codec = _ENCODERS.get(extension, _ENCODERS["mp3"])
    rates = av.Codec(codec, "w").audio_rates or [first.sample_rate]
    rate = min(rates, key=lambda rate: (rate < first.sample_rate, abs(rate - first.sample_rate)))
    layout = "mono" if first.layout.nb_channels == 1 else "stereo"
    frames = chain.from_iterable(_resampled(file, rate, layout) for file in files)
    return _encoded(frames, container, codec, rate, layout, 96_000 * (1 if layout == "mono" else 2))


def compress_speech(data: bytes, max_seconds: float) -> list[tuple[float, bytes]]:
    """Split a recording at pauses into small MP3 files of at most `max_seconds`, each with its start time."""
    limit, pending, done = 2 * int(max_seconds * SPEECH_RATE), bytearray(), 0
    pieces = []

    def emit(length: int) -> None:
        nonlocal done
        frames = (_frame(pending[at : min(at + 2**16, length)]) for at in range(0, length, 2**16))
        file = _encoded(frames, "mp3", "libmp3lame", SPEECH_RATE, "mono", SPEECH_BIT_RATE)
        pieces.append((done / (2 * SPEECH_RATE), file))
        done += length
        del pending[:length]

    for frame in _resampled(data, SPEECH_RATE, "mono"):
        pending += bytes(frame.planes[0])[: 2 * frame.samples]
        while len(pending) > limit + 2 * SPEECH_RATE:  # with a second to spare, since providers refuse a mere blip
            emit(_quietest(pending, limit))
    if len(pending) > limit:
        emit(_quietest(pending, limit - SPEECH_RATE * 2))
    emit(len(pending))
    return pieces


def seconds_of(data: bytes) -> float:
    return sum(frame.samples / frame.sample_rate for frame in _frames(data))


def _quietest(samples: bytearray, end: int) -> int:
    """Return the offset of the quietest tenth of a second shortly before `end`."""
    step = SPEECH_RATE // 10 * 2
    starts = range(end - step, max(end // 2, end - _PAUSE_SEARCH_SECONDS * SPEECH_RATE * 2), -step)
    return min(starts, key=lambda at: sum(map(abs, array("h", samples[at : at + step])))) + step // 2


def _frames(data: bytes) -> Iterator[av.AudioFrame]:
    count = 0
    with (
        suppress(av.FFmpegError, IndexError),  # IndexError: it has no audio stream
        av.open(io.BytesIO(data), "r", options=_SELF_CONTAINED, **_ANY_TAGS) as file,
    ):
        stream = file.streams.audio[0]
        for packet in file.demux(stream):
            with suppress(av.InvalidDataError):  # players skip a bad packet too
                for frame in stream.decode(packet):
                    count += 1
                    yield frame
        if count:
            return
    raise ValueError("it is damaged, or has no audio in a known format")


def _resampled(data: bytes, rate: int, layout: str) -> Iterator[av.AudioFrame]:
    resampler = av.AudioResampler("s16", layout, rate)
    for frame in chain(_frames(data), [None]):
        yield from resampler.resample(frame)


def _frame(samples: bytearray) -> av.AudioFrame:
    frame = av.AudioFrame("s16", "mono", len(samples) // 2)
    frame.planes[0].update(bytes(samples))
    frame.sample_rate = SPEECH_RATE
    return frame


def _encoded(
    frames: Iterable[av.AudioFrame], container: str, codec: str, rate: int, layout: str, bit_rate: int
) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream: Any = output.add_stream(codec, rate, layout=layout, bit_rate=bit_rate)
        for frame in frames:
            frame.pts = None  # each file's times start again at 0
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()
