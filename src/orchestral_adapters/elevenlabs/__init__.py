"""ElevenLabs: speech, with the time of each word."""

from ._model import elevenlabs_model

__all__ = ["elevenlabs_model"]
