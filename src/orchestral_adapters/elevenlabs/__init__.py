"""An adapter for ElevenLabs: speech with word times, transcription, music and sound effects."""

from ._model import elevenlabs_model

__all__ = ["elevenlabs_model"]
