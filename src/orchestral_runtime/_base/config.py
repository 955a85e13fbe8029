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
    PatternRegistry,
    Policy,
    ResolveContext,
    RetryPolicy,
    Signal,
    TranscriptStore,
)
from orchestral_core._internal import CallListener, MaybeAwaitable
from orchestral_core.record import RecordStore, RowFilter
from orchestral_core.tracing import Tracer

from .asset_bridge import AssetBridge
from .redaction import Log, Redactor
from .webhooks import Webhook

if TYPE_CHECKING:
    from .agent_protocols import AgentRunImpl, PatternSearch


@dataclass(frozen=True)
class Attempt:
    """The call that just failed. `attempt` counts this model's calls from 1."""

    capability: str
    model: str
    attempt: int


@dataclass(frozen=True, kw_only=True)
class TransientRetry:
    """Retries for errors that are no `ProviderError`. Say true only of a request that was surely not billed."""

    is_transient: Callable[[Exception, Attempt], MaybeAwaitable[bool]]
    policy: RetryPolicy

    @staticmethod
    def of(given: TransientRetry | Mapping[str, Any]) -> TransientRetry:
        """The same with its policy checked, from an instance or from a dict of the two fields."""
        fields = given if isinstance(given, Mapping) else vars(given)
        return TransientRetry(is_transient=fields["is_transient"], policy=RetryPolicy.model_validate(fields["policy"]))


class CatalogOptions(TypedDict, total=False):
    """A host's own wording for the tools `find_pattern` and `dispatch_pattern`."""

    query_syntax_hint: str
    """Replaces `QUERY_SYNTAX_HINT`, for a search with other forms of query."""
    slot_default_note: str
    """Replaces the sentence on slots that are left out, for a bridge that fills them in another way."""


class Engine(Protocol):
    """Decides where and when jobs tree, in place of the runtime that was asked. Its workers call `drive`."""

    async def wake(self, job_id: str) -> None:
        """Have some worker drive this root job soon. Repeats must be harmless."""

    async def aclose(self) -> None:
        """Free connections. The engine opens again on its next use."""


ResolveCtxProvider = Callable[[JobSpec], MaybeAwaitable[ResolveContext | Mapping[str, Any] | None]]


@dataclass(eq=False, repr=False)
class OldKeys:
    """Remembers whether a store has jobs of release 0.1.0, whose keys were made in another way."""

    are_present: bool | None = None

    async def check(self, store: RecordStore) -> bool:
        if self.are_present is None:
            oldest = await store.rows(RowFilter(roots_only=True, oldest_first=True, limit=1))
            self.are_present = any(not (row.spec_json or "").startswith("{") for row in oldest)
        return self.are_present


@dataclass(frozen=True, kw_only=True, slots=True, eq=False, repr=False)
class Config:
    """The options and stores of a runtime. It holds no state of any job, so every layer may read it."""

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
        """Ask the router for its models' keys before anything is stored or read back."""
        self.redactor.survey(self.registry, self.router)
