"""An adapter for Google's Gemini API."""

from ._model import gemini_model

__all__ = ["gemini_model"]
