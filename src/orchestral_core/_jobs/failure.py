"""Converts exceptions to the `JobError` that is stored with a job."""

from typing import Any

from pydantic_core import to_jsonable_python

from .._base.json import repaired, to_json
from .job import JobError

RECORDED_ERROR = "__orchestral_error__"
"""The attribute that holds the child job's `JobError` on a step's exception, so that the error propagates unchanged."""


def first_error(error: BaseException) -> BaseException:
    """Return the first exception in an exception group, or `error` itself if it is not a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe_error(error: BaseException) -> str:
    """Return an exception's message, with its class if the message is empty or is only a missing key."""
    name, text = type(error).__name__, str(error)
    return f"{name}: {text}" if text and type(error) is KeyError else text or name


def to_job_error(error: BaseException, default_code: str = "DISPATCH_EXECUTE_FAILED") -> JobError:
    """Return the `JobError` for a job that failed with this exception."""
    error = first_error(error)
    recorded = getattr(error, RECORDED_ERROR, None)
    if isinstance(recorded, JobError):
        return recorded.model_copy(deep=False)
    code, own, produced = (getattr(error, name, None) for name in ("code", "details", "produced_assets"))
    details = dict(own) if isinstance(own, dict) else {}
    for attribute, key, kind in (
        ("http_status", "httpStatus", int),
        ("failed_model", "failedModel", str),
        ("diagnostic", "diagnostic", dict),
    ):
        if isinstance(value := getattr(error, attribute, None), kind):
            details[key] = value
    return JobError(
        code=code if isinstance(code, str) and code else default_code,
        message=describe_error(error).encode(errors="replace").decode(),
        details={str(key): storable(value) for key, value in details.items()} or None,
        produced_assets=[str(asset) for asset in produced] if isinstance(produced, list | tuple) and produced else None,
        cause=error,
    )


def storable(value: Any) -> Any:
    """Return `value` as JSON, or else the name of its type, so that reporting one failure never causes another."""
    try:
        return to_json(to_jsonable_python(repaired(value), inf_nan_mode="strings", fallback=repr))
    except (ValueError, RecursionError):
        return f"<{type(value).__name__}>"
