"""Each vendor's own SDK checks our mock: it completes its calls there, and our requests are the same as its."""

import asyncio

import pytest

from orchestral_core import DispatchContext, ProviderError
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.atomics import TextToImageInput
from tests.adapters.providers.vendors import until

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
FAULTS = ("bad_key", "no_credit", "unknown_model", "busy", "invalid_input")


def essence(mock, request):
    """All of a request but the headers that only say who sent it."""
    kind = request.headers.get("content-type", "").partition(";")[0]
    body = request.form if kind == "multipart/form-data" else request.json if kind == "application/json" else None
    return request.method, request.path, request.query, request.headers.get(mock.auth[0]), kind, body


def assert_same(mock, stage="order"):
    theirs, ours = mock.seen(stage)
    ours, theirs = essence(mock, ours), essence(mock, theirs)
    assert ours == theirs, f"we sent {ours!r:.1000}, and the SDK sent {theirs!r:.1000}"


async def attach_and_cancel(vendor, mock):
    mock.cancelled.clear()
    model, polls = vendor.model(mock.url), len(mock.seen("poll"))
    ctx = DispatchContext(media=InMemoryMediaStore(), checkpoint={"id": "job-9"})
    call = asyncio.create_task(model.call(TextToImageInput(prompt="a fox"), ctx))
    await until(lambda: len(mock.seen("poll")) > polls)
    ctx.signal.cancelled = True
    call.cancel()
    with pytest.raises(ProviderError, match="PROVIDER_FAILED"):
        await call
    await model.aclose()
