"""Implements `ctx.step`: how a step is identified, and what `compose` gets back from it."""

from collections.abc import Coroutine, Mapping
from typing import Any, NoReturn, Unpack

from pydantic.alias_generators import to_snake

from orchestral_core import (
    BasePattern,
    InputError,
    Job,
    JobSpec,
    PatternFn,
    PatternRef,
    RetryPolicy,
    StepMeta,
    StepOptions,
    StepResult,
    to_asset_refs,
)
from orchestral_core._internal import load_json, merged_options, now_ms, row_to_job

from .._base.input_limits import check_limits
from .._base.keys import derive_idempotency_key, digest, join_path, named_path, step_content
from .._base.overrides import StepCall
from .._base.records import StepRecord
from .._base.routing import inherited_model
from .._base.validation import input_text
from .._state.job import StepPath
from .child import take_step
from .replayer import Replayer
from .step_results import StepRequest, note_kind

_OPTIONS = frozenset(StepOptions.__annotations__)


class Steps:
    """Numbers and identifies a step when it is called. An error in the step is raised when it is awaited."""

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer
        self._count = 0
        self._ids: set[str] = set()
        self._specs: dict[str, JobSpec] = {}
        """The spec that all of a pattern's steps without options share. It holds no input."""

    def next_number(self) -> int:
        self._count += 1
        return self._count - 1

    def __call__(
        self,
        target: Any,
        /,
        input: Any = None,
        options: Mapping[str, Any] | None = None,
        *,
        returns: Any = None,
        **more: Unpack[StepOptions],
    ) -> Coroutine[Any, Any, Any]:
        return self._begin(target, input, returns, merged_options(options, more), with_meta=False)

    def with_meta(
        self,
        target: Any,
        /,
        input: Any = None,
        options: Mapping[str, Any] | None = None,
        *,
        returns: Any = None,
        **more: Unpack[StepOptions],
    ) -> Coroutine[Any, Any, StepResult[Any]]:
        return self._begin(target, input, returns, merged_options(options, more), with_meta=True)

    def submit_job(self, spec: JobSpec | Mapping[str, Any]) -> Coroutine[Any, Any, Job]:
        replayer = self._replayer
        try:
            spec = JobSpec.model_validate(spec)
            if (model := self._first_of(spec.pattern_id).model) and spec.model is None:
                spec = spec.model_copy(update={"model": model})
            call = StepCall(spec.pattern_id, spec.input, spec.model, spec.provider_options, spec.idempotency_key)
            if replayer.overrides is not None:
                spec = replayer.overrides.apply(replayer.config, "", call).written_to(spec)
            self._check_not_circular(spec.pattern_id)
            text = self._input_text(spec.input, spec.provider_options)
            key = (
                call.with_inner(derive_idempotency_key(spec)) if spec.idempotency_key is None else spec.idempotency_key
            )
            content = digest(f"{spec.idempotency_key is None} {key}")
            record, occurrence = replayer.identify("job", content, "")
            record.name = record.name or join_path(
                replayer.job.path.name, f"{spec.pattern_id}#{content[:8]}.{occurrence}"
            )
            note_kind(replayer, record, spec.pattern_id)
            return self._job_of(record, StepRequest(spec, text, StepPath(record.name), "", key, overridden=call))
        except Exception as error:
            return _raise(error)

    async def _job_of(self, record: StepRecord, request: StepRequest) -> Job:
        replayer = self._replayer
        await take_step(replayer, record, request)
        row = await replayer.tree.recorder.read(lambda: replayer.config.store.row(record.child or ""))
        if row is None:  # the job has been pruned, so only the record is left
            now = now_ms()
            fields = {"pattern_id": request.spec.pattern_id, "input": load_json(request.input_json), "status": "done"}
            return Job.model_validate(
                fields
                | {
                    "id": record.child,
                    "idempotency_key": record.key,
                    "output": load_json(record.value or "null"),
                    "created_at": now,
                    "updated_at": now,
                }
            )
        return row_to_job(
            row._replace(output_json=row.output_json and replayer.config.redactor.unseal(row.output_json))
        )

    def _begin(
        self, target: Any, input: Any, returns: Any, options: StepOptions, *, with_meta: bool
    ) -> Coroutine[Any, Any, Any]:
        try:
            assets = options.get("assets")
            if not isinstance(target, str):
                if isinstance(target, BasePattern):
                    target, returns = target.id, returns or target.outputs
                elif isinstance(target, PatternFn):
                    target, returns = target.pattern_id, returns or target.outputs
                else:
                    ref = target if isinstance(target, PatternRef) else _ref_of(target)
                    options = merged_options(input, options)  # a ref holds its input, so options come second
                    target, input, assets = ref.pattern_id, ref.input, ref.assets or options.get("assets")
            record, request = self._identify(target, {} if input is None else input, assets, returns, options)
        except Exception as error:
            if self._replayer.tree.calls_left < 0:
                raise  # at once, or `parallel` would keep reading an endless iterable
            return _raise(error)
        return self._output_of(record, request, with_meta)

    def _identify(
        self, pattern_id: str, input: Any, assets: Any, returns: Any, options: StepOptions
    ) -> tuple[StepRecord, StepRequest]:
        replayer = self._replayer
        outer = replayer.job.path
        given_id, explicit_key, retry = options.get("step_id"), options.get("idempotency_key"), options.get("retry")
        is_named = options.get("identity") == "id"
        if options:
            _check_options(options)
        model, provider_options, call = options.get("model"), options.get("provider_options"), None
        if replayer.overrides is not None:
            call = StepCall(pattern_id, input, model, provider_options, explicit_key)
            replayer.overrides.apply(replayer.config, given_id or "", call)
            pattern_id, input, model, provider_options = call.pattern_id, call.input, call.model, call.provider_options
            explicit_key = call.idempotency_key
        number = self.next_number()
        step_id = replayer.config.redactor.text(given_id) if given_id else f"{pattern_id}#{number}"
        self._check_unique(step_id, is_given=bool(given_id))
        self._check_not_circular(pattern_id)
        text = self._input_text(input, provider_options)
        spec = self._specs.get(pattern_id) or self._first_of(pattern_id)
        if assets or explicit_key is not None or provider_options:
            refs = to_asset_refs(assets or ()) or None
            own = {"assets": refs, "provider_options": provider_options, "idempotency_key": explicit_key}
            spec = JobSpec.model_validate(spec.__dict__ | own)
        if model is not None:
            spec = JobSpec.model_validate(spec.__dict__ | {"model": model})
        content = step_content(pattern_id, input, spec.assets, spec.provider_options, spec.model)
        if call is not None:
            content = call.with_inner(content)
        known_by = (
            content if given_id is None and explicit_key is None else digest(f"{content} {given_id!r} {explicit_key!r}")
        )
        record, occurrence = replayer.identify("step", known_by, name := join_path(outer.name, step_id))
        if record.name != name:
            # A step that has started keeps its name and position, even if a deploy has since moved it.
            step_id = step_id if given_id else f"{pattern_id}#{record.name.rpartition('#')[2]}"
            record.name = join_path(outer.name, step_id)
        key_name = join_path(outer.key_name, step_id)
        if is_named:
            record.path = record.path or named_path(key_name)
        elif not record.path and explicit_key is None:
            self._take_occurrence(record, f"{outer.scope}#{content[:16]}")
        note_kind(replayer, record, pattern_id)
        old_position = record.path or f"{outer.old_position}/{number}.{occurrence}"
        return record, StepRequest(
            spec,
            text,
            StepPath(record.name, key_name, record.path if is_named else outer.scope, old_position),
            step_id,
            content,
            returns,
            None if retry is None else RetryPolicy.model_validate(retry),
            options.get("timeout"),
            options.get("check"),
            call,
        )

    def _first_of(self, pattern_id: str) -> JobSpec:
        own = self._replayer.request.spec
        if pattern := self._replayer.config.registry.get(pattern_id):
            self._replayer.job.note_provenance({f"version:{pattern_id}": pattern.version})
            if pattern.kind == "atomic" and self._replayer.config.resolve_ctx_provider is None:
                self._replayer.job.note_provenance({f"pin:{pattern_id}": None})  # here, so that no step has to store it
        spec = JobSpec(
            pattern_id=pattern_id,
            session_id=own.session_id,
            asset_context_id=own.asset_context_id,
            model=inherited_model(self._replayer.config, own, pattern_id),
        )
        return self._specs.setdefault(pattern_id, spec)

    def _check_unique(self, step_id: str, *, is_given: bool) -> None:
        """Reject a duplicate step id. An id such as `outer/inner` can also collide with a step of a nested meta."""
        replayer, outer = self._replayer, self._replayer.job.path.name
        may_collide = is_given or bool(outer)
        holder = replayer.tree.step_ids.setdefault(join_path(outer, step_id), outer) if may_collide else outer
        if step_id in self._ids or holder != outer:
            message = (
                f"the step id {step_id!r} is used twice in {replayer.request.pattern.id}. Step ids must be unique."
            )
            raise InputError(message, code="DUPLICATE_STEP_ID")
        self._ids.add(step_id)

    def _take_occurrence(self, record: StepRecord, content: str) -> None:
        replayer, job = self._replayer, self._replayer.job
        if record.occurrence and not replayer.occurrences.take([record.occurrence], record.name):
            if not record.inherited:
                replayer.expected.note_deploy()
            record.reset()  # after a change, an earlier step has taken its result
            record.occurrence, record.key = "", None
        if not record.occurrence:
            may_take = replayer.has_changed or job.follows_a_change
            record.occurrence = replayer.occurrences.assign(content, record.name, may_take_reserved=may_take)
        if job.taken_occurrences is not None:
            job.taken_occurrences.append(record.occurrence)

    async def _output_of(self, record: StepRecord, request: StepRequest, with_meta: bool) -> Any:
        result = await take_step(self._replayer, record, request)
        value = self._replayer.value_of(result, request.returns)
        return StepResult(value, StepMeta(request.step_id, record.attempts, record.duration_ms)) if with_meta else value

    def _input_text(self, input: Any, provider_options: Any) -> str:
        config = self._replayer.config
        if provider_options:
            check_limits(provider_options, config.policy)
        return input_text(input, config.policy)

    def _check_not_circular(self, pattern_id: str) -> None:
        if pattern_id in self._replayer.visited:
            chain = " > ".join((*self._replayer.visited, pattern_id))
            raise InputError(f"a meta cannot run itself ({chain}). Write a loop instead.", code="CIRCULAR_META_STEP")


def _check_options(options: StepOptions) -> None:
    if not options.keys() <= _OPTIONS:
        raise InputError(f"a step has no option {min(options.keys() - _OPTIONS)!r}. Use {', '.join(sorted(_OPTIONS))}.")
    if options.get("identity") not in (None, "index", "id"):
        raise InputError('a step\'s identity must be "index" or "id".')
    if options.get("identity") == "id" and not options.get("step_id"):
        raise InputError('a step with identity="id" needs a step_id.', code="STEP_IDENTITY_REQUIRES_STEP_ID")


def _ref_of(fields: Mapping[str, Any]) -> PatternRef:
    return PatternRef(**{to_snake(name): value for name, value in fields.items()})


async def _raise(error: Exception) -> NoReturn:
    raise error
