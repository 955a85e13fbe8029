"""`InlineRuntime`: the public calls. `docs/architecture.md` follows a job from here to a paid call."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload
from weakref import WeakSet

from typing_extensions import TypedDict

from orchestral_core import (
    AgentEnvelope,
    AskUserHandler,
    AssetStore,
    AtomicPattern,
    BasePattern,
    CapabilityRouter,
    DiagnosticsLogger,
    InputError,
    Job,
    JobEvent,
    JobFailed,
    JobPaused,
    JobSpec,
    JobStatus,
    JobStore,
    LedgerEntry,
    MediaStore,
    ModelCapability,
    PatternFn,
    PatternRegistry,
    Policy,
    ResolveContext,
    RoutingExplanation,
    SlotAssets,
    Spend,
    SpendRow,
    TranscriptStore,
    console_diagnostics_logger,
    validate,
)
from orchestral_core._internal import not_a_pattern, row_to_job
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import RecordStore, Row
from orchestral_core.routing import create_default_capability_router
from orchestral_core.tracing import Tracer

from ._base.asset_bridge import AgentAssetBridge, AssetBridge
from ._base.config import CatalogOptions, Config, Engine, OldKeys, ResolveCtxProvider, TransientRetry
from ._base.outages import breaker_of_ledger
from ._base.records import AGENT_ENVELOPE
from ._base.redaction import Log, Redactor
from ._base.requests import find_pattern, read_job_spec, read_spec, validate_request
from ._base.rows_only import as_record_store
from ._base.webhooks import Webhook
from ._client import answers, cancel, ledger, queries, resume, retention
from ._client import latest as latest_job
from ._client.media_cleanup import MediaCleaner
from ._client.retention import JobPage, Removed
from ._default_media import default_media
from ._worker.worker import Worker

if TYPE_CHECKING:
    from orchestral_core.quote import Quote

    from ._base.agent_protocols import AgentRunImpl, PatternSearch

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")


_LIMITED_BY = {"BUDGET_EXCEEDED": ("budget",), "SPEND_LIMIT_EXCEEDED": ("metadata", "daily_budget", "metadata_budgets")}
_runtimes: WeakSet[InlineRuntime] = WeakSet()


class RunOptions(TypedDict, total=False):
    """The fields of `JobSpec` that `run` takes."""

    assets: SlotAssets | None
    session_id: str | None
    provider_options: Mapping[str, Any] | None
    model: str | None
    idempotency_key: str | None
    budget: float | None
    metadata: Mapping[str, str] | None
    fresh: bool | None


class InlineRuntime:
    """Runs jobs on the current event loop. With no arguments but models and patterns, all is kept in memory.

    `models` stands for a default router over them, and `patterns` are registered in `registry`. `ask_user` is a
    handler for questions, or `"park"` to unload a job until `answer` is called.

    Inside `async with`, it takes over the jobs of owners that have stopped or died, unless `take_over` is false.
    Leaving the block waits for billed calls that have no checkpoint, for `drain_timeout` seconds if that is set,
    closes the store and the models' clients, and leaves the jobs recoverable.
    """

    def __init__(
        self,
        *,
        models: Iterable[ModelCapability] | None = None,
        patterns: Iterable[BasePattern[Any, Any]] = (),
        store: JobStore | None = None,
        media: MediaStore | None = None,
        policy: Policy | None = None,
        ask_user: AskUserHandler | Literal["park"] | None = None,
        registry: PatternRegistry | None = None,
        router: CapabilityRouter | None = None,
        alternatives: Literal["off", "auto"] = "off",
        max_alternative_depth: int = 4,
        fallback_depth: int = 3,
        transient_retry: TransientRetry | Mapping[str, Any] | None = None,
        output_validation: Literal["strict", "off"] = "strict",
        middleware: Iterable[object] = (),
        resolve_ctx_provider: ResolveCtxProvider | None = None,
        on_job_created: Callable[[str, JobSpec], object] | None = None,
        asset_bridge: AssetBridge | AgentAssetBridge | None = None,
        agent_run_impl: AgentRunImpl | None = None,
        pattern_search: PatternSearch | bool = True,
        catalog_options: CatalogOptions | None = None,
        max_agent_depth: int = 2,
        transcript_store: TranscriptStore | None = None,
        engine: Engine | None = None,
        tracer: Tracer | None = None,
        webhook: Webhook | None = None,
        drain_timeout: float | None = None,
        take_over: bool = True,
        logger: DiagnosticsLogger = console_diagnostics_logger,
    ) -> None:
        _require(models is None or router is None, "pass models= or router=, not both")
        _require(alternatives in ("off", "auto"), 'alternatives is "off" or "auto"')
        _require(output_validation in ("strict", "off"), 'output_validation is "strict" or "off"')
        _require(ask_user in (None, "park") or callable(ask_user), 'ask_user is a function or "park"')
        _require(fallback_depth >= 0 and max_alternative_depth >= 0, "a depth is 0 or more")
        _require(isinstance(patterns, Iterable), "patterns is a list, such as [*atomic_patterns(), mine]")
        _require(models is None or isinstance(models, Iterable), "models is a list, even of one model")
        _require(store is None or hasattr(store, "insert_if_absent"), "store is a store, such as SqliteJobStore(path)")
        _require(media is None or hasattr(media, "put"), "media is a media store, such as DirectoryMediaStore(path)")
        _require(policy is None or isinstance(policy, Policy), "policy is a Policy, such as Policy(budget=5.00)")
        _require(webhook is None or isinstance(webhook, Webhook), "webhook is a Webhook(url, secret)")
        wordings = CatalogOptions.__annotations__
        _require(set(catalog_options or ()) <= set(wordings), f"catalog_options takes {' and '.join(wordings)}")
        if hasattr(asset_bridge, "record_output"):
            absent = [name for name in dir(AgentAssetBridge) if name[0] != "_" and not hasattr(asset_bridge, name)]
            _require(not absent, f"an asset_bridge with record_output also needs {', '.join(absent)}")
        store = InMemoryJobStore() if store is None else store
        if ask_user == "park" and not isinstance(store, RecordStore):
            message = "a store that keeps only rows cannot hold a parked job. Use SqliteJobStore, or pass a handler."
            raise InputError(message, code="STORE_KEEPS_ROWS_ONLY")
        catalog, record, policy = list(models or ()), as_record_store(store), policy or Policy()
        is_model = all(isinstance(model, ModelCapability) for model in catalog)
        _require(is_model, 'each of models is a ModelCapability, as @model("acme:draw-1", "text-to-image") makes one')
        redactor = Redactor([*policy.secrets, *([webhook.secret] if webhook else [])])
        redactor.learn(catalog)
        self._drain_timeout = drain_timeout
        self.take_over = take_over
        self._config = config = Config(
            store=record,
            media=default_media(record, logger) if media is None else media,
            registry=PatternRegistry(logger=logger) if registry is None else registry,
            router=create_default_capability_router(get_models=lambda _: catalog) if router is None else router,
            policy=policy,
            redactor=redactor,
            log=Log(logger, redactor),
            ask_user=ask_user,
            asset_bridge=asset_bridge,
            tracer=tracer,
            webhook=webhook,
            middleware=tuple(middleware),
            on_job_created=on_job_created,
            resolve_ctx_provider=resolve_ctx_provider,
            transient_retry=None if transient_retry is None else TransientRetry.of(transient_retry),
            takes_alternatives=alternatives == "auto",
            max_alternative_depth=max_alternative_depth,
            fallback_depth=fallback_depth,
            checks_outputs=output_validation == "strict",
            agent_run_impl=agent_run_impl,
            pattern_search=pattern_search,
            catalog_options=catalog_options or {},
            max_agent_depth=max_agent_depth,
            old_keys=OldKeys(are_present=None if record is store else True),  # a host's store does not say
            transcripts=record.transcripts if transcript_store is None else transcript_store,
        )
        self._worker = Worker(config, engine)
        self._cleaner = MediaCleaner(config)
        _runtimes.add(self)
        for pattern in patterns:
            config.registry.register(pattern)

    @property
    def registry(self) -> PatternRegistry:
        return self._config.registry

    @property
    def router(self) -> CapabilityRouter:
        return self._config.router

    @property
    def store(self) -> RecordStore:
        return self._config.store

    @property
    def media(self) -> MediaStore:
        return self._config.media

    @property
    def assets(self) -> AssetStore:
        """The handles of each session."""
        return self._config.store.assets

    @property
    def transcripts(self) -> TranscriptStore:
        """The messages of each agent's run."""
        return self._config.transcripts

    @property
    def policy(self) -> Policy:
        return self._config.policy

    @property
    def engine(self) -> Engine | None:
        return self._worker.engine

    @property
    def drain_timeout(self) -> float | None:
        return self._drain_timeout

    async def __aenter__(self) -> Self:
        self._worker.is_closed = False
        self._worker.send_webhooks()
        if self.take_over:
            self._worker.keep_taking_over()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop, as leaving `async with` does. Cancelling this cuts off the calls in flight."""
        await self._worker.aclose(self._drain_timeout)
        await self._cleaner.aclose()
        # A store object is one live owner, so closing it would orphan the jobs of another runtime that shares it.
        if not any(other.store is self.store and other._worker.trees for other in _runtimes):
            await self.store.aclose()
        if self.engine is not None:
            await self.engine.aclose()

    def _replace_worker(self) -> object:
        """In a fork, which must not run the parent's jobs. Returns the live state that was inherited."""
        inherited = self._worker, self._cleaner
        self._worker, self._cleaner = Worker(self._config, self.engine), MediaCleaner(self._config)
        return inherited

    @overload
    async def run(
        self, pattern: BasePattern[InputT, OutputT], input: InputT | Mapping[str, Any], **options: Unpack[RunOptions]
    ) -> OutputT: ...
    @overload
    async def run(
        self, pattern: PatternFn[InputT, OutputT], input: InputT | Mapping[str, Any], **options: Unpack[RunOptions]
    ) -> OutputT: ...
    @overload
    async def run(self, pattern: str, input: Any, **options: Unpack[RunOptions]) -> Any: ...
    async def run(self, pattern: Any, input: Any, **options: Unpack[RunOptions]) -> Any:
        """Submit a job and give its output: typed for a pattern or a step function, and JSON for an id.

        A pattern takes the place of an earlier one with its id, as after an edit in a notebook. Raises `JobFailed` or
        `JobPaused`, each with the row as `.job`.
        """
        match pattern:
            case str():
                id, outputs = pattern, None
            case BasePattern():
                id, outputs = pattern.id, pattern.outputs
                self.registry._replace(pattern)
            case PatternFn():
                id, outputs = pattern.pattern_id, pattern.outputs
            case _:
                raise not_a_pattern(pattern)
        job = await self.submit_job({"pattern_id": id, "input": input, **options})
        if job.outcome == "paused":
            raise JobPaused(job)
        if job.outcome != "ok":
            raise JobFailed(job) from (job.error.cause if job.error else None)
        return job.output if outputs is None else validate(outputs, job.output)

    async def submit_job(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """`start_job`, then `wait_job`. A job that fails is returned, not raised."""
        spec = read_job_spec(spec)
        row = await self._start(spec)
        job = await queries.wait(self._worker, row.id)
        if job.error is not None and (fields := _LIMITED_BY.get(job.error.code)):
            joined = read_spec(self._config, row)[0]
            if any(getattr(joined, name) != getattr(spec, name) for name in fields):
                return await self.submit_job(spec)  # it had joined a job with another limit, which is not its own
        return job

    async def start_job(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Check the request and give its row at once. An identical job, in flight or finished, is given instead."""
        return await queries.describe(self._worker, await self._start(spec))

    async def _start(self, spec: JobSpec | Mapping[str, Any]) -> Row:
        self._config.learn_secrets()
        request = validate_request(self._config, read_job_spec(spec))
        row = await self._worker.submit(request)
        await self._cleaner.register()
        return row

    async def submit_agent_async(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """`start_job`, with `job_kind="agent"` on the row."""
        return await self.start_job(read_job_spec(spec).model_copy(update={"job_kind": "agent"}))

    async def get_agent_envelope(self, job_id: str) -> AgentEnvelope | None:
        """How an agent's job went, once it is done or has failed in its loop."""
        return await queries.agent_envelope(self._worker, job_id)

    async def dispose_agent_envelope(self, job_id: str) -> None:
        """Forget a job's envelope, which otherwise stays for as long as the job."""
        if await self.get_agent_envelope(job_id) is not None:
            await self._worker.recorder.note_removed(job_id, AGENT_ENVELOPE)

    async def wait_job(self, job_id: str, *, latest: bool = False) -> Job:
        """The row once the job has ended or is parked. A caller that stops waiting stops nothing.

        With `latest`, it waits for the newest job of the same request: the last resume or resubmit.
        """
        return await (latest_job.wait if latest else queries.wait)(self._worker, job_id)

    async def poll_job(self, job_id: str, *, latest: bool = False) -> Job:
        """The row as it is now; with `latest`, that of the newest job of the same request."""
        row = await (latest_job.find_row if latest else queries.find_row)(self._worker, job_id)
        return await queries.describe(self._worker, row)

    async def cancel_job(self, job_id: str, reason: str | None = None) -> None:
        """End a job and its steps, from any process. It does not wait for the work to stop."""
        await cancel.cancel(self._worker, await queries.find_row(self._worker, job_id), reason)

    async def answer(self, ask_id: str, answer: Any) -> None:
        """Answer a question in `job.waiting`, from any process, and go on with its job.

        An invalid answer raises `ASK_ANSWER_INVALID` and leaves the question open. A second, different one raises
        `ASK_ALREADY_ANSWERED`.
        """
        await answers.answer(self._worker, ask_id, answer)

    async def resume_job(
        self,
        job_id: str,
        *,
        redo: Sequence[str] = (),
        budget: float | None = None,
        metadata_budgets: Mapping[str, float] | None = None,
    ) -> Job:
        """`start_resume`, then `wait_job`. A job that is still at work is waited for before anything is redone."""
        if redo or budget is not None or metadata_budgets is not None:
            await self.wait_job(job_id)
        resumed = await self.start_resume(job_id, redo=redo, budget=budget, metadata_budgets=metadata_budgets)
        return await self.wait_job(resumed.id)

    async def start_resume(
        self,
        job_id: str,
        *,
        redo: Sequence[str] = (),
        budget: float | None = None,
        metadata_budgets: Mapping[str, float] | None = None,
    ) -> Job:
        """Go on with an ended job in a new row, paying only for what is missing.

        `redo` names steps to take again, such as `"outer/inner"`. `budget` is the new total for the job and all its
        resumes, and `metadata_budgets` replaces the spec's. A job that has not ended is simply continued.
        """
        row = await queries.find_row(self._worker, job_id)
        names = [redo] if isinstance(redo, str) else list(redo or ())
        given = {"budget": budget, "metadata_budgets": metadata_budgets}
        limits = {name: value for name, value in given.items() if value is not None}
        return await queries.describe(self._worker, await resume.resume(self._worker, row, names, limits))

    def events(self, job_id: str, after: int = 0, *, latest: bool = False) -> AsyncIterator[JobEvent]:
        """A job's events after that `seq`, from the store and then live, ending with the job.

        With `latest`, they are those of the newest job of the same request. `after` counts only in `job_id` itself.
        """
        return (latest_job.events if latest else queries.events)(self._worker, job_id, after)

    def subscribe(self, job_id: str, callback: Callable[[JobEvent], object]) -> Callable[[], None]:
        """Hear a job's events in this runtime, from now on. Returns a function that unsubscribes."""
        return self._worker.notifier.subscribe(job_id, callback)

    async def recover(self) -> list[Job]:
        """Take over the jobs whose process died, and give them. They go on in the background."""
        return [await self.poll_job(id) for id in await self._worker.recover()]

    async def abandon_orphaned_jobs(self) -> list[Job]:
        """Mark as stale the jobs that are neither owned nor parked, in place of recovering them."""
        return [row_to_job(row) for row in await cancel.abandon_orphans(self._worker)]

    async def drive(self, job_id: str, *, token: int) -> Job:
        """For an `Engine`'s worker: claim a root job with a token above every earlier one, and run it until it ends,
        parks or is lost. Cancelling this lets go of the job as a stopping process does."""
        await self._worker.drive(job_id, token, self._drain_timeout)
        return await self.poll_job(job_id)

    async def quote(self, spec: JobSpec | Mapping[str, Any]) -> Quote:
        """The models and the cost of submitting this now, with no call. Work already paid for counts as free."""
        from ._quote import quote  # like agents, it is imported only by those who use it

        return await quote(self._config, spec)

    async def explain(self, pattern_id: str) -> RoutingExplanation:
        """The router's `explain` for an atomic pattern, with the outages that any process's recent calls show."""
        pattern, explain = find_pattern(self._config, pattern_id), getattr(self.router, "explain", None)
        if not isinstance(pattern, AtomicPattern):
            raise InputError(f"{pattern_id} calls no model itself. Explain one of its steps.")
        if explain is None:
            raise InputError("this runtime's router has no explain method. Try quote.", code="ROUTER_UNEXPLAINED")
        breaker = await breaker_of_ledger(self.store)
        return breaker.explain(partial(explain, pattern.id, pattern.primary.model_tags), ResolveContext())

    async def spend(self, job_id: str) -> Spend:
        """The ledger of a job, with its steps and its resumes."""
        return await ledger.spend(self._worker, job_id)

    async def spend_report(
        self,
        group_by: Sequence[str] = (),
        *,
        since: date | None = None,
        until: date | None = None,
        session_id: str | None = None,
    ) -> list[SpendRow]:
        """The ledger of all jobs, pruned ones included, summed by group and sorted by it.

        `group_by` takes `session`, `model`, `pattern`, `day`, `month` and `metadata.KEY`. A call counts if it started
        at or after `since` and before `until`. Each is a date in UTC, or a datetime with a time zone.
        """
        return await ledger.report(self._worker, group_by, since, until, session_id)

    async def uncertain_calls(self) -> list[LedgerEntry]:
        """The calls that may have been billed and gave no result."""
        return await ledger.uncertain_calls(self._worker)

    async def settle(
        self,
        call_id: str,
        *,
        checkpoint: Mapping[str, Any] | None = None,
        output: Any = None,
        billed: bool | None = None,
        cost: float | None = None,
    ) -> None:
        """Say what became of an uncertain call: its remote job, its output, or only whether it was billed.

        Then resume its job, which attaches to the checkpoint or takes the output in place of paying again.
        """
        await ledger.settle(self._worker, call_id, checkpoint, output, billed, cost)

    async def list_jobs(
        self,
        *,
        session_id: str | None = None,
        status: Collection[JobStatus] = (),
        pattern_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        latest: bool = False,
        limit: int = 50,
        cursor: str | None = None,
    ) -> JobPage:
        """A page of root jobs, newest first, that match every filter. `latest` keeps one job of each request."""
        statuses: Any = [status] if isinstance(status, str) else status
        return await retention.list_jobs(
            self._worker, session_id, statuses, pattern_id, limit, cursor, metadata, latest=latest
        )

    async def delete_session(self, session_id: str) -> Removed:
        """Cancel and delete a session's jobs and handles, with the media that nothing else names."""
        return await retention.delete_session(self._worker, self._cleaner, session_id)

    async def prune(self, older_than: float | timedelta, *, unnamed_media: bool = False) -> Removed:
        """Delete the jobs that ended more than `older_than` seconds ago, with the media that nothing else names.

        Their ledger stays. `unnamed_media` also deletes old media that no job ever named.
        """
        seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        return await retention.prune(self._worker, self._cleaner, seconds, unnamed_media=unnamed_media)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"InlineRuntime: {rule}.", code="RUNTIME_OPTIONS_INVALID")
