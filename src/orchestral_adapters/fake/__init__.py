"""Deterministic stand-ins for paid models, for tests. They need nothing beyond the base install."""

from ._chat import fake_chat, tool_call
from ._models import HANG, FakeCall, FakeModel, FakeModels, fake_model, fake_models

__all__ = ["HANG", "FakeCall", "FakeModel", "FakeModels", "fake_chat", "fake_model", "fake_models", "tool_call"]
