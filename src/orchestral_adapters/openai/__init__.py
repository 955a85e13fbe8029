"""OpenAI, and any server that speaks its API."""

from ._model import openai_model

__all__ = ["openai_model"]
