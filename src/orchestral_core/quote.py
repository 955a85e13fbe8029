"""What a job would cost, worked out without a call."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class PlannedStep:
    """A step that a meta is known to take, under `identity="id"`."""

    step_id: str
    pattern_id: str
    input: Any
