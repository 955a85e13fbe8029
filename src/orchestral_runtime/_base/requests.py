"""Validates requests, and converts them to and from rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orchestral_core as core
from orchestral_core import (
    InputError,
    JobSpec,
    ModelCapability,
    OrchestralError,
    Pattern,
    Permission,
    RegistryError,
    ResolveContext,
    Signal,
)
from orchestral_core._internal import (
    FIRST_PARTY_NAMESPACES,
    describe_issues,
    dump_json,
    issues_of,
    load_json,
    now_ms,
    resolved,
    session_key,
)
from orchestral_core.record import Row

from .config import Config
from .input_limits import check_limits
from .keys import KEY_LENGTH, derive_idempotency_key, digest, new_id, with_version
from .redaction import Redactor
from .validation import bounded_json, check_input, input_text


@dataclass(slots=True, eq=False, repr=False)
class ValidatedRequest:
    """A request that matches its pattern's schema. The input is held apart from `spec`, parsed and as JSON."""

    pattern: Pattern
    spec: JobSpec
    input: Any
    input_json: str
    routing: ResolveContext | None = None
    """The host's routing options, if they were already fetched to derive the key."""
    own_model: ModelCapability | None = None
    """The model that wraps an override's function, if there is one. The router does not know it."""

    def public_spec(self) -> JobSpec:
        """Return the spec that the host's callbacks receive, with a copy of the input as JSON."""
        return self.spec.model_copy(update={"input": load_json(self.input_json)})

    def row(self, redactor: Redactor, key: str, parent: Row | None = None, spec_json: str | None = None) -> Row:
        """Return the queued row of a new job for this request."""
        id, now, spec = new_id(), now_ms(), self.spec
        root_id, parent_id = (parent.root_id, parent.id) if parent else (id, None)
        input_json, session_id, kind = redactor.seal(self.input_json), spec.session_id, spec.job_kind or "pattern"
        row = Row(
            id, root_id, parent_id, self.pattern.id, key, "queued", input_json, spec_json, session_id, kind, now, now
        )
        return row._replace(notes_json=redactor.json(dump_json({"metadata": spec.metadata}))) if spec.metadata else row

    def family_of(self, key: str) -> str | None:
        return family_of(self.pattern.kind, self.spec, key)


def family_of(kind: str, spec: JobSpec, key: str) -> str | None:
    """Return the key prefix that all versions of a meta share."""
    return None if kind == "atomic" or spec.idempotency_key is not None else key[:KEY_LENGTH]


class ResumeInfo(NamedTuple):
    """How a root job relates to the earlier jobs of the same request."""

    account: str | None = None
    """The first job, whose ledger and budget this one shares."""
    resumes: str | None = None
    redo: tuple[str, ...] = ()
    resubmits: str | None = None
    """The failed or cancelled job that this identical submit continues."""
    after: str | None = None
    """The error code of the earlier job, if this job was requested in response to that error."""
    version: str | int | None = None
    """The pattern's version in the last process that ran the job."""
    doubt_shown_at: int | None = None
    """When the last job that was resumed after an uncertain call, a cancel or the death of its process ended."""

    @property
    def follows(self) -> str | None:
        return self.resumes or self.resubmits


def read_job_spec(spec: JobSpec | Mapping[str, Any]) -> JobSpec:
    try:
        return spec if isinstance(spec, JobSpec) else JobSpec.model_validate(spec)
    except ValueError as error:
        issues = issues_of(error)
        raise InputError(f"the job spec is invalid ({describe_issues(issues)}).", details={"issues": issues}) from None


def metadata_of(row: Row) -> dict[str, str] | None:
    return load_json(row.notes_json).get("metadata") if row.notes_json else None


def find_pattern(config: Config, pattern_id: str) -> Pattern:
    pattern = config.registry.get(pattern_id)
    if pattern is None:
        if pattern_id == core._internal.CHAT_PATTERN_ID:
            return core._internal.CHAT_PATTERN
        import difflib

        near = difflib.get_close_matches(pattern_id[:200], [known.id for known in config.registry.values()], n=1)
        remedy = "Register it, or pass it in patterns=." + (f" Did you mean {near[0]!r}?" if near else "")
        if pattern_id in FIRST_PARTY_NAMESPACES:
            remedy = "Register it: patterns=[*atomic_patterns(), ...] adds the catalog's atomics."
        raise RegistryError(f"no pattern {pattern_id[:200]!r} is registered. {remedy}", code="PATTERN_NOT_REGISTERED")
    return pattern


