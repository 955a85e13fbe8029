"""Internals shared with the other packages of this distribution, which import no other private module of core."""

from typing import TYPE_CHECKING

from ._agents.transcripts import parse_transcript_message
from ._assets.integrity import check_digest, verify_media
from ._assets.search import assets_within, json_objects, listed_assets
from ._assets.truncation import is_truncated
from ._base.callbacks import MaybeAwaitable, Ready, call_off_loop, off_loop_if_large, resolved, uninterrupted
from ._base.json import dump_json, json_encoder, load_json, model_as_json, repaired
from ._base.lazy import lazy_getattr
from ._base.retry import MAX_RETRY_AFTER, RetryLike, backoff
from ._base.schema import Issue, Maybe, adapter_for, describe_issues, issues_of, validate_text
from ._jobs.failure import RECORDED_ERROR, describe_error, first_error, storable, to_job_error
from ._jobs.job import check_status, metadata_key, now_ms
from ._jobs.policy import is_amount
from ._models.capability import MODALITIES
from ._models.circuit_breaker import CircuitBreaker
from ._models.context import CallListener
from ._models.decorator import keep_paid
from ._models.http_status import REASONS, Reason, classify_post_status
from ._models.recovery import first_job_of_call, request_id_in, token_of_call
from ._patterns.execution import merged_options
from ._patterns.fingerprint import code_differs, describe_bytecode
from ._patterns.listing import FIRST_PARTY_NAMESPACES
from ._patterns.registration import kind_of_id, not_a_pattern, short_name

if TYPE_CHECKING:
    from ._agents.chat_pattern import CHAT_PATTERN, CHAT_PATTERN_ID
    from ._agents.definition import DEFAULT_AGENT_FINISH_SPEC
    from ._agents.dispatch_target import is_exposed, look_up_pattern
    from ._agents.host_tools import PORTABLE_TOOL_NAME
    from ._agents.tool_catalog import (
        DISPATCH_PATTERN_TOOL_NAME,
        FIND_PATTERN_TOOL_NAME,
        DeriveSchema,
        describe_tool,
        shown_schema,
    )
    from ._assets.index import index_from_records
    from ._assets.resolution import resolution_failure
    from ._assets.transcript import TranscriptSegment, TranscriptWord
    from ._base.reply_text import json_values, without_reasoning
    from ._base.text import WORD_JOINER, clusters, escape_subrip
    from ._patterns.manifest import host_operation
    from .record._rows import REDACTED, SEAL, job_to_row, row_before_its_end, row_to_job, session_key, without_seals
    from .record._store import job_not_found
else:
    __getattr__ = lazy_getattr(globals())
