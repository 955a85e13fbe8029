"""The default router, which chooses among the host's models, and its errors."""

from ._default import DefaultCapabilityRouter, create_default_capability_router
from ._errors import ModelExcludedError, NoModelForCapabilityError

__all__ = [
    "DefaultCapabilityRouter",
    "ModelExcludedError",
    "NoModelForCapabilityError",
    "create_default_capability_router",
]
