"""Handling text or audio over a provider's limit: order it in pieces, pay for each once, and join the results."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from orchestral_core import OutputError, ProviderError, sniff_media, sum_costs

from ..http import Call
from ..http._bodies import with_whole_characters
from ..http._queue import finish_within
from .audio import audio_output
from .inputs import converting

_GRACE_SECONDS = 120.0
_BREAKS = (
    r"\n\s*\n",
    r"[.!?\u2026][\"'\u201d\u2019)]*\s|[\u3002\uff01\uff1f\u0964]|\n",
    r"[,;:\u3001\uff0c]\s?(?!\d)",
    r"\s",
)


async def order_in_pieces(
    call: Call, count: int, order: Callable[[int], Awaitable[dict[str, Any]]]
) -> list[dict[str, Any]]:
    """Call `order(index)` for each piece in turn, and return the JSON results.

    The checkpoint holds the finished pieces, and whether a request is in flight. If one was in flight when an earlier
    attempt ended, that piece may have been billed, so it is ordered again only if a repeat was requested.
    """
    ctx, saved = call.ctx, call.checkpoint or {}
    if count == 1 and not saved:
        return [await order(0)]
    pieces = list(saved.get("pieces", ()))
    may_repeat, ctx.may_repeat = ctx.may_repeat, False
    if saved.get("count", count) != count:
        raise call.error("blocked", "it was started with pieces of another size. Redo the step to finish it")
    if saved.get("pending") and not may_repeat:
        problem = f"piece {len(pieces) + 1} of {count} may have been billed. Resume the job to pay for that one again"
        raise call.error("blocked", problem, code="CALL_OUTCOME_UNKNOWN")

    async def save(*, pending: bool) -> None:
        if pieces:  # until then this is an ordinary call, which can fall back to another model
            await call.save_checkpoint({"count": count, "pieces": list(pieces), "pending": pending})

    async def order_next() -> None:
        await save(pending=True)
        ctx.cost = None
        try:
            piece = await order(len(pieces))
        except (ProviderError, OutputError) as error:
            if getattr(error, "kind", None) != "uncertain":
                await save(pending=False)
            if pieces and isinstance(error, OutputError):  # which would end the call, and give up the other pieces
                raise ProviderError(error.message, kind="unusable", code=error.code, details=error.details) from error
            raise
        pieces.append(with_whole_characters(piece) | {"cost": ctx.cost})
        ctx.cost = None
        await save(pending=False)

    while len(pieces) < count:
        task = asyncio.create_task(order_next())
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            # The runtime abandons a checkpointed call at once, but this reply cannot be fetched later.
            await finish_within(task, 0 if ctx.signal.cancelled else _GRACE_SECONDS)
            raise
        task.result()
        call.report_progress(len(pieces) / count, f"piece {len(pieces)} of {count}")
    ctx.cost = sum_costs(piece["cost"] for piece in pieces)
    return [{key: value for key, value in piece.items() if key != "cost"} for piece in pieces]


async def speak_in_pieces(
    call: Call, text: str, limit: int | None, speak: Callable[[Sequence[str], int], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    """Speak `text` in pieces of at most `limit` characters with `speak(texts, index)`, and join the audio."""
    texts = split_text(text, limit or len(text))
    if len(texts) == 1:
        return (await order_in_pieces(call, 1, lambda index: speak(texts, index)))[0]
    with converting(call, f"speech of over {limit:,} characters"):
        from .sounds import seconds_of, transcode
    outputs = await order_in_pieces(call, len(texts), lambda index: speak(texts, index))
    files = [await call.ctx.media.read(output["assets"][0]["assetId"]) for output in outputs]
    lengths = await asyncio.to_thread(lambda: [seconds_of(file) for file in files])
    joined = await audio_output(call, await asyncio.to_thread(transcode, files, sniff_media(files[0]).extension))
    starts = [sum(lengths[:index]) for index in range(len(files))]
    return joined | {"audioDurationMs": round(sum(lengths) * 1000)} | joined_spans(outputs, starts)


def joined_spans(outputs: Sequence[Mapping[str, Any]], starts: Sequence[float]) -> dict[str, Any]:
    """Join the `segments` and `words` of several pieces, shifting each piece's times by its start."""
    return {
        name: [
            span | {edge: round(span[edge] + start, 3) for edge in ("startSecond", "endSecond")}
            for output, start in zip(outputs, starts, strict=True)
            for span in output.get(name, ())
        ]
        for name in ("segments", "words")
        if any(name in output for output in outputs)
    }


def split_text(text: str, limit: int) -> list[str]:
    """Split text at the last paragraph, sentence, clause or word break in the second half of each piece."""
    pieces, at = [], 0
    while len(text) - at > limit:
        window = text[at : at + limit]
        ends = ([match.end() for match in re.finditer(pattern, window)] for pattern in _BREAKS)
        length = next((found[-1] for found in ends if found and found[-1] > limit // 2), limit)
        pieces.append(window[:length])
        at += length
    return [piece.strip() for piece in [*pieces, text[at:]] if piece.strip()] if pieces and text.strip() else [text]
