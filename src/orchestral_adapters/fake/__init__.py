"""Stand-ins for paid models in tests: deterministic fakes, and replays of recorded calls. No extra is needed."""

from ._chat import fake_chat, tool_call
from ._models import HANG, FakeCall, FakeModel, FakeModels, fake_model, fake_models
from ._record import record_models
from ._replay import replay_models

__all__ = [
    "HANG",
    "FakeCall",
    "FakeModel",
    "FakeModels",
    "fake_chat",
    "fake_model",
    "fake_models",
    "record_models",
    "replay_models",
    "tool_call",
]
