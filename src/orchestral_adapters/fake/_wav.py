"""Soft notes that stand for speech and music. A WAV of speech carries its words, for the fake recogniser."""

import io
import math
import struct
import wave
from functools import lru_cache

from ._scene import ContentSeed

RATE = 16_000
_SYLLABLE, _PAUSE, _BEAT = 2880, 640, 4000
"""Lengths in samples, chosen for about two and a half words a second."""
_SCALE = (0, 2, 4, 7, 9)


def word_samples(word: str) -> int:
    return -(-len(word) // 3) * _SYLLABLE + _PAUSE


def speech(seed: ContentSeed, text: str) -> bytes:
    """Return a WAV file with one note for every three letters of the text."""
    draw = seed.random().random
    sound = [
        part
        for word in text.split() or ["."]
        for part in (*(_note(_pitch(seed, draw()), _SYLLABLE) for _ in word[::3]), bytes(2 * _PAUSE))
    ]
    return _wav(b"".join(sound), seed, text)


def music(seed: ContentSeed, seconds: float) -> bytes:
    draw, samples = seed.random().random, round(seconds * RATE)
    tune = b"".join(_note(_pitch(seed, draw()) + 12, _BEAT) for _ in range(0, samples, _BEAT))
    return _wav(tune[: 2 * samples], seed, "")


def wav_seconds(data: bytes) -> float | None:
    try:
        with wave.open(io.BytesIO(data)) as file:
            stored = len(data) // (file.getsampwidth() * file.getnchannels())  # a streamed header has no length
            return float(min(file.getnframes(), stored) / file.getframerate())
    except (wave.Error, EOFError, ZeroDivisionError):
        return None


def wav_words(data: bytes) -> str | None:
    """Return the text that `speech` received, if it made these bytes."""
    if data[44:52] != b"INFOISFT" or data[56:61] != b"fake ":
        return None
    at = data.index(b"ICMT", 56) + 4
    return data[at + 4 : at + 3 + int.from_bytes(data[at : at + 4], "little")].decode(errors="replace")


def _pitch(seed: ContentSeed, chance: float) -> int:
    return int(seed.hue * 12) + _SCALE[int(chance * len(_SCALE))]


@lru_cache(maxsize=128)
def _note(semitones: int, samples: int) -> bytes:
    step = math.tau * 165 * 2 ** (semitones / 12) / RATE
    swell = (min(1, at / 160, (samples - at) / 800) for at in range(samples))
    return struct.pack(f"<{samples}h", *(round(9000 * level * math.sin(step * at)) for at, level in enumerate(swell)))


def _wav(samples: bytes, seed: ContentSeed, words: str) -> bytes:
    notes = _chunk(b"ISFT", f"fake {seed}\0".encode()) + _chunk(b"ICMT", f"{words}\0".encode())
    form = _chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, RATE, 2 * RATE, 2, 16))
    return _chunk(b"RIFF", b"WAVE" + form + _chunk(b"LIST", b"INFO" + notes) + _chunk(b"data", samples))


def _chunk(kind: bytes, body: bytes) -> bytes:
    return kind + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)
