"""The base of a production's output."""

from typing import Annotated

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from orchestral_core import MetaEnvelope


def _is_empty(notes: list[str]) -> bool:
    return not notes


class ProductionOutput(MetaEnvelope):
    """The cost and the latency, and what was left out."""

    # The published schemas are the reference's, which lets an output carry further keys.
    skipped: Annotated[SkipJsonSchema[list[Annotated[str, Field(max_length=512)]]], Field(exclude_if=_is_empty)] = []  # noqa: RUF012
    """What the result lacks and why, such as a draft that was refused. It is absent from JSON when empty."""
