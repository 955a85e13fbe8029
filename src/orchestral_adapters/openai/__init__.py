"""An adapter for OpenAI, and for any server that implements its API."""

from ._model import openai_model

__all__ = ["openai_model"]
