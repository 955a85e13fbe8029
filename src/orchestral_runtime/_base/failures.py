"""Failures, as they are stored and as `compose` receives them.

`compose` must take the same `except` branch in a replay as it did the first time. So both times it receives an
exception rebuilt from the record, with the original class and with the arguments and attributes that are JSON.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeGuard

from orchestral_core import CallOutcomeUnknown, JobError, OrchestralError, to_json
from orchestral_core._internal import RECORDED_ERROR, dump_json, first_error, load_json, to_job_error
from orchestral_core.record import Row

from .exception_tags import class_of, tag_of
from .redaction import Redactor

_WRAPS_DOUBT = "_orchestral_wraps_doubt"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Failure:
    """A job's error, with enough of its exception to raise an equal one in any process."""

    error: JobError
    exception: dict[str, Any] | None = None
    """The exception's class, arguments and attributes."""
    is_cut_short: bool = False
    """Whether the job stopped retrying because nothing was waiting for it. A job that shares its call must retry."""
    wraps_doubt: bool = False
    """Whether a meta raised it in place of a `CALL_OUTCOME_UNKNOWN` that it had caught."""

    @property
    def is_doubt(self) -> bool:
        return self.wraps_doubt or self.error.code == CallOutcomeUnknown.code

    @classmethod
    def of(cls, raised: BaseException, redactor: Redactor, default_code: str = "DISPATCH_EXECUTE_FAILED") -> Self:
        raised = first_error(raised)
        arguments = [raised.errno, raised.strerror, raised.filename] if _is_os_error(raised) else list(raised.args)
        shape = {
            "class": tag_of(type(raised)),
            "args": arguments if _is_json(arguments) else [str(raised).encode(errors="replace").decode()],
            "attributes": {name: value for name, value in vars(raised).items() if name[0] != "_" and _is_json(value)},
        }
        error = redactor.error(to_job_error(raised, default_code))
        return cls(error, load_json(redactor.json(dump_json(shape))), wraps_doubt=_wraps_doubt(raised))

    @classmethod
    def coded(cls, code: str, message: str) -> Self:
        return cls(JobError(code=code, message=f"{code}: {message}"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read the output of `to_json`, or a row's plain `JobError`."""
        fields = load_json(text)
        error = JobError.model_validate(fields)
        return cls(error, fields.get("exception"), fields.get("cutShort", False), fields.get("wrapsDoubt", False))

    def to_json(self, **more: Any) -> str:
        marks = {"cutShort": self.is_cut_short, "wrapsDoubt": self.wraps_doubt}
        return dump_json({**to_json(self.error), "exception": self.exception, **marks, **more})

    def changed(self, **fields: Any) -> "Failure":
        return replace(self, error=self.error.model_copy(update=fields), is_cut_short=False)

    def in_place_of(self, other: "Failure") -> "Failure":
        return self.changed(message=f"{self.error.message} The job also failed with: {other.error.message}")

    def to_exception(self) -> Exception:
        error = self.error
        raised = self._rebuilt() or OrchestralError(error.message, code=error.code)
        raised.__cause__ = error.cause
        for name, value in (
            (RECORDED_ERROR, error),
            (_WRAPS_DOUBT, self.wraps_doubt),
            ("code", error.code),
            ("details", to_json(error.details or {})),
            ("produced_assets", list(error.produced_assets or ())),
        ):
            with suppress(AttributeError):  # the class may have a read-only property of that name
                if name != "code" or getattr(raised, "code", None) is None:
                    setattr(raised, name, value)
        return raised

    def _rebuilt(self) -> Exception | None:
        if self.exception is None:
            return None
        name, known = self.exception["class"], type(self.error.cause)
        kind = known if issubclass(known, Exception) and tag_of(known) == name else class_of(name)
        if kind is None:
            return None
        try:
            raised = kind.__new__(kind, *self.exception["args"])
            vars(raised).update(to_json(self.exception["attributes"]))
            str(raised)
        except Exception:
            return None  # the class does not work without its constructor
        return raised


def failed_on_doubt(row: Row) -> bool:
    """Return whether a job failed on an uncertain call, or with an error that was raised in place of one."""
    return row.error_json is not None and Failure.from_json(row.error_json).is_doubt


def _wraps_doubt(raised: BaseException) -> bool:
    """Follow an exception's causes as far as the first one that came from a step."""
    chain = [raised]
    for each in chain:
        if (recorded := getattr(each, _WRAPS_DOUBT, None)) is not None:
            return bool(recorded) or (each is not raised and to_job_error(each).code == CallOutcomeUnknown.code)
        if (cause := each.__cause__ or each.__context__) is not None and first_error(cause) not in chain:
            chain.append(first_error(cause))
    return False


def _is_os_error(raised: BaseException) -> TypeGuard[OSError]:
    return isinstance(raised, OSError) and raised.filename is not None


def _is_json(value: Any) -> bool:
    try:
        return bool(to_json(value) == value)
    except Exception:
        return False
