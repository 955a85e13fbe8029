"""Searching the account's history for speech whose reply was lost, and fetching it again."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .._providers.history import Window, fingerprint, matches_on_all_pages
from ..http import Call
from ._formats import playable


def identity_of(speech: Mapping[str, Any]) -> dict[str, str]:
    """Return the parts of a request that the history always shows."""
    return fingerprint([speech.get(name) for name in ("voice_id", "model_id", "text")])


async def search(call: Call, voice: str, settings: Any, output_format: object) -> list[Mapping[str, Any]] | None:
    if call.ctx.order is None:
        return None
    window = Window.of(call)
    query = {
        "voice_id": voice,
        "source": "TTS",
        "date_after_unix": int(window.start),
        "date_before_unix": int(window.end),
    }

    def is_match(item: Mapping[str, Any]) -> bool:
        shown, format = item.get("settings") or {}, item.get("output_format")
        return (
            identity_of(item) == call.ctx.order
            and window.start <= item["date_unix"] <= window.end
            and all(shown.get(name, value) == value for name, value in dict(settings or {}).items())
            and (None in (format, output_format) or format == output_format)
        )

    async def read_page(after: str | None) -> tuple[list[Mapping[str, Any]], str | None]:
        params = query | ({"start_after_history_item_id": after} if after else {})
        page = (await call.request("GET", "history", params=params)).json()
        found: list[Mapping[str, Any]] = [
            {"id": item.get("request_id"), "history_item_id": item["history_item_id"]}
            for item in filter(is_match, page["history"])
        ]
        return found, page["last_history_item_id"] if page["has_more"] else None

    matches = await matches_on_all_pages(call, read_page)
    return matches if all(match["id"] for match in matches) else None  # one with no request id may be another call's


async def fetch(call: Call, item_id: str, output_format: object) -> tuple[bytes, Any]:
    """Fetch an item's audio, and the times of its characters if it has them."""
    route = f"history/{quote(item_id, safe='')}"
    item = (await call.request("GET", route)).json()
    audio = (await call.request("GET", f"{route}/audio")).content
    has_header = audio.startswith(b"RIFF") or item.get("content_type") == "audio/mpeg"
    return audio if has_header else playable(audio, output_format), (item.get("alignments") or {}).get("alignment")
