"""What every output says about its cost, and how costs add up."""

import math
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from .._assets.types import Usd
from .._base.schema import WireModel


class DispatchEnvelope(WireModel):
    """The base of an atomic pattern's output. A `cost` of `None` is unknown, and 0 is free."""

    cost: Usd | None
    latency_ms: Annotated[int, Field(ge=0)]
    model: Annotated[str, Field(max_length=256)]
    provider: Annotated[str, Field(max_length=128)]


class MetaEnvelope(WireModel):
    """The base of a catalog meta's output."""

    cost: Usd | None
    latency_ms: Annotated[float, Field(ge=0)]


def sum_costs(costs: Iterable[float | None]) -> float | None:
    """The total, or `None` if any cost is unknown. Leave out steps that did not run."""
    total = 0.0
    for cost in costs:  # not sum(), whose rounding changed in Python 3.12
        if cost is None:
            return None
        total += cost
    return total if math.isfinite(total) else None
