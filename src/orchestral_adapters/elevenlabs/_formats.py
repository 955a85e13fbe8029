"""ElevenLabs' output formats, which are asked for in the query."""

import re
from typing import Any

from .._providers.audio import wav_of


def pop_query(body: dict[str, Any]) -> dict[str, Any]:
    return {name: body.pop(name) for name in ("output_format", "enable_logging") if name in body}


def playable(audio: bytes, output_format: object, channels: int = 1) -> bytes:
    """Add a WAV header to the formats that arrive as raw samples."""
    bare = re.fullmatch(r"(pcm|ulaw|alaw)_(\d+)", str(output_format))
    return wav_of(audio, int(bare[2]), bare[1], channels) if bare else audio
