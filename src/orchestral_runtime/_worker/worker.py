"""Takes ownership of root jobs: new ones, those that were answered, and those whose owner died."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from orchestral_core import ModelCapability, OrchestralError, OwnershipLost, RegistryError, StoreError
from orchestral_core._internal import CircuitBreaker, Ready, dump_json, job_not_found, load_json, now_ms, verify_media
from orchestral_core.record import LIVE, Admission, Lease, Row, RowFilter
from orchestral_core.routing import DefaultCapabilityRouter

from .._base.cancellation import Stopped, StopReason, StopScope
from .._base.config import Config, Engine
from .._base.failures import Failure
from .._base.fair_limiter import FairLimiter
from .._base.key_lookup import final_key, needs_lookup
from .._base.keys import is_older
from .._base.limiter import LocalLimiter
from .._base.provenance import is_row_outdated
from .._base.requests import (
    ResumeInfo,
    ValidatedRequest,
    check_holder,
    check_permissions,
    key_of,
    read_spec,
    spec_text,
)
from .._base.resubmits import has_fresh_take
from .._base.slow_start import SlowStart
from .._base.timeouts import Timeouts
from .._replay.handles import fill_slots
from .._state.job import Outcome, RunningJob
from .._state.notifier import Notifier
from .._state.recorder import ClientRecorder
from .._state.scheduler import Scheduler
from .._state.tree import JobTree
from .._state.write_buffer import WRITE_DELAY_SECONDS, WriteBuffer
from .deadline_timer import DeadlineTimer
from .executor import JobExecutor, announce
from .late_results import LateResults
from .lease import GRACE_SECONDS, let_go, run_root, wait_and_release

if TYPE_CHECKING:
    from .webhook_sender import WebhookSender

T = TypeVar("T")

SWEEP_MS = 2000


class Worker:
    """Holds all of a runtime's live state: the jobs that it has leases on, and the resources that they share.

    A root job has at most one owner across all processes. Each write carries the owner's token, so a worker that has
    lost a job cannot pay for it. With an `engine`, jobs run here only when the engine calls `drive`.
    """

    def __init__(self, config: Config, engine: Engine | None) -> None:
        self.config = config
        self.store = config.store
        self.engine = engine
        self.trees: dict[str, JobTree] = {}
        self.notifier = Notifier(config, self.trees)
        self.recorder = ClientRecorder(config, self.notifier)
        self.scheduler = Scheduler()
        self.limiter = FairLimiter(config.store.limiter or LocalLimiter())
        self.threads = FairLimiter(LocalLimiter())
        self.breaker = (
            config.router._breaker if isinstance(config.router, DefaultCapabilityRouter) else CircuitBreaker()
        )
        self.slow_start = SlowStart()
        self.call_deadlines = Timeouts(config.policy.call_deadline, StopScope.expire)
        self.write_delays = Timeouts(WRITE_DELAY_SECONDS, WriteBuffer.send_delayed)
        self.used_models: set[ModelCapability] = set()
        self.is_closed = False
        self._late_results = LateResults(config.store, self.recorder)
        self._timer = DeadlineTimer(self._wake_overdue)
        self._sweeper = DeadlineTimer(self._sweep)
        self._reported: set[str] = set()
        self._recoveries = 0
        self._webhooks: WebhookSender | None = None

    def check_open(self) -> None:
        if self.is_closed:
            message = "this runtime is closed. Its unfinished jobs are kept: call recover on a runtime that is open."
            raise OrchestralError(message, code="RUNTIME_CLOSED")

    def send_webhooks(self) -> None:
        """Look for deliveries now, and from now on until the worker is closed."""
        if self.config.webhook is not None and not self.is_closed:
            from .webhook_sender import WebhookSender  # httpx is slow to import

            self._webhooks = self._webhooks or WebhookSender(self.config, self.config.webhook, self.recorder)
            self._webhooks.wake()

    def can_run(self, pattern_id: str) -> bool:
        return self.engine is not None or self.config.registry.has(pattern_id)

    def obstacle_to(self, row: Row) -> OrchestralError | None:
        """Return why this runtime cannot run an unfinished job: its pattern is missing, or is an older version."""
        if row.status not in LIVE:
            return None
        if (pattern := self.config.registry.get(row.pattern_id)) is None:
            problem = f"needs the pattern {row.pattern_id}, which is not registered here"
        elif is_older(pattern.version, version := read_spec(self.config, row)[1].version):
            problem = f"was begun by version {version} of {row.pattern_id}, and this runtime has {pattern.version}"
        else:
            return None
        message = f"job {row.id} {problem}. Continue it in a runtime that has that pattern, or cancel it."
        return RegistryError(message, code="PATTERN_NOT_REGISTERED", details={"jobId": row.id})

    def execute(self, job: RunningJob, admission: Admission | None) -> Awaitable[Outcome]:
        return JobExecutor(job).execute(admission)

    async def submit(self, request: ValidatedRequest) -> Row:
        self.check_open()
        await fill_slots(self.config, request)
        key = key_of(request)
        if request.spec.model is not None or needs_lookup(self.config):
            await self.config.old_keys.check(self.store)
            key = await final_key(self.config, request, key)
        retires: Sequence[Row] | Literal["all"] = ()
        if request.spec.fresh and request.spec.idempotency_key is None:
            retires = "all"
        elif request.spec.fresh:  # one new take for the key, however often it is sent
            rows = await self.store.rows(RowFilter(key=key))
            retires = () if has_fresh_take(self.config, rows) else rows
        return await self.start(request, key, ResumeInfo(version=request.pattern.version), retires)

    async def start(
        self,
        request: ValidatedRequest,
        key: str,
        resume: ResumeInfo,
        retires: Sequence[Row] | Literal["all"] = (),
        *,
        reuses: bool = True,
    ) -> Row:
        """Add a root job and start it, or return the holder of its key: a running job or, with `reuses`, a done one."""
        self.check_open()
        row = request.row(self.config.redactor, key, spec_json=spec_text(self.config, request.spec, resume))
        if resume.resumes is not None:
            row = row._replace(
                notes_json=dump_json(load_json(row.notes_json or "{}") | {"resumedFrom": resume.resumes})
            )

        def admitted(results: list[Any]) -> Row | None:
            admission: Admission = results[-1]
            if admission.refused:  # it was pruned a moment ago
                raise job_not_found(continues or "")
            if admission.holder is None and self.engine is None:
                self._launch(row, Lease(row.id, 1), request, resume, admission)
            return admission.holder

        continues = resume.resumes
        if continues is None and (run_id := request.spec.resume_from_run_id):
            first = await self.store.row(run_id)  # a custom transcript store may have runs that are not jobs
            continues = run_id if first and (first.session_id, first.parent_id) == (row.session_id, None) else None
        written = self.recorder.root_admitted(
            row, request.family_of(key), continues, reuses=reuses, claims=self.engine is None, retires=retires
        )
        if (holder := await _then(written, admitted)) is None:
            if self.engine is not None:
                await announce(self.config, request, row)
                await self.engine.wake(row.id)
            return row
        check_holder(request, holder)
        if holder.status == "done" and await is_row_outdated(self.config, holder, request):
            return await self.start(request, key, resume, [holder])
        return await self._join(request, row, holder)

    async def _join(self, request: ValidatedRequest, row: Row, holder: Row) -> Row:
        """Return the job that holds the key, or a failed job if permission is denied or the result's media is gone."""
        try:
            await check_permissions(self.config, request, row.id)
            await verify_media(self.config.media, holder.output_json)
        except StoreError:
            raise
        except Exception as error:
            return await self.recorder.refusal(row, Failure.of(error, self.config.redactor))
        if holder.status in LIVE and holder.root_id not in self.trees:
            pulse = (await self.store.pulses([holder.id])).get(holder.id)
            if pulse and not pulse.owned and not pulse.parked:
                await self.wake(holder.root_id)
        if request.spec.job_kind == "agent":  # the application learns which job to follow from this hook
            await announce(self.config, request, holder)
        return holder

    async def wake(self, root_id: str) -> None:
        """Ensure that an unfinished job is running: in its owner, in a worker that the engine picks, or else here."""
        self.send_webhooks()
        if root_id in self.trees:
            await asyncio.shield(self.trees[root_id].refresh_soon())
        await (self.claim(root_id) if self.engine is None else self.engine.wake(root_id))

    async def claim(self, root_id: str, token: int | None = None) -> JobTree | None:
        """Take over a job and continue it, unless it has a live owner or this runtime cannot run it."""
        row = await self.store.row(root_id)
        if row is None or self.is_closed or self.obstacle_to(row) is not None:
            return None
        _, resume = read_spec(self.config, row)

        def claimed(lease: Lease | None) -> JobTree | None:
            return lease and self._launch(row, lease, None, resume, None)

        return await _then(self.store.claim(root_id, token), claimed)

    async def drive(self, root_id: str, token: int, drain_timeout: float | None) -> None:
        """Own a job with an engine's token, until this runtime has nothing more to do for it."""
        self.check_open()
        row = await self.store.row(root_id)
        if row is not None and (obstacle := self.obstacle_to(row)):
            raise obstacle
        tree = await self.claim(root_id, token)
        if tree is not None and tree.task is not None:
            try:
                await asyncio.shield(tree.task)
            except asyncio.CancelledError:
                await let_go([tree], drain_timeout)
                raise

    async def recover(self) -> list[str]:
        """Continue every job that has no live owner and is not waiting for an answer."""
        self.check_open()
        store, taken = self.store, []
        self._recoveries += 1
        try:
            for root_id in await store.orphans(now_ms()):
                row = await store.row(root_id)
                if self.engine is not None:
                    await self.engine.wake(root_id)
                elif row is not None and (obstacle := self.obstacle_to(row)):
                    if root_id not in self._reported:
                        self._reported.add(root_id)
                        self.config.log.warn(obstacle.message)
                    continue
                elif not await self.claim(root_id):
                    continue
                if row and row.status in LIVE:
                    taken.append(root_id)
        finally:
            self._recoveries -= 1
        await self._watch_next_deadline()
        return taken

    def keep_taking_over(self) -> None:
        """Keep recovering dead owners' jobs until the worker is closed. An engine does this itself."""
        if self.engine is None and not self.is_closed:
            self._sweeper.set(now_ms() + SWEEP_MS)

    async def _sweep(self) -> None:
        try:
            await self.recover()
        except Exception as error:
            # A store outage is reported by the jobs that encounter it.
            if not self.is_closed and not isinstance(error, StoreError):
                self.config.log.error("looking for jobs to take over failed", error)
        self.keep_taking_over()

    async def free_key(self, row: Row, *, was_parked: bool) -> bool:
        """Mark a step that nobody is running as stale, leaving the rest of its job for whoever recovers it."""
        store = self.store
        if row.parent_id is None:
            await self.wake(row.id)  # this job was submitted directly, so run it instead of marking it stale
            return False
        while self._recoveries:  # a recovery would mistake this brief claim for a live owner, and skip the job
            await asyncio.sleep(0.01)
        lease = await store.claim(row.root_id)
        if lease is None and (pulse := (await store.pulses([row.id])).get(row.id)) and pulse.token:
            return False  # it has an owner after all; a root that has ended has no lease left
        try:
            await self.recorder.jobs_ended([row], "stale", lease=lease)
        except OwnershipLost:
            return False
        if was_parked:
            await self.wake(row.root_id)
        return True

    def watch_deadline(self, at: int | None) -> None:
        """Ensure that parked jobs are woken by this time. An engine has its own timers."""
        if self.engine is None and not self.is_closed:
            self._timer.set(at)

    async def _watch_next_deadline(self) -> None:
        if self.engine is None and (wake_at := await self.store.next_wake()) is not None:
            # A deadline that is already overdue belongs to a pattern that is not registered here.
            self.watch_deadline(wake_at if wake_at > now_ms() else now_ms() + 1000)

    async def _wake_overdue(self) -> None:
        store = self.store
        try:
            for root_id, pulse in (await store.pulses(await store.orphans(now_ms()))).items():
                if pulse.parked:
                    await self.claim(root_id)
            await self._watch_next_deadline()
        except StoreError:
            self.watch_deadline(now_ms() + 1000)

    async def aclose(self, timeout: float | None) -> None:
        """Start nothing new, wait for calls in flight, leave every job recoverable, and close the models."""
        self.is_closed = True
        self._timer.clear()
        self._sweeper.clear()
        while trees := [tree for tree in self.trees.values() if not tree.buffer.is_closed]:
            unstarted = [tree for tree in trees if tree.task and tree.task.done()]
            for tree in unstarted:  # its task was cancelled before it began, so it has cleaned up nothing
                tree.buffer.close()
                self.trees.pop(tree.id, None)
                await self._release(tree)
            if not unstarted:
                await let_go(trees, timeout)
        await self._late_results.aclose()
        if self._webhooks is not None:
            await self._webhooks.aclose()
        await self._sweeper.aclose()  # otherwise its next read would reopen the store
        await self.notifier.aclose(GRACE_SECONDS if timeout is None else timeout)
        while self.used_models:
            model = self.used_models.pop()
            try:
                if model.aclose is not None:
                    await model.aclose()
            except Exception as error:
                self.config.log.warn(f"closing {model.id} raised", error)

    def _launch(
        self, row: Row, lease: Lease, request: ValidatedRequest | None, resume: ResumeInfo, admission: Admission | None
    ) -> JobTree:
        if (earlier := self.trees.get(row.id)) and earlier.tasks:
            earlier.lost(OwnershipLost())
        tree = self.trees[row.id] = JobTree(self, row, lease, resume)
        if self.is_closed:
            tree.stop(StopReason.DETACHED)
        scope = StopScope(tree.loop)
        tree.task = tree.loop.create_task(self._hold_lease(tree, scope, request, admission))
        tree.add_task(tree.task, scope)
        self.notifier.keep_polling()
        if self._webhooks is None:
            self.send_webhooks()
        self.notifier.wake(row.id)
        return tree

    async def _hold_lease(
        self, tree: JobTree, scope: StopScope, request: ValidatedRequest | None, admission: Admission | None
    ) -> None:
        is_parked = None
        try:
            await tree.guarded(run_root(tree, scope, request, admission))
            is_parked = await wait_and_release(tree)
        except Stopped:
            await self._release(tree)
        finally:
            tree.buffer.close()
            if unwritten := tree.buffer.unwritten():
                self._late_results.keep(unwritten, tree.lease)
            if self.trees.get(tree.id) is tree:
                del self.trees[tree.id]
            self.notifier.wake(tree.id, tree.fault)
            if tree.stopping is not StopReason.ABORTED:  # otherwise the loop may be shutting down
                self.send_webhooks()
        if tree.parked:
            self.watch_deadline(tree.parked.wake_at)
            if is_parked is False and self.engine is None:  # an answer came just as it was parking
                try:
                    await self.claim(tree.id)
                except StoreError as error:
                    self.config.log.error(f"job {tree.id} has an answer, and is left for recovery", error)

    async def _release(self, tree: JobTree) -> None:
        """Try to give up the lease of a job that can no longer write. Otherwise it ends with this process."""
        with suppress(OrchestralError, TimeoutError):
            async with asyncio.timeout(1):
                await self.recorder.released(tree.lease)


async def _then(written: Awaitable[Any], follow_up: Callable[[Any], T]) -> T:
    """Run `follow_up` on a claim even if the caller is cancelled, so that a job is never owned but not running.

    It runs in a task, not a callback, so that a loop that is shutting down cancels it instead of starting a job.
    """
    if isinstance(written, Ready):
        return follow_up(written.value)

    async def both() -> T:
        return follow_up(await written)

    return await asyncio.shield(both())
