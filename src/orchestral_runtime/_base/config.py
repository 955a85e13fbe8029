"""A runtime's configuration, and the types of its options."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from orchestral_core import (
    AskUserHandler,
    CapabilityRouter,
    DispatchContext,
    JobSpec,
    MediaStore,
    ModelCapability,
    Pattern,
    PatternRegistry,
    Policy,
    ResolveContext,
    RetryPolicy,
    Signal,
    TranscriptStore,
)
from orchestral_core._internal import CallListener, MaybeAwaitable
from orchestral_core.record import RecordStore, RowFilter

from .asset_bridge import AssetBridge
from .redaction import Log, Redactor
from .webhooks import Webhook

if TYPE_CHECKING:
    from orchestral_core.tracing import Tracer

    from .agent_protocols import AgentRunImpl, PatternSearch


@dataclass(frozen=True)
class Attempt:
    """Describes the call that just failed, for `TransientRetry.is_transient`.

    `attempt` counts the calls to this model, starting from 1.
    """

    capability: str
    model: str
    attempt: int


@dataclass(frozen=True, kw_only=True)
class TransientRetry:
    """Retries for exceptions that are not a `ProviderError`. Pass it to the runtime as `transient_retry`.

    `is_transient` receives the exception and the `Attempt`. Return `True` only if the request was certainly not billed,
    because a retry sends it again. `policy` sets the number of attempts and the delays.
    """

    is_transient: Callable[[Exception, Attempt], MaybeAwaitable[bool]]
    policy: RetryPolicy

    @staticmethod
    def of(given: TransientRetry | Mapping[str, Any]) -> TransientRetry:
        """Return a `TransientRetry` with a validated policy, from an instance or a dict of the two fields."""
        fields = given if isinstance(given, Mapping) else vars(given)
        return TransientRetry(is_transient=fields["is_transient"], policy=RetryPolicy.model_validate(fields["policy"]))


class CatalogOptions(TypedDict, total=False):
    """Your own wording for parts of an agent's `find_pattern` and `dispatch_pattern` tools."""

    query_syntax_hint: str
    """Replaces `QUERY_SYNTAX_HINT`, for a search with a different query syntax."""
    slot_default_note: str
    """Replaces the sentence about omitted slots, for an asset bridge that fills them differently."""


class Engine(Protocol):
    """Decides where and when jobs run, in place of the runtime that submitted them. Its workers call `drive`."""

    async def wake(self, job_id: str) -> None:
        """Arrange for a worker to drive this root job soon. Calling it repeatedly must be harmless."""

    async def aclose(self) -> None:
        """Release connections. The engine reopens them when it is next used."""


ResolveCtxProvider = Callable[[JobSpec], MaybeAwaitable[ResolveContext | Mapping[str, Any] | None]]


@dataclass(eq=False, repr=False)
class OldKeys:
    """Remembers whether a store has jobs from release 0.1.0, whose keys were derived differently."""

    are_present: bool | None = None

    async def check(self, store: RecordStore) -> bool:
        if self.are_present is None:
            oldest = await store.rows(RowFilter(roots_only=True, oldest_first=True, limit=1))
            self.are_present = any(not (row.spec_json or "").startswith("{") for row in oldest)
        return self.are_present


@dataclass(frozen=True, kw_only=True, slots=True, eq=False, repr=False)
class Config:
    """The options and stores of a runtime. It holds no job state, so every layer may read it."""

    store: RecordStore
    media: MediaStore
    registry: PatternRegistry
    router: CapabilityRouter
    policy: Policy
    redactor: Redactor
    log: Log
    ask_user: AskUserHandler | Literal["park"] | None
    asset_bridge: AssetBridge | None
    tracer: Tracer | None
    webhook: Webhook | None
    middleware: Sequence[object]
    on_job_created: Callable[[str, JobSpec], object] | None
    resolve_ctx_provider: ResolveCtxProvider | None
    transient_retry: TransientRetry | None
    takes_alternatives: bool
    max_alternative_depth: int
    fallback_depth: int
    checks_outputs: bool
    agent_run_impl: AgentRunImpl | None
    pattern_search: PatternSearch | bool
    catalog_options: CatalogOptions
    max_agent_depth: int
    transcripts: TranscriptStore
    old_keys: OldKeys
    default_choices: dict[Pattern, tuple[ModelCapability, str]] | None
    """Caches each pattern's model for a request without routing options. It is `None` if the models can change."""

    def dispatch_context(
        self, spec: JobSpec, root_job_id: str, signal: Signal, listener: CallListener | None = None
    ) -> DispatchContext:
        return DispatchContext(
            media=self.media,
            pattern_id=spec.pattern_id,
            assets=list(spec.assets or ()),
            provider_options=spec.provider_options,
            session_id=spec.session_id,
            root_job_id=root_job_id,
            policy=self.policy,
            signal=signal,
            listener=listener,
        )

    def learn_secrets(self) -> None:
        """Collect the API keys of the router's models, so they are known before anything is stored or read."""
        self.redactor.survey(self.registry, self.router)
