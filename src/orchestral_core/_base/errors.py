"""The exceptions that the library raises.

OrchestralError                 .code, .details, and a message that starts with the code
├── InputError                  invalid input, rejected before money is spent on it
├── RegistryError
│   └── ManifestError
├── RoutingError
│   ├── NoModelForCapabilityError, ModelExcludedError      (in `orchestral_core.routing`)
│   └── ModelSpecVersionUnsupportedError
├── ProviderError               raised by adapters; its kind decides retries, fallback and billing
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
    """The base class of the library's exceptions.

    Raise it from your own pattern or adapter to fail the job with an error code that you choose:

    ```python
    error = OrchestralError("the brief has no product name.", code="BRIEF_INCOMPLETE")
    assert str(error) == "BRIEF_INCOMPLETE: the brief has no product name."
    ```

    Attributes:
        code: A stable identifier for the kind of failure. Match on this instead of on the message.
        details: Further information about the failure, as a dict.
    """

    code: str = "DISPATCH_EXECUTE_FAILED"
    _tag: ClassVar[str | None] = "error"

    def __init_subclass__(cls, tag: str | None = None) -> None:
        """`tag` identifies the class in stored failures, so that it can be moved or renamed. Never change a tag."""
        cls._tag = tag

    def __init__(self, message: str = "", *, code: str | None = None, details: Mapping[str, Any] | None = None) -> None:
        if code is not None:
            self.code = code
        self.details: dict[str, Any] = dict(details or {})
        super().__init__(message if message.startswith(f"{self.code}: ") else f"{self.code}: {message}")

    @property
    def message(self) -> str:
        """The error message, which starts with the code."""
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses have their own constructors, which a copy must not call.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class InputError(OrchestralError, ValueError, tag="input"):
    """Raised when an argument or an input value is invalid. It is also a `ValueError`."""

    code = "INPUT_VALIDATION_FAILED"


class UnresolvedReferences(InputError, tag="unresolved-references"):
    """The exception form of a `ResolutionError`, which is available as `error`."""

    error: object


class RegistryError(OrchestralError, tag="registry"):
    """Raised when a pattern cannot be built, registered or found."""


class ManifestError(RegistryError, tag="manifest"):
    """Raised when a pattern package or its manifest cannot be loaded."""

    code = "MANIFEST_INVALID"


class RoutingError(OrchestralError, tag="routing"):
    """Raised when no usable model can be found for a request."""


ProviderErrorKind = Literal["transient", "unusable", "failed", "invalid_input", "refused", "uncertain"]


class ProviderError(OrchestralError, tag="provider"):
    """Raised by an adapter when a provider call fails.

    The `kind` tells the runtime whether it is safe to try again:

    - `transient`: The request was not accepted. The runtime retries it, then tries the next model.
    - `unusable`: The key is invalid, the account has no credit, or the model is unknown. The next model is tried.
    - `failed`: The provider reports that the job ended without a result. The next model is tried.
    - `invalid_input`, `refused`: The job fails, unless `Policy.fallback_on` includes the kind.
    - `uncertain`: The call may have been billed. It is repeated only on request, for example by `resume_job`.

    ```python
    error = ProviderError("rate limit reached", kind="transient", http_status=429, retry_after=30)
    assert error.code == "PROVIDER_TRANSIENT"
    ```

    Args:
        message: What went wrong.
        kind: One of the kinds above.
        http_status: The status code of the provider's response.
        retry_after: The number of seconds that the provider asked you to wait.
        cost: What the provider charged for the failed call, in USD.
        request_id: The provider's id for the request.
        code: The error code. The default is `PROVIDER_` followed by the kind in upper case.
        details: Further information to store with the error.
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
    """Raised when a model's reply cannot be used. The call counts as billed, and the reply is never reused."""

    code = "OUTPUT_SCHEMA_MISMATCH"


class BudgetExceeded(OrchestralError, tag="budget"):
    """Raised instead of making a call that would exceed the job's budget."""

    code = "BUDGET_EXCEEDED"


class SpendLimitExceeded(BudgetExceeded, tag="spend-limit"):
    """Raised instead of making a call that would exceed a `SpendLimit`."""

    code = "SPEND_LIMIT_EXCEEDED"


class CallOutcomeUnknown(OrchestralError, tag="outcome-unknown"):
    """Raised when a call may have been billed, but its result cannot be retrieved."""

    code = "CALL_OUTCOME_UNKNOWN"


class JobFailed(OrchestralError, tag="job-failed"):
    """Raised by `run` when the job ends without an output.

    The job is available as `job`. If it has an error, `code` and `details` are copied from `job.error`. Otherwise the
    code is `CANCELLED` or `JOB_STALE`.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        if job.error is not None:
            super().__init__(job.error.message, code=job.error.code, details=job.error.details)
        else:
            code = "CANCELLED" if job.status == "cancelled" else "JOB_STALE"
            super().__init__(f"job {job.id} is {job.status}. Continue it with resume_job.", code=code)


class JobPaused(OrchestralError, tag="job-paused"):
    """Raised by `run` when the job is parked until someone answers its questions.

    The job is available as `job`, and its open questions as `job.waiting`. Call `runtime.answer` to continue it.
    """

    code = "JOB_PAUSED"

    def __init__(self, job: Job) -> None:
        self.job = job
        super().__init__(
            f"job {job.id} is waiting for an answer. Call runtime.answer for each question in job.waiting."
        )


class StoreError(OrchestralError, tag="store"):
    """Raised when a store cannot be read or written. A write that raises it has changed nothing."""

    code = "STORE_UNAVAILABLE"


class OwnershipLost(OrchestralError, tag="ownership-lost"):
    """Raised when a process tries to write to a job that it no longer owns."""

    code = "JOB_OWNERSHIP_LOST"


class MissingExtraError(OrchestralError, ImportError, tag="missing-extra"):
    """Raised when a feature needs an optional dependency that is not installed. It is also an `ImportError`."""

    code = "EXTRA_NOT_INSTALLED"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing one raises `MissingExtraError` for `extra`."""
    try:
        yield
    except MissingExtraError:
        raise
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. Install orchestral-python with its [{extra}] extra.",
            details={"extra": extra},
        ) from error
