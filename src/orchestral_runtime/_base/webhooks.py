"""The receiver, payloads and signature of webhooks, following the Standard Webhooks specification."""

import base64
import hashlib
import hmac
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from orchestral_core import AskRequest, InputError, to_json
from orchestral_core._internal import dump_json, load_json, now_ms
from orchestral_core.record import ENTRY_EVENTS, Delivery, Enqueue, Row

_MIN_KEY_BYTES = 24


@dataclass(frozen=True)
class Webhook:
    """A receiver to notify when a job ends or asks a question. Pass it to the runtime as `webhook`.

    Deliveries are signed according to the Standard Webhooks specification.
    """

    url: str = field(repr=False)
    secret: str = field(repr=False)
    """The signing secret: `whsec_` followed by at least 24 random bytes in base64. The receiver needs it too."""
    timeout: float = 15.0
    """How long to wait for the receiver's reply, in seconds."""

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_url = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except (ValueError, AttributeError):
            is_url = False
        _require(is_url and self.url.isprintable(), "url must be an http or https address")
        try:
            is_key = len(self._key()) >= _MIN_KEY_BYTES
        except (ValueError, AttributeError, TypeError):
            is_key = False
        _require(is_key, 'secret must be "whsec_" and 24 or more bytes in base64, as from `openssl rand -base64 32`')
        _require(0 < self.timeout <= 3600, "timeout must be above 0 and at most 3600 seconds")

    def _key(self) -> bytes:
        return base64.b64decode(self.secret.strip().removeprefix("whsec_"), validate=True)

    def headers(self, id: str, body: bytes) -> dict[str, str]:
        """Return the headers for one delivery attempt, signed with the current time."""
        timestamp = str(now_ms() // 1000)
        signature = hmac.digest(self._key(), f"{id}.{timestamp}.".encode() + body, "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }


def end_notice(row: Row) -> Enqueue:
    """Return the write that queues the notification that a root job has ended."""
    error = load_json(row.error_json) if row.error_json else None
    shown = error and {name: error[name] for name in ("code", "message", "details") if name in error}
    return _notice(row, ENTRY_EVENTS[row.status].replace(":", "."), row.status, {"error": shown})


def question_notice(root: Row, question: AskRequest) -> Enqueue:
    shown = to_json(question)
    return _notice(root._replace(status="running"), "job.waiting", dump_json(shown), {"question": shown})


def _notice(row: Row, type: str, occasion: str, more: dict[str, Any]) -> Enqueue:
    """Build a delivery. Its id depends only on the event, so a receiver can detect a repeat from any process."""
    id, now = f"msg_{hashlib.sha256(f'{row.id} {occasion}'.encode()).hexdigest()[:32]}", now_ms()
    notes = load_json(row.notes_json or "{}")
    data = {
        "id": row.id,
        "patternId": row.pattern_id,
        "status": row.status,
        "sessionId": row.session_id,
        "metadata": notes.get("metadata") or {},
        "resumedFrom": notes.get("resumedFrom"),
    }
    timestamp = datetime.fromtimestamp(now / 1000, UTC).isoformat(timespec="milliseconds")
    body = dump_json({"type": type, "timestamp": timestamp, "data": data | more})
    return Enqueue(Delivery(id, body, now, now), row.id, row.status)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"Webhook: {rule}.", code="RUNTIME_OPTIONS_INVALID")
