"""A request once it has been checked, and its row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import orchestral_core._internal
from orchestral_core import InputError, JobSpec, Pattern, RegistryError
from orchestral_core._internal import FIRST_PARTY_NAMESPACES, describe_issues, issues_of, load_json, now_ms
from orchestral_core.record import Admit, Row

from .input_limits import check_limits
from .keys import KEY_LENGTH, derive_idempotency_key, new_id, with_version
from .validation import bounded_json, check_input, input_text

if TYPE_CHECKING:
    from .config import Services


@dataclass(slots=True)
class Order:
    """What to run. `spec` holds all but the input, which is here both parsed and as JSON."""

    pattern: Pattern
    spec: JobSpec
    input: Any
    input_json: str

    def public_spec(self) -> JobSpec:
        """The spec as the host's callbacks see it, with a copy of the input as JSON."""
        return self.spec.model_copy(update={"input": load_json(self.input_json)})

    def row(self, key: str, parent: Row | None = None, spec_json: str | None = None) -> Row:
        id, now = new_id(), now_ms()
        root_id, parent_id = (parent.root_id, parent.id) if parent else (id, None)
        spec, kind = self.spec, self.spec.job_kind or "pattern"
        return Row(
            id,
            root_id,
            parent_id,
            self.pattern.id,
            key,
            "queued",
            self.input_json,
            spec_json,
            spec.session_id,
            kind,
            now,
            now,
        )

    def admit(self, row: Row, *, claim: bool = False) -> Admit:
        """The write that adds the row. A step never waits for another job's meta, which could park or be cancelled."""
        is_atomic = self.pattern.kind == "atomic"
        family = None if is_atomic or self.spec.idempotency_key is not None else row.key[:KEY_LENGTH]
        return Admit(row, True, is_atomic or row.parent_id is None, family, claim)


class Heritage(NamedTuple):
    """How a resumed root job stands to earlier ones."""

    account: str | None = None
    resumes: str | None = None
    redo: tuple[str, ...] = ()


def read_job_spec(spec: JobSpec | Mapping[str, Any]) -> JobSpec:
    try:
        return spec if isinstance(spec, JobSpec) else JobSpec.model_validate(spec)
    except ValueError as error:
        issues = issues_of(error)
        raise InputError(f"the job spec is invalid ({describe_issues(issues)}).", details={"issues": issues}) from None


def find_pattern(services: Services, pattern_id: str) -> Pattern:
    pattern = services.registry.get(pattern_id)
    if pattern is None:
        if pattern_id == orchestral_core._internal.CHAT_PATTERN_ID:
            return orchestral_core._internal.CHAT_PATTERN
        import difflib

        near = difflib.get_close_matches(pattern_id[:200], [known.id for known in services.registry.values()], n=1)
        remedy = "Register it, or pass it in patterns=." + (f" Did you mean {near[0]!r}?" if near else "")
        if pattern_id in FIRST_PARTY_NAMESPACES:
            remedy = "Register it: patterns=[*atomic_patterns(), ...] adds the catalog's atomics."
        raise RegistryError(f"no pattern {pattern_id[:200]!r} is registered. {remedy}", code="PATTERN_NOT_REGISTERED")
    return pattern


def make_order(services: Services, spec: JobSpec, text: str | None = None, pattern: Pattern | None = None) -> Order:
    """Check a request. `text` is its input, if that is JSON already."""
    pattern = pattern or find_pattern(services, spec.pattern_id)
    if spec.provider_options:
        check_limits(spec.provider_options, services.policy)
    checked = check_input(pattern, text or services.redactor.json(input_text(spec.input, services.policy)))
    return Order(pattern, spec, checked.parsed, checked.json)


def key_of(order: Order) -> str:
    """The key of a job that was submitted as a spec, not as a step."""
    explicit = order.spec.idempotency_key
    return with_version(derive_idempotency_key(order.spec), order.pattern) if explicit is None else explicit


def check_holder(order: Order, holder: Row) -> None:
    if holder.pattern_id != order.pattern.id:
        raise InputError(
            f"the key {holder.key[:12]}… belongs to a job of {holder.pattern_id}. Use one key for one request.",
            code="IDEMPOTENCY_KEY_CROSS_PATTERN",
            details={"patternId": order.pattern.id, "heldBy": holder.pattern_id, "jobId": holder.id},
        )


def spec_text(services: Services, spec: JobSpec, heritage: Heritage) -> str:
    """What a root's row keeps, beside its input, so that any process can run it."""
    fields = {
        name: value for name in spec.model_fields_set if name != "input" and (value := getattr(spec, name)) is not None
    }
    if spec.provider_options:
        check_limits(spec.provider_options, services.policy)
    return services.redactor.seal(bounded_json([fields, *heritage], services.policy))


def read_spec(services: Services, row: Row) -> tuple[JobSpec, Heritage]:
    """The reverse of `spec_text`. A row that the host inserted itself has only its own fields."""
    if row.spec_json is None:
        return JobSpec(pattern_id=row.pattern_id, session_id=row.session_id, idempotency_key=row.key), Heritage()
    services.learn_secrets()
    fields, account, resumes, redo = load_json(services.redactor.unseal(row.spec_json))
    return JobSpec.model_validate(fields), Heritage(account, resumes, tuple(redo))
