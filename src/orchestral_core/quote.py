"""What a job would cost, worked out without a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, Literal

from pydantic import BaseModel, Field, create_model
from pydantic.fields import FieldInfo

from ._assets.types import ResolvedAssetRef
from ._base.schema import Maybe, Schema, WireModel, validate
from ._jobs.envelopes import sum_costs
from ._jobs.job import AvailableAlternative

__all__ = [
    "PENDING",
    "ExpectedCalls",
    "PartialInput",
    "PlannedStep",
    "PlannedSteps",
    "PriceRange",
    "Quote",
    "QuoteLine",
    "is_pending",
]


class PriceRange(WireModel):
    """An estimate in USD."""

    low: float
    high: float

    @classmethod
    def of(cls, parts: Iterable[tuple[float, float]]) -> PriceRange:
        """The sum of ranges, each given as its two ends."""
        ends = list(parts)
        return cls(low=round(sum(low for low, _ in ends), 9), high=round(sum(high for _, high in ends), 9))


class QuoteLine(WireModel):
    """One call of a quote, or one piece of work that cannot be looked into.

    - `priced`: the call would be made, at `cost`.
    - `reused`: it is paid for already, so `cost` is 0.
    - `unknown`: it would run, and `reason` says why its cost is not known.
    - `unservable`: it would fail, and `reason` says why.
    """

    pattern_id: str
    status: Literal["priced", "reused", "unknown", "unservable"]
    cost: float | None = None
    step_id: Maybe[str] = None
    """The effective id (`outer/inner`), absent for the job itself."""
    model: Maybe[str] = None
    reason: Maybe[str] = None
    alternative: Maybe[AvailableAlternative] = None
    """The alternative that would be taken in place of the step's own pattern."""
    estimate: Maybe[PriceRange] = None
    """For an `unknown` meta: the price of its `expected_calls`."""


class Quote(WireModel):
    """What submitting a job now would cost in USD, if each call succeeds on its first model."""

    total: float | None
    """`None` if any cost is unknown."""
    known: float
    """The sum of the costs that are known."""
    models: list[str]
    """The models known to be called, in the order of the lines."""
    runnable: bool
    """False if a step is known to fail."""
    lines: list[QuoteLine]
    estimate: Maybe[PriceRange] = None
    """In place of `total`, if every line that has no cost has an estimate."""

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The least and the most, from `total` or else from `estimate`."""
        if self.total is not None:
            return self.total, self.total
        return None if self.estimate is None else (self.estimate.low, self.estimate.high)

    @classmethod
    def of(cls, lines: Sequence[QuoteLine]) -> Quote:
        """The quote that these lines add up to."""
        costs = [(line.cost, line.cost) for line in lines if line.cost is not None]
        ranges = [(line.estimate.low, line.estimate.high) for line in lines if line.estimate]
        return cls(
            estimate=PriceRange.of(costs + ranges) if ranges and len(costs + ranges) == len(lines) else None,
            total=sum_costs(line.cost for line in lines),
            known=sum_costs(line.cost or 0.0 for line in lines) or 0.0,
            models=list(dict.fromkeys(line.model for line in lines if line.model and line.status != "reused")),
            runnable=all(line.status != "unservable" for line in lines),
            lines=list(lines),
        )


class _Pending(Enum):
    PENDING = "pending"


PENDING: Final = _Pending.PENDING
"""Stands for a value that a step has yet to produce."""


def is_pending(value: Any) -> bool:
    """Whether `PENDING` is anywhere in a JSON value."""
    if isinstance(value, dict):
        return any(map(is_pending, value.values()))
    return any(map(is_pending, value)) if isinstance(value, list) else value is PENDING


@dataclass(frozen=True, kw_only=True)
class PlannedStep:
    """A step that a meta is known to take, under `identity="id"`. `input` is JSON, and may hold `PENDING`."""

    step_id: str
    pattern_id: str
    input: Any
    assets: Sequence[ResolvedAssetRef] | None = ()
    """`None` while any of them is pending."""
    idempotency_key: str | None = None
    bind: Callable[[Mapping[str, Any], Sequence[ResolvedAssetRef] | None], PlannedStep] | None = None
    """The step, given the outputs of the earlier steps by id and the job's assets. An output may be `PENDING`."""
    model: str | None = None


@dataclass(frozen=True)
class ExpectedCalls:
    """Steps of one kind whose number or input a meta learns only as it runs. `input` is a typical one, as JSON."""

    pattern_id: str
    input: Any
    least: int = 1
    most: int = 1
    is_optional: bool = False
    """Whether the meta does without them if no model serves."""


class PlannedSteps(list[PlannedStep]):
    """Steps that also know the meta's output, given theirs by id. It lets a quote see past a nested meta."""

    def __init__(self, steps: Iterable[PlannedStep], output: Callable[[Mapping[str, Any]], Any]) -> None:
        super().__init__(steps)
        self.output = output


class PartialInput:
    """Stands in for a pattern's input model while some of its fields are pending.

    The others read as usual. Reading a pending one, or the model as a whole, raises `LookupError` and sets
    `needed_pending`, so that a function that swallows the error is still found out.
    """

    def __init__(self, schema: Schema, written: Mapping[str, Any]) -> None:
        self.needed_pending = False
        self._schema = schema
        self._pending = {key: value for key, value in written.items() if is_pending(value)}
        self._fields: Mapping[str, FieldInfo] = getattr(schema, "model_fields", {})
        names = {field.alias or name: name for name, field in self._fields.items()}
        self._pending_names = {names.get(key, key) for key in self._pending}
        absent: dict[str, Any] = {
            name: (Any, Field(None, exclude=True)) for name in self._fields if name in self._pending_names
        }
        known = {key: value for key, value in written.items() if key not in self._pending}
        self._known: BaseModel | None = None
        with suppress(Exception):  # the schema is no model, or a validator of its own needs what is pending
            self._known = validate(create_model(schema.__name__, __base__=schema, **absent), known)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._schema if self._known is not None else PartialInput

    def __getattr__(self, name: str) -> Any:
        if name == "model_extra":
            readable = self._pending_names <= self._fields.keys()
        else:
            readable = name not in self._pending_names and (name in self._fields or not hasattr(self._schema, name))
        return getattr(self._known_part(readable), name)

    def split(self) -> tuple[BaseModel, dict[str, Any]]:
        """A model of the fields that are known, and the JSON of the others."""
        return self._known_part(True), self._pending

    def _known_part(self, suffices: bool) -> BaseModel:
        if self._known is None or not suffices:
            self.needed_pending = True
            raise LookupError("this part of the input depends on a step that has not run")
        return self._known
