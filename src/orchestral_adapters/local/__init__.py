"""Free models that run on your machine: Piper for speech, and faster-whisper for transcription.

They need the `local` extra. Piper is licensed under the GPL, so it runs in a child process, and your process never
imports it.
"""

from ._piper import piper_model
from ._voices import DEFAULT_VOICE, Voice, fetch_voice
from ._whisper import whisper_model

__all__ = ["DEFAULT_VOICE", "Voice", "fetch_voice", "piper_model", "whisper_model"]
