"""Searching a provider's list of past requests for an order whose reply was lost."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ..http import Call

_CLOCK_SKEW_SECONDS = 60.0
_ARRIVAL_SECONDS = 300.0
_MAX_PAGES = 100


class Window(NamedTuple):
    """The Unix times, by the provider's clock, between which a lost order can have arrived."""

    start: float
    end: float

    @staticmethod
    def of(call: Call) -> "Window":
        sent_at = call.ctx.sent_at or 0.0
        return Window(sent_at - _CLOCK_SKEW_SECONDS, sent_at + _ARRIVAL_SECONDS)

    def holds(self, iso_time: str) -> bool:
        moment = datetime.fromisoformat(iso_time)
        return self.start <= moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() <= self.end


def iso_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def fingerprint(order: Any) -> dict[str, str]:
    """Hash an order for `ctx.save_order`. The order of keys is ignored, and `1.0` equals `1`."""
    whole = json.loads(json.dumps(order), parse_float=lambda text: int(it) if (it := float(text)).is_integer() else it)
    return {"sha256": hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()}


async def matches_on_all_pages(
    call: Call, read_page: Callable[[str | None], Awaitable[tuple[list[Mapping[str, Any]], str | None]]]
) -> list[Mapping[str, Any]]:
    """Collect the matches from every page. `read_page(cursor)` returns a page's matches and the next cursor."""
    matches: list[Mapping[str, Any]] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        found, cursor = await read_page(cursor)
        matches += found
        if not cursor:
            return matches
    raise call.error("blocked", f"its list of requests for that time has over {_MAX_PAGES} pages")
