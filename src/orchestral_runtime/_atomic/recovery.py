"""Finds a call whose reply was lost. Nothing here can spend money: a job that is found becomes a checkpoint."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from orchestral_core import JobSpec, LookUp, ModelCapability, ProviderError, Resend, Search
from orchestral_core._internal import (
    backoff,
    call_off_loop,
    dump_json,
    first_job_of_call,
    load_json,
    now_ms,
    request_id_in,
    resolved,
)
from orchestral_core.record import Call

from .._base.cancellation import StopReason, StopScope
from .._base.config import Config
from .._base.requests import ValidatedRequest, validate_request
from .._base.routing import model_named
from .._state.job import RunningJob
from .._state.tree import JobTree

_SEARCH_SECONDS = 120.0
_LIST_LAG_MS = 600_000
"""A provider's list may not yet show a job younger than this, so a search that finds nothing is repeated."""
_RIVAL_MS = 3_600_000
"""An order sent this long before another cannot be among that one's matches."""
_MOST_CALLS_COMPARED = 20_000


class LostCall(NamedTuple):
    """A call to a model that declares a recovery, with what was recorded before it was sent.

    Only such calls have this record, so a call that sent no token is never resent or looked up by token.
    """

    call: Call
    model: ModelCapability
    spec: Mapping[str, Any]
    sent_at: int
    order: Mapping[str, Any] | None

    def equals(self, other: "LostCall") -> bool:
        """Return whether a search could mistake one call for the other."""
        if self.order is not None or other.order is not None:
            return self.order == other.order
        return all(self.spec.get(name) == other.spec.get(name) for name in ("input", "assets", "providerOptions"))


def may_be_resent(model: ModelCapability, call: Call) -> bool:
    return isinstance(model.recovery, Resend) and now_ms() - call.started_at < model.recovery.within * 1000


def note_request(job: RunningJob, call: Call, model: ModelCapability, request: ValidatedRequest) -> None:
    """Record what a recovery would need. It is written in the same commit as the call's intent."""
    job.remember(f"call:{call.id}", {"recovery": type(model.recovery).__name__, "spec": request.public_spec()})


def note_order(job: RunningJob, call: Call, order: Mapping[str, Any]) -> None:
    job.tree.recorder.note(job.row.id, f"order:{call.id}", {"at": now_ms(), "order": order}, is_payment=True)


async def read_lost_call(config: Config, call: Call) -> LostCall | None:
    """Read a call's recovery record. Return `None` unless its model still uses the same kind of recovery."""
    model = model_named(config, call.pattern_id, call.model)
    if model is None or model.recovery is None:
        return None
    config.redactor.learn([model])
    names = (f"call:{call.id}", f"order:{call.id}")
    entries = await config.store.entries(first_job_of_call(call.id))
    notes = {it.call: load_json(config.redactor.unseal(it.data_json)) for it in entries if it.call in names}
    request, order = (notes.get(name, {}) for name in names)
    if request.get("recovery") != type(model.recovery).__name__:
        return None
    return LostCall(call, model, request["spec"], order.get("at", call.started_at), order.get("order"))


async def settle_if_found(job: RunningJob, call: Call) -> bool:
    """Search for another job's lost call and save its checkpoint, as `runtime.settle` would."""
    if (found := await find_lost_call(job.tree, job.scope, call)) is not None:
        job.tree.recorder.late_result(call, found._replace(failure_json=None))
        await job.tree.recorder.flush()
    return found is not None


async def find_lost_call(tree: JobTree, scope: StopScope, call: Call) -> Call | None:
    """Return the call with its remote job as its checkpoint, or `None` if there is no single certain match."""
    config = tree.config
    if (lost := await tree.recorder.read(partial(read_lost_call, config, call))) is None:
        return None
    is_young = now_ms() - lost.sent_at < _LIST_LAG_MS
    for attempt in count(1):
        try:
            with scope.at(StopReason.DETACHED):
                async with asyncio.timeout(_SEARCH_SECONDS):
                    matches = await _ask_provider(tree, scope, lost)
            if matches is None:
                break
            if isinstance(lost.model.recovery, Search) and matches:
                matches = await tree.recorder.read(partial(_only_ours, config, lost, matches))
            if len(matches) == 1:
                text, id = config.redactor.seal(dump_json(matches[0])), _request_id(config, matches[0])
                return call._replace(checkpoint_json=text, request_id=id or call.request_id)
        except Exception as error:
            if not (isinstance(error, ProviderError) and error.kind == "transient"):
                config.log.warn(f"the search for a lost call to {lost.model.id} failed", error)
                break
        if not is_young or (delay := backoff(config.policy.retry, attempt)) is None:
            break
        await scope.sleep(delay, StopReason.DETACHED)
    return None


async def _ask_provider(tree: JobTree, scope: StopScope, lost: LostCall) -> Sequence[Mapping[str, Any]] | None:
    recovery = lost.model.recovery
    if not isinstance(recovery, LookUp | Search):
        return None
    request = validate_request(tree.config, JobSpec.model_validate(lost.spec))
    ctx = tree.config.dispatch_context(request.spec, tree.id, scope.signal)
    ctx.call_id, ctx.order, ctx.sent_at = lost.call.id, lost.order, lost.sent_at / 1000
    if lost.model.aclose is not None:
        tree.owner.used_models.add(lost.model)
    found: Any = await resolved(await call_off_loop(recovery.find, request.input, ctx, is_limited=False))
    if isinstance(recovery, LookUp):
        return [] if found is None else [found]
    return None if found is None else list(found)


async def _only_ours(config: Config, lost: LostCall, matches: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the matches that no other call holds, or none while an identical order has no known remote job.

    The order of the reads matters. Whoever placed a match recorded its intent before the provider was searched, so that
    call is either still unsettled at the first read, or has ended by the second, or holds its job by the third.
    """
    call, store = lost.call, config.store
    unsettled = await store.calls(unsettled=True)
    recent = await store.latest_calls(lost.sent_at - _RIVAL_MS, _MOST_CALLS_COMPARED)
    if len(recent) == _MOST_CALLS_COMPARED:
        return []
    unnamed = [other for other in recent if other.status == "billed" and other.request_id is None]
    for other in (*unsettled, *unnamed):
        if other.id != call.id and other.model == call.model and other.checkpoint_json is None:
            rival = await read_lost_call(config, other)
            is_recent = (rival.sent_at if rival else other.started_at) > lost.sent_at - _RIVAL_MS
            if is_recent and (rival is None or rival.equals(lost)):
                return []
    free = []
    for id, match in {_request_id(config, match): match for match in matches}.items():
        if id is None:
            raise ValueError('each match of a Search needs an "id"')
        if all(held.id == call.id for held in await store.calls(request_id=id)):
            free.append(match)
    return free


def _request_id(config: Config, checkpoint: Mapping[str, Any]) -> str | None:
    id = request_id_in(checkpoint)
    return id and config.redactor.text(id)
