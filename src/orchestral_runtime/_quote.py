"""Quotes: follow a job as far as data decides it, by the keys that its steps would have. Nothing is written."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from orchestral_core import (
    Alternative,
    AtomicPattern,
    AvailableAlternative,
    InputError,
    JobSpec,
    MetaPattern,
    ModelCapability,
    OrchestralError,
    RoutingError,
    input_schema,
    to_available_alternative,
)
from orchestral_core._internal import dump_json, load_json, resolved
from orchestral_core.quote import PENDING, PartialInput, PlannedStep, PlannedSteps, Quote, QuoteLine, is_pending
from orchestral_core.record import LIVE, RowFilter

from ._base.budget import check_priced, tightest
from ._base.keys import named_path, step_content, step_key, with_version
from ._base.requests import Order, check_holder, find_pattern, key_of, make_order, read_job_spec
from ._base.routing import alternatives_for, first_model, resolve_context
from ._replay.handles import resolve_step_assets

if TYPE_CHECKING:
    from ._base.config import Services


async def quote(services: Services, spec: JobSpec | Mapping[str, Any]) -> Quote:
    """Raises for a request that is invalid in itself. A step that would fail is a line of the quote."""
    order = make_order(services, read_job_spec(spec))
    quoter = _Quoter(services, order.spec)
    await quoter.job(_Work(order), None if order.spec.fresh else key_of(order))
    return Quote.of(quoter.lines)


@dataclass(frozen=True)
class _Work:
    """A job that would exist. While a part of its input is pending, `order.input` is a `PartialInput`."""

    order: Order
    name: str = ""
    above: tuple[str, ...] = ()
    assets_known: bool = True
    alternative: AvailableAlternative | None = None


class _Quoter:
    """Its methods give a job's output where that exists already, and otherwise `PENDING`."""

    def __init__(self, services: Services, root: JobSpec) -> None:
        self.lines: list[QuoteLine] = []
        self._services = services
        self._root = root

    async def job(self, work: _Work, key: str | None) -> Any:
        pattern, store = work.order.pattern, self._services.store
        rows = [] if key is None else await store.rows(RowFilter(key=key))
        holder = next((row for row in rows if not row.retired and row.status in (*LIVE, "done")), None)
        if holder is not None:
            check_holder(work.order, holder)
            if holder.status == "done":
                return self._reuse(work, holder.output_json)
            if pattern.kind == "atomic":
                return self._reuse(work, None, "another job has ordered it")
        if rows and pattern.kind == "atomic":
            calls = [call for call in await store.calls(key=key) if call.pattern_id == pattern.id]
            if calls and any(row.id == calls[-1].job_id and not row.retired for row in rows):
                if calls[-1].output_json is not None:
                    return self._reuse(work, calls[-1].output_json)
                if calls[-1].checkpoint_json is not None:
                    return self._reuse(work, None, "the provider has it already, so it would only be fetched")
        if isinstance(pattern, AtomicPattern):
            return await self._atomic(work, pattern)
        return await self._meta(work)

    async def _atomic(self, work: _Work, pattern: AtomicPattern[Any, Any]) -> Any:
        services, order = self._services, work.order
        try:
            if (model := await first_model(services, order.spec, order.input_json)) is not None:
                await self._price(work, model)
            else:
                ctx = await resolve_context(services, order)
                await self._redirect(work, alternatives_for(services, pattern, ctx, order)[0])
        except OrchestralError as error:
            self._add(work, "unservable", reason=error.message)
        return PENDING

    async def _price(self, work: _Work, model: ModelCapability) -> None:
        policy, input = self._services.policy, work.order.input
        is_partial, price = isinstance(input, PartialInput), None
        try:
            price = await policy.price_of(model.id, input) if model.billed else 0.0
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
            self._add(work, "unknown", model=model.id, reason="the policy has no price for it")

    async def _redirect(self, work: _Work, alternative: Alternative) -> None:
        order, target = work.order, alternative.via.pattern_id
        above = (*work.above, order.pattern.id)
        if target in above:
            message = f"the alternative {alternative.id} leads back to itself. Add a model for {target}."
            raise RoutingError(message, code="CIRCULAR_ALTERNATIVE")
        work = replace(work, above=above, alternative=work.alternative or to_available_alternative(alternative))
        if isinstance(order.input, PartialInput):
            self._add(work, "unknown", reason=f"{target} would stand in, with an input that does not exist yet")
            return
        mapped = await resolved(alternative.via.map_input(load_json(order.input_json)))
        spec = order.spec.model_copy(update={"pattern_id": target, "input": mapped, "resolve_hints": None})
        await self.job(replace(work, order=make_order(self._services, spec)), None)

    async def _meta(self, work: _Work) -> Any:
        order, pattern, steps = work.order, work.order.pattern, None
        is_partial = isinstance(order.input, PartialInput)
        if isinstance(pattern, MetaPattern) and pattern.planned_steps is not None:
            try:
                steps = pattern.planned_steps(order.input)
            except Exception as error:
                if isinstance(error, OrchestralError) or not is_partial:
                    raise
        if steps is None or (is_partial and order.input.needed_pending):
            self._add(work, "unknown", reason=await self._why_unknown(order))
            return PENDING
        outputs: dict[str, Any] = {}
        for step in steps:
            outputs[step.step_id] = await self._step(work, step, outputs)
        return steps.output(outputs) if isinstance(steps, PlannedSteps) else PENDING

    async def _why_unknown(self, order: Order) -> str:
        pattern, ids, models = order.pattern, [], []
        if isinstance(pattern, MetaPattern) and pattern.planned_dispatches is not None:
            with suppress(Exception):  # it may read what is pending
                ids = list(dict.fromkeys(pattern.planned_dispatches(order.input)))
        for id in ids:
            try:
                model = await first_model(self._services, JobSpec(pattern_id=id, session_id=self._root.session_id))
                models.append(f"{id} on {model.id}" if model else id)
            except OrchestralError:
                models.append(f"{id} (which nothing serves)")
        decider = "a language model" if pattern.kind == "agent" else "code"
        return f"{decider} decides its steps" + (f", among {', '.join(models)}" if models else "")

    async def _step(self, parent: _Work, step: PlannedStep, outputs: Mapping[str, Any]) -> Any:
        services = self._services
        if len(self.lines) >= services.policy.max_steps:
            message = f"the job has more than {services.policy.max_steps:,} steps. Split it, or raise max_steps."
            raise InputError(message, code="STEP_LIMIT_EXCEEDED")
        name = f"{parent.name}/{step.step_id}" if parent.name else step.step_id
        above = (*parent.above, parent.order.pattern.id)
        try:
            if step.pattern_id in above:
                raise InputError(f"{step.pattern_id} would run itself. Write a loop.", code="CIRCULAR_META_STEP")
            if step.bind is not None:
                step = step.bind(outputs, (parent.order.spec.assets or ()) if parent.assets_known else None)
            order, key = await self._order_of(step, name)
            return await self.job(_Work(order, name, above, step.assets is not None, parent.alternative), key)
        except OrchestralError as error:
            if error.code in ("STEP_LIMIT_EXCEEDED", "STORE_UNAVAILABLE"):
                raise
            reason = services.redactor.text(error.message)
            self.lines.append(QuoteLine(pattern_id=step.pattern_id, step_id=name, status="unservable", reason=reason))
            return PENDING

    async def _order_of(self, step: PlannedStep, name: str) -> tuple[Order, str | None]:
        """A step's order and key, as `ctx.step` makes them. There is no key while its content is pending."""
        services, root = self._services, self._root
        spec = JobSpec(
            pattern_id=step.pattern_id,
            input=step.input,
            assets=list(step.assets or ()) or None,
            session_id=root.session_id,
            asset_context_id=root.asset_context_id,
        )
        if is_pending(step.input):
            pattern = find_pattern(services, step.pattern_id)
            known = {key: value for key, value in step.input.items() if not is_pending(value)}
            order = Order(pattern, spec, PartialInput(input_schema(pattern), step.input), dump_json(known))
        else:
            order = make_order(services, spec)
        with_handles = await resolve_step_assets(services, order) if step.assets is not None else None
        if with_handles is not None:
            order.spec = spec.model_copy(update={"assets": with_handles})
        if step.idempotency_key is not None or root.fresh or step.assets is None or is_pending(step.input):
            return order, step.idempotency_key
        content = step_content(step.pattern_id, step.input, spec.assets, None)
        return order, with_version(step_key(content, root.session_id, named_path(name), with_handles), order.pattern)

    def _reuse(self, work: _Work, output_json: str | None, reason: str | None = None) -> Any:
        output = PENDING if output_json is None else load_json(output_json)
        model = output.get("model") if isinstance(output, dict) else None
        self._add(work, "reused", cost=0.0, model=model if isinstance(model, str) else None, reason=reason)
        return output

    def _add(self, work: _Work, status: Any, *, reason: str | None = None, **fields: Any) -> None:
        self.lines.append(
            QuoteLine(
                pattern_id=work.order.pattern.id,
                step_id=work.name or None,
                status=status,
                reason=reason and self._services.redactor.text(reason),
                alternative=work.alternative,
                **fields,
            )
        )
