"""Models that run on this machine and cost nothing: Piper for speech, faster-whisper for recognition.

They need the `local` extra. Piper is GPL; it runs in a child process, and yours never imports it.
"""

from ._piper import piper_model
from ._voices import DEFAULT_VOICE, Voice, fetch_voice
from ._whisper import whisper_model

__all__ = ["DEFAULT_VOICE", "Voice", "fetch_voice", "piper_model", "whisper_model"]
