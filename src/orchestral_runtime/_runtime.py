"""`InlineRuntime`, the public interface. `docs/architecture.md` follows a job from here to a paid call."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload
from weakref import WeakSet

from typing_extensions import TypedDict

import orchestral_core as core
from orchestral_core import (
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
    MediaStore,
    ModelCapability,
    PatternFn,
    PatternRegistry,
    Policy,
    ResolveContext,
    SlotAssets,
    TranscriptStore,
    console_diagnostics_logger,
    validate,
)
from orchestral_core._internal import not_a_pattern, row_to_job
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import RecordStore, Row
from orchestral_core.routing import create_default_capability_router

from ._base.asset_bridge import AgentAssetBridge, AssetBridge
from ._base.config import CatalogOptions, Config, Engine, OldKeys, ResolveCtxProvider, TransientRetry
from ._base.outages import breaker_of_ledger
from ._base.records import AGENT_ENVELOPE
from ._base.redaction import Log, Redactor
from ._base.requests import find_pattern, read_job_spec, read_spec, validate_request
from ._base.rows_only import as_record_store
from ._base.webhooks import Webhook
from ._client import cancel, ledger, queries, resume, retention
from ._client import latest as latest_job
from ._client.media_cleanup import MediaCleaner
from ._client.retention import JobPage, Removed
from ._default_media import default_media
from ._worker.worker import Worker

if TYPE_CHECKING:
    from orchestral_core.quote import Quote
    from orchestral_core.tracing import Tracer

    from ._base.agent_protocols import AgentRunImpl, PatternSearch

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")


_LIMITED_BY = {"BUDGET_EXCEEDED": ("budget",), "SPEND_LIMIT_EXCEEDED": ("metadata", "daily_budget", "metadata_budgets")}
_runtimes: WeakSet[InlineRuntime] = WeakSet()


class RunOptions(TypedDict, total=False):
    """The fields of `JobSpec` that `run` accepts as keyword arguments."""

    assets: SlotAssets | None
    session_id: str | None
    provider_options: Mapping[str, Any] | None
    model: str | None
    idempotency_key: str | None
    budget: float | None
    metadata: Mapping[str, str] | None
    fresh: bool | None


class InlineRuntime:
    """Runs jobs on the current event loop, and records their progress so that paid work is not repeated.

    ```python
    from orchestral_adapters.fake import fake_models
    from orchestral_patterns import atomic_patterns
    from orchestral_runtime import InlineRuntime

    async with InlineRuntime(models=fake_models(), patterns=atomic_patterns()) as runtime:
        output = await runtime.run("text-to-image", {"prompt": "a fox"})
    ```

    Leaving the `async with` block waits for billed calls that have no checkpoint, then closes the store and the models'
    clients. Unfinished jobs stay in the store, where another runtime can continue them.

    Args:
        models: The models that the default router chooses from. Pass either this or `router`.
        patterns: Patterns to add to the registry.
        store: Where jobs are recorded. The default is in memory. Use `SqliteJobStore` to survive a restart.
        media: Where media bytes are kept. By default the job store chooses.
        policy: Budgets, prices, retries and limits.
        ask_user: A function that answers a job's questions, or `"park"` to unload the job until `answer` is called.
        registry: An existing registry to use instead of a new one.
        router: Your own router, instead of `models`.
        alternatives: With `"auto"`, a pattern's alternative runs when no model can serve the pattern.
        max_alternative_depth: The longest chain of alternatives that a job may follow.
        fallback_depth: How many further models are tried after the first one fails.
        transient_retry: Retries for exceptions that are not a `ProviderError`.
        output_validation: With `"off"`, outputs are not checked against their pattern's schema.
        middleware: Objects with hooks that run around each job.
        resolve_ctx_provider: A function that returns the routing options, such as a pinned model, for a `JobSpec`.
        on_job_created: A function that is called with the id and the spec of each new job.
        asset_bridge: Resolves asset handles, if your application keeps them itself.
        agent_run_impl: Your own agent loop, instead of the built-in one.
        pattern_search: Your own search for an agent's `find_pattern` tool, or `False` for none.
        catalog_options: Your own wording for parts of an agent's tool descriptions.
        max_agent_depth: How deeply agents may be nested.
        transcript_store: Where agents' messages are kept. The default is the job store.
        engine: Runs the jobs on its own workers, such as Temporal's, instead of in this runtime.
        tracer: Traces jobs and model calls.
        webhook: A receiver to notify when a job ends or asks a question.
        drain_timeout: The longest time, in seconds, that closing waits for billed calls.
        take_over: Whether to continue, while inside `async with`, the jobs of processes that stopped or died.
        logger: Receives the runtime's warnings and errors.

    Raises:
        InputError: If an option is invalid.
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
        _require(alternatives in ("off", "auto"), 'alternatives must be "off" or "auto"')
        _require(output_validation in ("strict", "off"), 'output_validation must be "strict" or "off"')
        _require(ask_user in (None, "park") or callable(ask_user), 'ask_user must be a function or "park"')
        _require(fallback_depth >= 0 and max_alternative_depth >= 0, "a depth must be at least 0")
        _require(isinstance(patterns, Iterable), "patterns must be a list, such as [*atomic_patterns(), mine]")
        _require(models is None or isinstance(models, Iterable), "models must be a list, even for one model")
        _require(store is None or hasattr(store, "insert_if_absent"), "store must be a store, like SqliteJobStore")
        _require(media is None or hasattr(media, "put"), "media must be a media store, like DirectoryMediaStore")
        _require(policy is None or isinstance(policy, Policy), "policy must be a Policy, such as Policy(budget=5.00)")
        _require(webhook is None or isinstance(webhook, Webhook), "webhook must be a Webhook(url, secret)")
        keys = CatalogOptions.__annotations__
        _require(set(catalog_options or ()) <= set(keys), f"catalog_options takes only {' and '.join(keys)}")
        if hasattr(asset_bridge, "record_output"):
            absent = [name for name in dir(AgentAssetBridge) if name[0] != "_" and not hasattr(asset_bridge, name)]
            _require(not absent, f"an asset_bridge with record_output also needs {', '.join(absent)}")
        store = InMemoryJobStore() if store is None else store
        if ask_user == "park" and not isinstance(store, RecordStore):
            message = "a plain JobStore cannot hold a parked job. Use SqliteJobStore, or pass a handler."
            raise InputError(message, code="STORE_KEEPS_ROWS_ONLY")
        catalog, record, policy = list(models or ()), as_record_store(store), policy or Policy()
        is_model = all(isinstance(model, ModelCapability) for model in catalog)
        _require(is_model, 'each model must be a ModelCapability. Make one with @model("acme:draw-1", "text-to-image")')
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
            old_keys=OldKeys(are_present=None if record is store else True),  # unknown for a plain JobStore
            default_choices={} if router is None else None,
            transcripts=record.transcripts if transcript_store is None else transcript_store,
        )
        self._worker = Worker(config, engine)
        self._cleaner = MediaCleaner(config)
        _runtimes.add(self)
        for pattern in patterns:
            config.registry.register(pattern)

    @property
    def registry(self) -> PatternRegistry:
        """The registry of the patterns that this runtime can run."""
        return self._config.registry

    @property
    def router(self) -> CapabilityRouter:
        """The router that chooses a model for each call."""
        return self._config.router

    @property
    def store(self) -> RecordStore:
        """The store in which jobs are recorded."""
        return self._config.store

    @property
    def media(self) -> MediaStore:
        """The store that holds media bytes. Use it to add inputs and to read outputs."""
        return self._config.media

    @property
    def assets(self) -> AssetStore:
        """The store of each session's asset handles."""
        return self._config.store.assets

    @property
    def transcripts(self) -> TranscriptStore:
        """The store of each agent run's messages."""
        return self._config.transcripts

    @property
    def policy(self) -> Policy:
        """The budgets, prices, retries and limits that apply to every job."""
        return self._config.policy

    @property
    def engine(self) -> Engine | None:
        """The engine that runs the jobs, or `None` if this runtime runs them itself."""
        return self._worker.engine

    @property
    def drain_timeout(self) -> float | None:
        """The longest time, in seconds, that closing waits for billed calls, or `None` for no extra limit."""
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
        """Shut the runtime down, as leaving `async with` does. Cancelling this abandons the calls in flight."""
        await self._worker.aclose(self._drain_timeout)
        await self._cleaner.aclose()
        # A store object is a single lease owner, so closing it would orphan the jobs of a runtime that shares it.
        if not any(other.store is self.store and other._worker.trees for other in _runtimes):
            await self.store.aclose()
        if self.engine is not None:
            await self.engine.aclose()

    def _replace_worker(self) -> object:
        """Reset after a fork, so the child does not run the parent's jobs. Return the inherited state."""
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
        """Run a pattern, wait for it, and return its output.

        ```python
        from orchestral_adapters.fake import fake_models
        from orchestral_patterns import atomic_patterns, text_to_image
        from orchestral_runtime import InlineRuntime

        async with InlineRuntime(models=fake_models(), patterns=atomic_patterns()) as runtime:
            output = await runtime.run(text_to_image, {"prompt": "a fox"})
            image = await runtime.media.read(output.assets[0].asset_id)
        ```

        An identical request reuses the earlier result instead of paying again. Pass `fresh=True` for a new one.

        Args:
            pattern: A pattern, a step function such as `text_to_image`, or the id of a registered pattern. A pattern
                is registered first, and replaces any earlier one with its id, for example after an edit in a notebook.
            input: The pattern's input, as a model or a dict.
            **options: Fields of `JobSpec`, such as `assets`, `model`, `budget` and `session_id`.

        Returns:
            The output, parsed by the pattern's output schema. If `pattern` is an id, the output is plain JSON.

        Raises:
            InputError: If the request is invalid.
            JobFailed: If the job failed or was cancelled. The job is in the exception's `job`.
            JobPaused: If the job is parked until a question is answered.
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
        """Start a job, wait until it ends or is parked, and return it.

        Unlike `run`, this returns a failed job instead of raising, so check `job.outcome`. An invalid request still
        raises `InputError`.
        """
        spec = read_job_spec(spec)
        row = await self._start(spec)
        job = await queries.wait(self._worker, row.id)
        if job.error is not None and (fields := _LIMITED_BY.get(job.error.code)):
            joined = read_spec(self._config, row)[0]
            if any(getattr(joined, name) != getattr(spec, name) for name in fields):
                return await self.submit_job(spec)  # it had joined a job with a different limit
        return job

    async def start_job(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Validate a request, start it in the background, and return the job without waiting for it.

        ```python
        from orchestral_adapters.fake import fake_models
        from orchestral_patterns import atomic_patterns
        from orchestral_runtime import InlineRuntime

        async with InlineRuntime(models=fake_models(), patterns=atomic_patterns()) as runtime:
            job = await runtime.start_job({"pattern_id": "text-to-image", "input": {"prompt": "a fox"}})
            job = await runtime.wait_job(job.id)
        ```

        If an identical job is running or has succeeded, that job is returned instead.

        Raises:
            InputError: If the request is invalid.
            RegistryError: If the pattern is not registered.
        """
        return await queries.describe(self._worker, await self._start(spec))

    async def _start(self, spec: JobSpec | Mapping[str, Any]) -> Row:
        self._config.learn_secrets()
        request = validate_request(self._config, read_job_spec(spec))
        row = await self._worker.submit(request)
        await self._cleaner.register()
        return row

    async def submit_agent_async(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Like `start_job`, but set the job's `job_kind` to `"agent"`."""
        return await self.start_job(read_job_spec(spec).model_copy(update={"job_kind": "agent"}))

    async def get_agent_envelope(self, job_id: str) -> core.AgentEnvelope | None:
        """Return the summary of an agent's run, or `None` unless the agent has finished or failed in its loop."""
        return await queries.agent_envelope(self._worker, job_id)

    async def dispose_agent_envelope(self, job_id: str) -> None:
        """Delete an agent's envelope, which is otherwise kept for as long as the job."""
        if await self.get_agent_envelope(job_id) is not None:
            await self._worker.recorder.note_removed(job_id, AGENT_ENVELOPE)

    async def wait_job(self, job_id: str, *, latest: bool = False) -> Job:
        """Wait until a job ends or is parked, and return it. Cancelling the wait does not cancel the job.

        With `latest=True`, wait for the newest job of the same request, which is its last resume or resubmit.
        """
        return await (latest_job.wait if latest else queries.wait)(self._worker, job_id)

    async def poll_job(self, job_id: str, *, latest: bool = False) -> Job:
        """Return the current state of a job. With `latest=True`, return the newest job of the same request."""
        row = await (latest_job.find_row if latest else queries.find_row)(self._worker, job_id)
        return await queries.describe(self._worker, row)

    async def cancel_job(self, job_id: str, reason: str | None = None) -> None:
        """Cancel a job and its steps. This works from any process, and does not wait for the work to stop.

        Raises:
            OrchestralError: With the code `JOB_ALREADY_TERMINAL`, if the job has already ended.
        """
        await cancel.cancel(self._worker, await queries.find_row(self._worker, job_id), reason)

    async def answer(self, ask_id: str, answer: Any) -> None:
        """Answer one of the questions in `job.waiting`, and let its job continue. This works from any process.

        Repeating the same answer is harmless.

        Raises:
            OrchestralError: With the code `ASK_ANSWER_INVALID` if the answer is invalid, in which case the question
                stays open; `ASK_ALREADY_ANSWERED` if it already has a different answer; `ASK_CLOSED` if it can no
                longer be answered; or `ASK_NOT_FOUND`.
        """
        from ._client import answers  # most programs ask no questions

        await answers.answer(self._worker, ask_id, answer)

    async def resume_job(
        self,
        job_id: str,
        *,
        redo: Sequence[str] = (),
        budget: float | None = None,
        metadata_budgets: Mapping[str, float] | None = None,
    ) -> Job:
        """Resume a job as `start_resume` does, wait until it ends or is parked, and return it.

        If the job is still running and you pass `redo` or a budget, this waits for the job before resuming it.
        """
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
        """Continue a job that has ended, paying only for what is missing. Return without waiting for it.

        The work continues in a new job, with a new id. Without `redo` or a new budget, a job that has not ended is
        continued under its own id. Without `redo`, a job that succeeded is returned as it is.

        Args:
            job_id: The id of a root job.
            redo: Steps to run and pay for again. Name a step of a nested meta as `"outer/inner"`.
            budget: The new limit in USD, which covers the job and all its resumes together.
            metadata_budgets: Replaces the `metadata_budgets` of the job's spec.

        Raises:
            InputError: If the job is a step of another, if `redo` names an unknown step, or if the job is still
                running and you pass `redo` or a new budget.
        """
        row = await queries.find_row(self._worker, job_id)
        names = [redo] if isinstance(redo, str) else list(redo or ())
        given = {"budget": budget, "metadata_budgets": metadata_budgets}
        limits = {name: value for name, value in given.items() if value is not None}
        return await queries.describe(self._worker, await resume.resume(self._worker, row, names, limits))

    def events(self, job_id: str, after: int = 0, *, latest: bool = False) -> AsyncIterator[JobEvent]:
        """Iterate over a job's events, first the stored ones and then new ones, until the job ends.

        Args:
            job_id: The id of the job.
            after: Skip the events up to and including this `seq`. It applies only to the events of `job_id` itself.
            latest: Follow the newest job of the same request, which is its last resume or resubmit.
        """
        return (latest_job.events if latest else queries.events)(self._worker, job_id, after)

    def subscribe(self, job_id: str, callback: Callable[[JobEvent], object]) -> Callable[[], None]:
        """Call `callback` with each new event of a job, and return a function that unsubscribes.

        It receives only events that occur in this runtime. To follow a job in any process, use `events`.
        """
        return self._worker.notifier.subscribe(job_id, callback)

    async def recover(self) -> list[Job]:
        """Take over the jobs whose process died, and return them. They continue in the background."""
        return [await self.poll_job(id) for id in await self._worker.recover()]

    async def abandon_orphaned_jobs(self) -> list[Job]:
        """Mark every job that is neither running nor parked as stale instead of recovering it, and return those."""
        return [row_to_job(row) for row in await cancel.abandon_orphans(self._worker)]

    async def drive(self, job_id: str, *, token: int) -> Job:
        """Claim a root job and run it until it ends, is parked or is taken over. An `Engine`'s worker calls this.

        `token` must be higher than every earlier token for the job. Cancelling this call releases the job in the same
        way as shutting down.
        """
        await self._worker.drive(job_id, token, self._drain_timeout)
        return await self.poll_job(job_id)

    async def quote(self, spec: JobSpec | Mapping[str, Any]) -> Quote:
        """Return the models and the cost that submitting this request now would involve, without calling a model.

        ```python
        from orchestral_adapters.fake import fake_models
        from orchestral_patterns import atomic_patterns
        from orchestral_runtime import InlineRuntime

        async with InlineRuntime(models=fake_models(), patterns=atomic_patterns()) as runtime:
            quote = await runtime.quote({"pattern_id": "text-to-image", "input": {"prompt": "a fox"}})
            print(quote.total)  # in USD, or None if a price is unknown
        ```

        Work that is already paid for counts as free. An invalid request raises `InputError`, but a step that would fail
        is reported as a line of the quote.
        """
        from ._quote import quote  # imported lazily, to keep startup fast

        return await quote(self._config, spec)

    async def explain(self, pattern_id: str) -> core.RoutingExplanation:
        """Explain which model the router would choose for an atomic pattern, and why.

        The result includes the outages that recent calls show, whichever process made them.

        Raises:
            InputError: If the pattern is not atomic, or the router has no `explain` method.
        """
        pattern, explain = find_pattern(self._config, pattern_id), getattr(self.router, "explain", None)
        if not isinstance(pattern, AtomicPattern):
            raise InputError(f"{pattern_id} calls no model itself. Explain one of its steps.")
        if explain is None:
            raise InputError("this runtime's router has no explain method. Try quote.", code="ROUTER_UNEXPLAINED")
        breaker = await breaker_of_ledger(self.store)
        return breaker.explain(partial(explain, pattern.id, pattern.primary.model_tags), ResolveContext())

    async def spend(self, job_id: str) -> core.Spend:
        """Return what a job has spent, including its steps and its resumes, with one entry for each call."""
        return await ledger.spend(self._worker, job_id)

    async def spend_report(
        self,
        group_by: Sequence[str] = (),
        *,
        since: date | None = None,
        until: date | None = None,
        session_id: str | None = None,
    ) -> list[core.SpendRow]:
        """Return the spending of all jobs, including pruned ones, with one row for each group, sorted by group.

        Args:
            group_by: Any of `"session"`, `"model"`, `"pattern"`, `"day"`, `"month"` and `"metadata.KEY"`.
            since: Count only calls that started at or after this time: a date in UTC, or a datetime with a time zone.
            until: Count only calls that started before this time.
            session_id: Count only the calls of this session.
        """
        return await ledger.report(self._worker, group_by, since, until, session_id)

    async def uncertain_calls(self) -> list[core.LedgerEntry]:
        """Return the calls that may have been billed but returned no result. Resolve each with `settle`."""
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
        """Record what happened to an uncertain call, once you have checked with the provider.

        Pass exactly one of `checkpoint`, `output` and `billed`, and then resume the job. With a checkpoint or an
        output, the job does not pay for the call again.

        Args:
            call_id: The id of an entry from `uncertain_calls`.
            checkpoint: The provider's job, in the form that the adapter saves. The resumed job attaches to it.
            output: The call's output, if you have it.
            billed: Whether the provider charged for the call, if that is all you know.
            cost: The charge in USD, with `output` or `billed=True`. The default is the output's cost, or the price.

        Raises:
            OrchestralError: With the code `CALL_NOT_UNCERTAIN`, if the call is unknown, settled or still in flight.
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
        """Return a page of the root jobs that match every filter, newest first.

        Args:
            session_id: List only the jobs of this session.
            status: List only jobs with one of these statuses.
            pattern_id: List only the jobs of this pattern.
            metadata: List only jobs whose metadata has all of these values.
            latest: Leave out jobs that a later resume or resubmit continues.
            limit: The page size, from 1 to 1,000.
            cursor: The `next_cursor` of the previous page.
        """
        statuses: Any = [status] if isinstance(status, str) else status
        return await retention.list_jobs(
            self._worker, session_id, statuses, pattern_id, limit, cursor, metadata, latest=latest
        )

    async def delete_session(self, session_id: str) -> Removed:
        """Cancel and delete a session's jobs, with its handles, its agents' memory and media that nothing else uses."""
        return await retention.delete_session(self._worker, self._cleaner, session_id)

    async def prune(self, older_than: float | timedelta, *, unnamed_media: bool = False) -> Removed:
        """Delete old jobs, together with the media that nothing else uses. Their ledger entries are kept.

        Args:
            older_than: Delete jobs that ended more than this long ago, in seconds or as a `timedelta`.
            unnamed_media: Also delete media of that age that no job ever referred to, such as unused uploads.
        """
        seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        return await retention.prune(self._worker, self._cleaner, seconds, unnamed_media=unnamed_media)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"InlineRuntime: {rule}.", code="RUNTIME_OPTIONS_INVALID")
