"""Any image, video, speech, music or transcription model on Replicate."""

from ._model import replicate_model

__all__ = ["replicate_model"]
