"""An adapter for the image, video, speech, music and transcription models on fal."""

from ._model import fal_model

__all__ = ["fal_model"]
