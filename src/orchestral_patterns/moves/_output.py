"""The base class for outputs that `Production.deliver` builds."""

from typing import Annotated

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from orchestral_core import MetaEnvelope


def _is_empty(notes: list[str]) -> bool:
    return not notes


class ProductionOutput(MetaEnvelope):
    """The cost and the latency, and what was left out."""

    # Hidden from the JSON schema, which matches Orchestral for TypeScript's and allows extra keys.
    skipped: Annotated[SkipJsonSchema[list[Annotated[str, Field(max_length=512)]]], Field(exclude_if=_is_empty)] = []  # noqa: RUF012
    """Notes on what is missing from the result and why, such as a refused draft. Omitted from JSON when empty."""
