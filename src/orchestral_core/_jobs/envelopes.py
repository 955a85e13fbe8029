"""Base classes for outputs that report their cost."""

from typing import Annotated

from pydantic import Field

from .._assets.types import Usd
from .._base.schema import WireModel


class DispatchEnvelope(WireModel):
    """The base class for an atomic pattern's output. `cost` is in USD: `None` means unknown, and 0 means free."""

    cost: Usd | None
    latency_ms: Annotated[int, Field(ge=0)]
    model: Annotated[str, Field(max_length=256)]
    provider: Annotated[str, Field(max_length=128)]


class MetaEnvelope(WireModel):
    """The base class for the outputs of the catalog's metas. `cost` is in USD, or `None` if it is unknown."""

    cost: Usd | None
    latency_ms: Annotated[float, Field(ge=0)]
