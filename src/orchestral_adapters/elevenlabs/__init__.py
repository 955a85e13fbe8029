"""ElevenLabs: speech with the time of each word, transcripts, music and sound effects."""

from ._model import elevenlabs_model

__all__ = ["elevenlabs_model"]
