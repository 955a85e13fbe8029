"""Builds quotes by following a job as far as its data allows, using the keys its steps would have. Writes nothing."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from orchestral_core import (
    Alternative,
    AtomicPattern,
    AvailableAlternative,
    CallOutcomeUnknown,
    InputError,
    JobSpec,
    MetaPattern,
    ModelCapability,
    OrchestralError,
    SpendLimitExceeded,
    input_schema,
    to_available_alternative,
)
from orchestral_core._internal import dump_json, load_json, now_ms, session_key, verify_media
from orchestral_core.quote import (
    PENDING,
    PartialInput,
    PlannedStep,
    PlannedSteps,
    PriceRange,
    Quote,
    QuoteLine,
    is_pending,
)
from orchestral_core.record import Call, Cap, Overspend, RowFilter, group_of

from ._atomic.decision import Action, Asker, Facts, decide
from ._atomic.facts import begun_alternative, read_facts, standing_failure
from ._base.budget import check_priced, tightest
from ._base.config import Config
from ._base.key_lookup import final_key
from ._base.keys import is_within, join_path, named_path, step_content
from ._base.overrides import Overrides, StepCall
from ._base.records import read_records
from ._base.requests import (
    ValidatedRequest,
    find_pattern,
    key_of,
    key_of_step,
    read_job_spec,
    validate_request,
)
from ._base.resubmits import continuing, find_unfinished, has_fresh_take, keys_of_fresh_take, pruned_results
from ._base.routing import check_alternative, check_model, first_model, first_route, inherited_model, redirected
from ._base.spend_limits import caps_for, limit_exceeded, with_own_limits
from ._replay.handles import check_slots, fill_slots, resolve_step_assets

_NO_PRICE = "the policy has no price for it"


async def quote(config: Config, spec: JobSpec | Mapping[str, Any]) -> Quote:
    """Quote a request. An invalid request raises, but a step that would fail becomes a line of the quote."""
    request = validate_request(config, read_job_spec(spec))
    if request.pattern.kind == "atomic":
        check_slots(request.pattern, request.spec.assets, is_complete=False)
    with suppress(InputError):  # a quote may be requested before the media is uploaded
        await fill_slots(config, request)
    work, key = _QuotedJob(request), await _root_key(config, request)
    quoter = _Quoter(config, request.spec)
    if request.spec.fresh:
        quoter.renewed_keys = set() if key is None else await keys_of_fresh_take(config, key)
    if key is not None and (failed := await find_unfinished(config, request, key)):
        resume = await continuing(config, failed)
        quoter.asker = quoter.asker._replace(account=resume.account, asked_again_at=now_ms() if resume.after else None)
        if resume.after is not None:
            records = read_records(await config.store.entries(failed.id)).values()
            quoter.steps_in_doubt = [
                record.name for record in records if (record.summary or record.previous) == CallOutcomeUnknown.code
            ]
        if request.pattern.kind != "atomic" and await standing_failure(config, failed, quoter.asker):
            quoter.stop(work, f"job {failed.id} stopped on a call that may have been billed")
            return Quote.of(quoter.lines)
    await quoter.job(work, key)
    return await _within_spend_limits(config, request.spec, Quote.of(quoter.lines))


async def _within_spend_limits(config: Config, spec: JobSpec, quote: Quote) -> Quote:
    """Mark the first call that a spend limit would refuse. Its line keeps its cost, so the total is still known."""
    limits = with_own_limits(config.policy.spend_limits, spec)
    calls = [(place, line) for place, line in enumerate(quote.lines) if line.cost or line.reason == _NO_PRICE]
    if not (limits and calls):
        return quote
    ids = dict.fromkeys(("id", "account", "root_id", "job_id", "key", "step"), "")
    common: dict[str, Any] = ids | {"session_id": spec.session_id, "metadata_json": dump_json(spec.metadata or {})}
    used: dict[tuple[int, str | None], float] = {}
    for place, line in calls:
        call = Call(
            pattern_id=line.pattern_id, model=line.model, price=line.cost, status="open", started_at=now_ms(), **common
        )
        try:
            for number, limit in enumerate(limits):
                for cap in await caps_for([limit], call):
                    if (group := (number, group_of(call, cap.per))) not in used:
                        used[group] = await _charged(config, cap, call)
                    if used[group] + (call.price or 0) > cap.amount:
                        raise limit_exceeded([cap], Overspend(0, used[group]), call)
                    used[group] += call.price or 0
        except SpendLimitExceeded as error:
            change = {"reason": error.message, "status": "unservable" if line.cost is None else line.status}
            lines = [*quote.lines[:place], line.model_copy(update=change), *quote.lines[place + 1 :]]
            return quote.model_copy(update={"lines": lines, "runnable": False})
    return quote


async def _charged(config: Config, cap: Cap, call: Call) -> float:
    """Return what is spent or reserved in the call's group and period."""
    today = datetime.fromtimestamp(call.started_at // 1000, UTC).replace(hour=0, minute=0, second=0)
    since = 0 if cap.period is None else (today if cap.period == "day" else today.replace(day=1)).timestamp()
    by = [cap.per] if cap.per else []
    totals = await config.store.call_totals(
        by, round(since * 1000), 2**62, call.session_id if cap.per == "session" else None
    )
    own = tuple(group_of(call, dimension) for dimension in by)
    return sum(each.known + each.reserved for each in totals if each.group == own)


async def _root_key(config: Config, request: ValidatedRequest) -> str | None:
    """Return the request's key, or `None` if submitting it would make a fresh take."""
    key = key_of(request)
    if not request.spec.fresh:
        return key
    rows = await config.store.rows(RowFilter(key=key)) if request.spec.idempotency_key is not None else []
    return key if has_fresh_take(config, rows) else None


@dataclass(frozen=True)
class _QuotedJob:
    """A job that would be created. While part of its input is pending, `request.input` is a `PartialInput`."""

    request: ValidatedRequest
    name: str = ""
    above: tuple[str, ...] = ()
    assets_known: bool = True
    alternative: AvailableAlternative | None = None
    overrides: Overrides | None = None


class _Quoter:
    """Collects the lines of a quote. Its methods return a job's output if it already exists, or else `PENDING`."""

    def __init__(self, config: Config, root: JobSpec) -> None:
        self.lines: list[QuoteLine] = []
        self._config = config
        self._root = root
        self.steps_in_doubt: list[str] = []
        self._recorded: dict[str, str] = {}
        """By key, the outputs that only an earlier job's record still holds."""
        self.renewed_keys: set[str] | None = None
        """The steps for which a fresh request has its new take already, or `None` if no step is to be renewed."""
        self.asker = Asker(submitted_at=now_ms(), repeats_uncertain_calls=config.policy.uncertain_calls == "repeat")

    async def job(self, work: _QuotedJob, key: str | None) -> Any:
        return await self._keyed(work, None if key is None else await final_key(self._config, work.request, key))

    async def _keyed(self, work: _QuotedJob, key: str | None) -> Any:
        pattern = work.request.pattern
        if key in self._recorded and pattern.check_permissions is None:
            return await self._reuse_intact(work, self._recorded[key])
        facts = Facts() if key is None else await read_facts(self._config, work.request, key)
        asker = self.asker._replace(was_told_of_doubt=any(is_within(work.name, name) for name in self.steps_in_doubt))
        action, source = decide(facts, asker), facts.holder or facts.call
        if action is Action.SEARCH:  # a quote does not search, so assume that nothing is found
            action = decide(facts._replace(recovery=None), asker)
        if action is Action.RESEND:
            return self._reuse(work, None, "it would be sent again under its token, which is billed only once")
        if action is Action.REUSE and source is not None:
            return await self._reuse_intact(work, source.output_json)
        if action is Action.ATTACH:
            return self._reuse(work, None, "the provider has it already, so it would only be fetched")
        if action is Action.WAIT and pattern.kind == "atomic":
            return self._reuse(work, None, "another job has ordered it")
        if action is Action.UNCERTAIN:
            self.stop(work, "an earlier call for it may have been billed")
            return PENDING
        if isinstance(pattern, AtomicPattern):
            if key is not None and (begun := await begun_alternative(self._config, pattern, key, asker)):
                await self._redirect(work, begun, key)
                return PENDING
            return await self._atomic(work)
        if key is not None and self.renewed_keys is None:
            self._recorded |= await pruned_results(self._config, work.request, key)
        return await self._meta(work)

    async def _atomic(self, work: _QuotedJob) -> Any:
        try:
            request = work.request
            route = request.own_model or await first_route(self._config, request.spec, request.input_json)
            if isinstance(route, ModelCapability):
                await self._price(work, route)
            elif route is not None:
                await self._redirect(work, route)
        except OrchestralError as error:
            self._add(work, "unservable", reason=error.message)
        return PENDING

    async def _price(self, work: _QuotedJob, model: ModelCapability) -> None:
        policy, input = self._config.policy, work.request.input
        is_partial, price = isinstance(input, PartialInput), None
        try:
            price = await policy.price_of(model.id, input, work.request.spec.provider_options) if model.billed else 0.0
        except Exception:
            if not is_partial:
                raise
            input.needed_pending = True
        if is_partial and input.needed_pending:
            self._add(work, "unknown", model=model.id, reason="its price depends on a step that has not run")
        elif price is not None:
            self._add(work, "priced", model=model.id, cost=price)
        else:
            if tightest(policy.budget, self._root.budget) is not None:
                check_priced(model.id, price)
            self._add(work, "unknown", model=model.id, reason=_NO_PRICE)

    async def _redirect(self, work: _QuotedJob, alternative: Alternative, key: str | None = None) -> None:
        request, target = work.request, alternative.via.pattern_id
        above = (*work.above, request.pattern.id)
        check_alternative(self._config, alternative, above)
        work = replace(work, above=above, alternative=work.alternative or to_available_alternative(alternative))
        if isinstance(request.input, PartialInput):
            self._add(work, "unknown", reason=f"{target} would stand in, with an input that does not exist yet")
            return
        await self._keyed(replace(work, request=await redirected(self._config, request, alternative)), key)

    async def _meta(self, work: _QuotedJob) -> Any:
        request, pattern, steps = work.request, work.request.pattern, None
        work = replace(work, overrides=Overrides.of(pattern, work.overrides))
        try:
            check_model(self._config, request)
            if work.overrides is not None:
                work.overrides.check_before(self._config, pattern, request.input)
        except OrchestralError as error:
            self._add(work, "unservable", reason=error.message)
            return PENDING
        is_partial = isinstance(request.input, PartialInput)
        if isinstance(pattern, MetaPattern) and pattern.planned_steps is not None:
            try:
                steps = pattern.planned_steps(request.input)
            except Exception as error:
                if isinstance(error, OrchestralError) or not is_partial:
                    raise
        if steps is None or (is_partial and request.input.needed_pending):
            self._add(work, "unknown", reason=await self._why_unknown(work), estimate=await self._estimate(work))
            return PENDING
        outputs: dict[str, Any] = {}
        for step in steps:
            outputs[step.step_id] = await self._step(work, step, outputs)
        return steps.output(outputs) if isinstance(steps, PlannedSteps) else PENDING

    async def _estimate(self, work: _QuotedJob) -> PriceRange | None:
        """Estimate a meta's cost, or return `None` if a call has no price. Skip optional calls that nothing serves."""
        pattern, input = work.request.pattern, work.request.input
        if not isinstance(pattern, MetaPattern) or pattern.expected_calls is None:
            return None
        try:
            expected = pattern.expected_calls(input)
        except Exception:
            if isinstance(input, PartialInput):
                return None
            raise
        parts = []
        for calls in (each for each in expected if each.most):
            one = _Quoter(self._config, self._root)
            step = PlannedStep(step_id=calls.pattern_id, pattern_id=calls.pattern_id, input=calls.input, assets=None)
            overrides = work.overrides
            call = overrides.common_to(self._config, pattern, calls.pattern_id, calls.input) if overrides else None
            await one._step(work, step, {}, call)
            priced = Quote.of(one.lines)
            if priced.bounds is not None:
                parts.append((priced.bounds[0] * calls.least, priced.bounds[1] * calls.most))
            elif priced.runnable or not calls.is_optional:
                return None
        return PriceRange.of(parts)

    async def _why_unknown(self, work: _QuotedJob) -> str:
        request, pattern, ids, models = work.request, work.request.pattern, [], []
        if isinstance(pattern, MetaPattern) and pattern.planned_dispatches is not None:
            with suppress(Exception):  # it may read what is pending
                ids = list(dict.fromkeys(pattern.planned_dispatches(request.input)))
        for id in ids:
            try:
                call = work.overrides.common_to(self._config, pattern, id, {}) if work.overrides else StepCall(id, {})
                pin = call.model or inherited_model(self._config, request.spec, call.pattern_id)
                spec = JobSpec(pattern_id=call.pattern_id, session_id=self._root.session_id, model=pin)
                model = call.own_model or await first_model(self._config, spec)
                models.append(f"{id} on {model.id}" if model else id)
            except OrchestralError:
                models.append(f"{id} (which nothing serves)")
        decider = "a language model" if pattern.kind == "agent" else "code"
        return f"{decider} decides its steps" + (f", among {', '.join(models)}" if models else "")

    async def _step(
        self, parent: _QuotedJob, step: PlannedStep, outputs: Mapping[str, Any], call: StepCall | None = None
    ) -> Any:
        config = self._config
        if len(self.lines) >= config.policy.max_steps:
            message = f"the job has more than {config.policy.max_steps:,} steps. Split it, or raise max_steps."
            raise InputError(message, code="STEP_LIMIT_EXCEEDED")
        name = join_path(parent.name, step.step_id)
        above = (*parent.above, parent.request.pattern.id)
        try:
            if step.pattern_id in above:
                raise InputError(f"{step.pattern_id} would run itself. Write a loop.", code="CIRCULAR_META_STEP")
            if step.bind is not None:
                step = step.bind(outputs, (parent.request.spec.assets or ()) if parent.assets_known else None)
            if call is None:
                call = StepCall(step.pattern_id, step.input, step.model, idempotency_key=step.idempotency_key)
                if parent.overrides is not None:
                    parent.overrides.apply(config, step.step_id, call)
            step = replace(step, pattern_id=call.pattern_id, input=call.input, idempotency_key=call.idempotency_key)
            request, key = await self._request_of(step, call, name, parent.request.spec)
            work = _QuotedJob(request, name, above, step.assets is not None, parent.alternative, call.inner)
            return await self.job(work, key)
        except OrchestralError as error:
            if error.code in ("STEP_LIMIT_EXCEEDED", "STORE_UNAVAILABLE"):
                raise
            reason = config.redactor.text(error.message)
            self.lines.append(QuoteLine(pattern_id=step.pattern_id, step_id=name, status="unservable", reason=reason))
            return PENDING

    async def _request_of(
        self, step: PlannedStep, call: StepCall, name: str, outer: JobSpec
    ) -> tuple[ValidatedRequest, str | None]:
        """Return a step's request and key, as `ctx.step` would. A new take or pending content has no key."""
        config, root = self._config, self._root
        spec = JobSpec(
            pattern_id=step.pattern_id,
            input=step.input,
            assets=list(step.assets or ()) or None,
            session_id=root.session_id,
            asset_context_id=root.asset_context_id,
            provider_options=call.provider_options,
            model=call.model or inherited_model(config, outer, step.pattern_id),
        )
        if is_pending(step.input):
            pattern = find_pattern(config, step.pattern_id)
            known = {key: value for key, value in step.input.items() if not is_pending(value)}
            request = ValidatedRequest(pattern, spec, PartialInput(input_schema(pattern), step.input), dump_json(known))
        else:
            request = validate_request(config, spec)
        request.own_model = call.own_model
        with_handles = await resolve_step_assets(config, request) if step.assets is not None else None
        if with_handles is not None:
            request.spec = spec.model_copy(update={"assets": with_handles})
        if step.idempotency_key is not None or step.assets is None or is_pending(step.input):
            return request, step.idempotency_key and session_key(step.idempotency_key, root.session_id)
        content = call.with_inner(
            step_content(step.pattern_id, step.input, spec.assets, spec.provider_options, spec.model)
        )
        key = key_of_step(request, content, named_path(name), has_handles=with_handles is not None)
        is_new_take = self.renewed_keys is not None and await final_key(config, request, key) not in self.renewed_keys
        return request, None if is_new_take else key

    def stop(self, work: _QuotedJob, cause: str) -> None:
        self._add(
            work, "unservable", reason=f"{CallOutcomeUnknown.code}: {cause}. Settle that call, or resume its job."
        )

    async def _reuse_intact(self, work: _QuotedJob, output_json: str | None) -> Any:
        try:
            await verify_media(self._config.media, output_json)
        except InputError as error:
            self._add(work, "unservable", reason=error.message)
            return PENDING
        return self._reuse(work, output_json)

    def _reuse(self, work: _QuotedJob, output_json: str | None, reason: str | None = None) -> Any:
        output = PENDING if output_json is None else load_json(output_json)
        model = output.get("model") if isinstance(output, dict) else None
        self._add(work, "reused", cost=0.0, model=model if isinstance(model, str) else None, reason=reason)
        return output

    def _add(self, work: _QuotedJob, status: Any, *, reason: str | None = None, **fields: Any) -> None:
        self.lines.append(
            QuoteLine(
                pattern_id=work.request.pattern.id,
                step_id=work.name or None,
                status=status,
                reason=reason and self._config.redactor.text(reason),
                alternative=work.alternative,
                **fields,
            )
        )
