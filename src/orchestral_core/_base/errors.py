"""Every error that the library raises.

OrchestralError                 .code, .details, and a message that starts with the code
├── InputError                  refused before a job existed or money was spent
├── RegistryError
│   └── ManifestError
├── RoutingError
│   ├── NoModelForCapabilityError, ModelExcludedError      (in `orchestral_core.routing`)
│   └── ModelSpecVersionUnsupportedError
├── ProviderError               raised by adapters; its kind decides retry, fallback and the ledger
├── OutputError                 a reply that was paid for but cannot be used
├── BudgetExceeded
│   └── SpendLimitExceeded
├── CallOutcomeUnknown
├── JobFailed, JobPaused        raised by `run`
├── StoreError                  a store cannot be read or written right now
├── OwnershipLost
└── MissingExtraError
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

if TYPE_CHECKING:
    from .._jobs.job import Job


class OrchestralError(Exception):
    """The root of the tree. Raise it with a `code` of your own to fail a job with that code."""

    code: str = "DISPATCH_EXECUTE_FAILED"
    _tag: ClassVar[str | None] = "error"

    def __init_subclass__(cls, tag: str | None = None) -> None:
        """`tag` names the class in stored failures, so that it can be moved or renamed. Never change one."""
        cls._tag = tag

    def __init__(self, message: str = "", *, code: str | None = None, details: Mapping[str, Any] | None = None) -> None:
        if code is not None:
            self.code = code
        self.details: dict[str, Any] = dict(details or {})
        super().__init__(message if message.startswith(f"{self.code}: ") else f"{self.code}: {message}")

    @property
    def message(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses have their own constructors, which a copy must not call.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class InputError(OrchestralError, ValueError, tag="input"):
    """A value that the library refuses."""

    code = "INPUT_VALIDATION_FAILED"


class RegistryError(OrchestralError, tag="registry"):
    """A pattern that cannot be built, registered or found."""


class ManifestError(RegistryError, tag="manifest"):
    """A pattern package that cannot be loaded."""

    code = "MANIFEST_INVALID"


class RoutingError(OrchestralError, tag="routing"):
    """No usable model for a request."""


ProviderErrorKind = Literal["transient", "unusable", "failed", "invalid_input", "refused", "uncertain"]


class ProviderError(OrchestralError, tag="provider"):
    """How an adapter says what became of a call.

    - `transient`: not accepted. It is retried, then the next model is tried.
    - `unusable`: bad key, no credit or unknown model. The next model is tried.
    - `failed`: the provider says that the job is over. The next model is tried.
    - `invalid_input`, `refused`: final, unless `Policy.fallback_on` names the kind.
    - `uncertain`: it may have been billed. Nothing is ordered again until somebody says so.

    `retry_after` is in seconds, and `cost` is what the provider charged, in USD.
    """

    def __init__(
        self,
        message: str = "the provider did not serve the call",
        *,
        kind: ProviderErrorKind,
        http_status: int | None = None,
        retry_after: float | None = None,
        cost: float | None = None,
        request_id: str | None = None,
        code: str | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        if kind not in get_args(ProviderErrorKind):
            raise InputError(f"{kind!r} is not a kind of ProviderError. Use one of {get_args(ProviderErrorKind)}.")
        super().__init__(message, code=code or f"PROVIDER_{kind.upper()}", details={**(details or {}), "kind": kind})
        self.kind = kind
        self.http_status = http_status
        self.retry_after = retry_after
        self.cost = cost
        self.request_id = request_id


class OutputError(OrchestralError, tag="output"):
    """A reply that arrived but cannot be used. It counts as billed, and is never reused."""

    code = "OUTPUT_SCHEMA_MISMATCH"


class BudgetExceeded(OrchestralError, tag="budget"):
    """The next call would pass the job's budget, so it was not made."""

    code = "BUDGET_EXCEEDED"


class SpendLimitExceeded(BudgetExceeded, tag="spend-limit"):
    """The next call would pass a `SpendLimit`, so it was not made."""

    code = "SPEND_LIMIT_EXCEEDED"


class CallOutcomeUnknown(OrchestralError, tag="outcome-unknown"):
    """A call may have been billed, and its result cannot be fetched."""

    code = "CALL_OUTCOME_UNKNOWN"


class JobFailed(OrchestralError, tag="job-failed"):
    """The job ended without an output. `code` and `details` are those of `job.error`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        if job.error is not None:
            super().__init__(job.error.message, code=job.error.code, details=job.error.details)
        else:
            code = "CANCELLED" if job.status == "cancelled" else "JOB_STALE"
            super().__init__(f"job {job.id} is {job.status}. Continue it with resume_job.", code=code)


class JobPaused(OrchestralError, tag="job-paused"):
    """The job is parked on the questions in `job.waiting`."""

    code = "JOB_PAUSED"

    def __init__(self, job: Job) -> None:
        self.job = job
        super().__init__(f"job {job.id} waits for an answer. Pass one to runtime.answer for each of job.waiting.")


class StoreError(OrchestralError, tag="store"):
    """A store cannot be read or written. The write that raised it changed nothing."""

    code = "STORE_UNAVAILABLE"


class OwnershipLost(OrchestralError, tag="ownership-lost"):
    """A write from a process that no longer owns the job was refused."""

    code = "JOB_OWNERSHIP_LOST"


class MissingExtraError(OrchestralError, ImportError, tag="missing-extra"):
    """An optional dependency is not installed."""

    code = "EXTRA_NOT_INSTALLED"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing one names its extra."""
    try:
        yield
    except MissingExtraError:
        raise
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. Install orchestral-python with its [{extra}] extra.",
            details={"extra": extra},
        ) from error
