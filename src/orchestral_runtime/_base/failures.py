"""Failures, as they are stored and as `compose` receives them.

`compose` must take the same `except` branch in a replay as it did the first time. So both times it receives an
exception rebuilt from the record, with the original class and with the arguments and attributes that are JSON.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeGuard

from orchestral_core import JobError, OrchestralError, to_json
from orchestral_core._internal import RECORDED_ERROR, dump_json, first_error, load_json, to_job_error

from .exception_tags import class_of, tag_of
from .redaction import Redactor


@dataclass(frozen=True, slots=True)
class Failure:
    """A job's error, with enough of its exception to raise an equal one in any process."""

    error: JobError
    exception: dict[str, Any] | None = None
    """The exception's class, arguments and attributes."""
    is_cut_short: bool = False
    """Whether the job stopped retrying because nothing was waiting for it. A job that shares its call must retry."""

    @classmethod
    def of(cls, raised: BaseException, redactor: Redactor, default_code: str = "DISPATCH_EXECUTE_FAILED") -> Self:
        raised = first_error(raised)
        arguments = [raised.errno, raised.strerror, raised.filename] if _is_os_error(raised) else list(raised.args)
        shape = {
            "class": tag_of(type(raised)),
            "args": arguments if _is_json(arguments) else [str(raised).encode(errors="replace").decode()],
            "attributes": {name: value for name, value in vars(raised).items() if name[0] != "_" and _is_json(value)},
        }
        return cls(redactor.error(to_job_error(raised, default_code)), load_json(redactor.json(dump_json(shape))))

    @classmethod
    def coded(cls, code: str, message: str) -> Self:
        return cls(JobError(code=code, message=f"{code}: {message}"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read the output of `to_json`, or a row's plain `JobError`."""
        fields = load_json(text)
        return cls(JobError.model_validate(fields), fields.get("exception"), fields.get("cutShort", False))

    def to_json(self, **more: Any) -> str:
        return dump_json({**to_json(self.error), "exception": self.exception, "cutShort": self.is_cut_short, **more})

    def changed(self, **fields: Any) -> "Failure":
        return Failure(self.error.model_copy(update=fields), self.exception)

    def to_exception(self) -> Exception:
        error = self.error
        raised = self._rebuilt() or OrchestralError(error.message, code=error.code)
        raised.__cause__ = error.cause
        for name, value in (
            (RECORDED_ERROR, error),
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


def _is_os_error(raised: BaseException) -> TypeGuard[OSError]:
    return isinstance(raised, OSError) and raised.filename is not None


def _is_json(value: Any) -> bool:
    try:
        return bool(to_json(value) == value)
    except Exception:
        return False
