"""Quotes, which price a job without calling any model."""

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
from ._jobs.job import AvailableAlternative
from ._jobs.spend import sum_costs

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
    """An estimated range of costs, in USD."""

    low: float
    high: float

    @classmethod
    def of(cls, parts: Iterable[tuple[float, float]]) -> PriceRange:
        """Return the sum of several `(low, high)` ranges."""
        ends = list(parts)
        return cls(low=round(sum(low for low, _ in ends), 9), high=round(sum(high for _, high in ends), 9))


class QuoteLine(WireModel):
    """One line of a quote: a single call, or work whose calls cannot be predicted.

    The `status` is one of:

    - `priced`: The call would be made, at `cost`.
    - `reused`: The result is already paid for, so `cost` is 0.
    - `unknown`: It would run, and `reason` explains why its cost is not known.
    - `unservable`: It would fail, and `reason` explains why.
    """

    pattern_id: str
    status: Literal["priced", "reused", "unknown", "unservable"]
    cost: float | None = None
    step_id: Maybe[str] = None
    """The step's full id, such as `outer/inner`. It is `None` for the job itself."""
    model: Maybe[str] = None
    reason: Maybe[str] = None
    alternative: Maybe[AvailableAlternative] = None
    """The alternative that would run instead of the step's own pattern."""
    estimate: Maybe[PriceRange] = None
    """For a meta whose cost is `unknown`, an estimate based on its `expected_calls`."""


class Quote(WireModel):
    """What a job would cost in USD if it were submitted now, as returned by `runtime.quote`.

    It assumes that every call succeeds on the first model that is tried.
    """

    total: float | None
    """The total, or `None` if any cost is unknown."""
    known: float
    """The sum of the costs that are known."""
    models: list[str]
    """The models that would be called, as far as they are known, in the order of the lines."""
    runnable: bool
    """`False` if any step is known to fail."""
    lines: list[QuoteLine]
    estimate: Maybe[PriceRange] = None
    """An estimated range, if `total` is unknown but every line without a cost has an estimate."""

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest expected cost, from `total` or else from `estimate`. `None` if neither is known."""
        if self.total is not None:
            return self.total, self.total
        return None if self.estimate is None else (self.estimate.low, self.estimate.high)

    @classmethod
    def of(cls, lines: Sequence[QuoteLine]) -> Quote:
        """Build a quote by adding up its lines."""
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
"""A placeholder for a value that a step has not produced yet."""


def is_pending(value: Any) -> bool:
    """Return whether `PENDING` appears anywhere in a JSON value."""
    if isinstance(value, dict):
        return any(map(is_pending, value.values()))
    return any(map(is_pending, value)) if isinstance(value, list) else value is PENDING


@dataclass(frozen=True, kw_only=True)
class PlannedStep:
    """A step that a meta is known to run with `identity="id"`. `input` is JSON, and may contain `PENDING`."""

    step_id: str
    pattern_id: str
    input: Any
    assets: Sequence[ResolvedAssetRef] | None = ()
    """The step's assets, or `None` while any of them is pending."""
    idempotency_key: str | None = None
    bind: Callable[[Mapping[str, Any], Sequence[ResolvedAssetRef] | None], PlannedStep] | None = None
    """Returns this step with its values filled in, from the earlier steps' outputs by id and the job's assets.

    An output may be `PENDING`.
    """
    model: str | None = None


@dataclass(frozen=True)
class ExpectedCalls:
    """An estimate of a meta's steps of one kind, when their number or input is known only at run time.

    `input` is a typical input as JSON, and `least` and `most` bound the number of calls.
    """

    pattern_id: str
    input: Any
    least: int = 1
    most: int = 1
    is_optional: bool = False
    """Whether the meta skips these steps if no model can serve them."""


class PlannedSteps(list[PlannedStep]):
    """A list of planned steps, with a function that builds the meta's output from their outputs by id.

    With that function, a quote can also price the steps that depend on a nested meta.
    """

    def __init__(self, steps: Iterable[PlannedStep], output: Callable[[Mapping[str, Any]], Any]) -> None:
        super().__init__(steps)
        self.output = output


class PartialInput:
    """A stand-in for a pattern's input model while some of its fields are pending.

    Known fields can be read as usual. Reading a pending field, or using the model as a whole, raises `LookupError`. It
    also sets `needed_pending`, so the access is detected even if a price function catches the error.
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
        with suppress(Exception):  # the schema is not a model, or one of its validators needs a pending field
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
        """Return a model of the known fields, and the JSON of the pending ones."""
        return self._known_part(True), self._pending

    def _known_part(self, suffices: bool) -> BaseModel:
        if self._known is None or not suffices:
            self.needed_pending = True
            raise LookupError("this part of the input depends on a step that has not run")
        return self._known
