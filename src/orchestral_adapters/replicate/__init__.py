"""An adapter for the image, video, speech, music and transcription models on Replicate."""

from ._model import replicate_model

__all__ = ["replicate_model"]