def validate_request(
    config: Config, spec: JobSpec, text: str | None = None, pattern: Pattern | None = None
) -> ValidatedRequest:
    """Validate a request. Pass its input as `text` if it is already JSON."""
    pattern = pattern or find_pattern(config, spec.pattern_id)
    if spec.provider_options:
        check_limits(spec.provider_options, config.policy)
    checked = check_input(pattern, config.redactor.unseal(text) if text else input_text(spec.input, config.policy))
    return ValidatedRequest(pattern, spec, checked.parsed, checked.json)


def key_of(request: ValidatedRequest) -> str:
    """Return the key of a job that was submitted as a spec, not as a step."""
    explicit = request.spec.idempotency_key
    return (
        with_version(derive_idempotency_key(request.spec), request.pattern)
        if explicit is None
        else session_key(explicit, request.spec.session_id)
    )


def key_of_step(request: ValidatedRequest, content: str, position: str, *, has_handles: bool) -> str:
    """Return a step's key, which includes no parent id. `has_handles` means that some assets came from handles."""
    spec = request.spec
    if spec.idempotency_key is not None:
        return session_key(spec.idempotency_key, spec.session_id)
    if has_handles and spec.assets is not None:
        content = digest(f"{content} {dump_json(spec.assets)}")
    if request.pattern.kind != "atomic" and spec.asset_context_id not in (None, spec.session_id):
        position += f" {spec.asset_context_id}"  # it may resolve handles itself, and image_1 differs between runs
    session = "" if spec.session_id is None else dump_json(spec.session_id)
    return with_version(digest(f"{content} {session} {position}"), request.pattern)


def check_holder(request: ValidatedRequest, holder: Row) -> None:
    if holder.pattern_id != request.pattern.id:
        raise InputError(
            f"the key {holder.key[:12]}… belongs to a job of {holder.pattern_id}. Use a different key.",
            code="IDEMPOTENCY_KEY_CROSS_PATTERN",
            details={"patternId": request.pattern.id, "heldBy": holder.pattern_id, "jobId": holder.id},
        )


def spec_text(config: Config, spec: JobSpec, resume: ResumeInfo) -> str:
    """Return the spec that a root's row stores beside its input, so that any process can run the job."""
    fields = {
        name: value for name in spec.model_fields_set if name != "input" and (value := getattr(spec, name)) is not None
    }
    links = {name: value for name, value in zip(resume._fields, resume, strict=True) if value not in (None, ())}
    return config.redactor.seal(bounded_json({"spec": fields} | links, config.policy))


def read_spec(config: Config, row: Row) -> tuple[JobSpec, ResumeInfo]:
    """Read what `spec_text` wrote. For a row that the host inserted itself, use the row's own fields."""
    if row.spec_json is None:
        return JobSpec(pattern_id=row.pattern_id, session_id=row.session_id, idempotency_key=row.key), ResumeInfo()
    config.learn_secrets()
    stored = load_json(config.redactor.unseal(row.spec_json))
    if isinstance(stored, list):  # as release 0.1.0 wrote it
        stored = dict(zip(("spec", "account", "resumes", "redo"), stored, strict=True))
    spec = JobSpec.model_validate(stored.pop("spec"))
    return spec, ResumeInfo(**stored | {"redo": tuple(stored.get("redo", ()))})


async def check_permissions(config: Config, request: ValidatedRequest, root_job_id: str) -> None:
    if request.pattern.check_permissions is None:
        return
    ctx = config.dispatch_context(request.spec, root_job_id, Signal())
    answer: Any = await resolved(request.pattern.check_permissions(request.input, ctx))
    verdict = Permission(**answer) if isinstance(answer, Mapping) else answer
    if not verdict.ok:
        details = {"remedy": verdict.remedy} if verdict.remedy else None
        message = f"{request.pattern.id} is not allowed: {verdict.reason}"
        raise OrchestralError(message, code="PERMISSION_DENIED", details=details)
