"""What a job would cost, worked out without a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, Literal

from pydantic import BaseModel, computed_field, create_model
from pydantic.fields import FieldInfo

from ._assets import ResolvedAssetRef
from ._envelopes import sum_costs
from ._jobs import AvailableAlternative
from ._schema import Maybe, Schema, WireModel, validate

__all__ = ["PENDING", "PartialInput", "PlannedStep", "PlannedSteps", "Quote", "QuoteLine", "is_pending"]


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


class Quote(WireModel):
    """What submitting a job now would cost in USD, if each call succeeds on its first model."""

    lines: list[QuoteLine]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total(self) -> float | None:
        """`None` if any cost is unknown."""
        return sum_costs(line.cost for line in self.lines)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def known(self) -> float:
        """The sum of the costs that are known."""
        return sum_costs(line.cost or 0.0 for line in self.lines) or 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def models(self) -> list[str]:
        """The models known to be called, in the order of their first call."""
        return list(dict.fromkeys(line.model for line in self.lines if line.model and line.status != "reused"))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def runnable(self) -> bool:
        """False if a step is known to fail."""
        return all(line.status != "unservable" for line in self.lines)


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
        if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
            raise ValueError("only a model's fields can be read one by one")
        self.needed_pending = False
        self._schema = schema
        self._pending = {key: value for key, value in written.items() if is_pending(value)}
        absent: dict[str, Any] = {}
        self._pending_names = set(self._pending)
        for name, field in schema.model_fields.items():
            if name in self._pending or field.alias in self._pending:
                absent[name] = (Any, FieldInfo(default=None, exclude=True))
        self._pending_extras = self._pending_names - {
            key for name in absent for key in (name, schema.model_fields[name].alias)
        }
        self._pending_names.update(absent)
        known = {key: value for key, value in written.items() if key not in self._pending}
        self._known = validate(create_model(schema.__name__, __base__=schema, **absent), known)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._schema

    def __getattr__(self, name: str) -> Any:
        plain = name in self._schema.model_fields or not hasattr(self._schema, name)
        if name in self._pending_names or not (plain or (name == "model_extra" and not self._pending_extras)):
            self.needed_pending = True
            raise LookupError(f"{name} depends on a step that has not run")
        return getattr(self._known, name)

    def split(self) -> tuple[BaseModel, dict[str, Any]]:
        """A model of the fields that are known, and the JSON of the others."""
        return self._known, self._pending
