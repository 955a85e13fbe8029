"""Any image, video, speech, music or transcription model on fal's queue."""

from ._model import fal_model

__all__ = ["fal_model"]
