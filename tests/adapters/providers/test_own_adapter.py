"""The shared parts keep an adapter's author from paying twice by mistake."""

import asyncio

import pytest

from orchestral_adapters.http import Provider, run_queued
from orchestral_core import DispatchContext
from orchestral_core.memory import InMemoryMediaStore
from tests.adapters.mocks.server import KEY, Reply
from tests.adapters.providers.vendors import QUICKLY, run_one, until

pytestmark = pytest.mark.parametrize("name", ["replicate"])


@pytest.fixture
def acme(mock):
    return Provider("acme", mock.url, key=KEY, retry=QUICKLY).model("draw-1", "text-to-image")


@pytest.mark.parametrize("status", [401, 503])
async def test_a_download_that_fails_with_no_checkpoint_is_not_ordered_again(mock, acme, status):
    @acme
    async def draw(input, call):
        await call.order("predictions", json={})
        return await call.download(mock.link("out.png"))

    mock.always("download", Reply(b"", status))
    job, _ = await run_one(draw, {"prompt": "a fox"})
    assert (job.error.code, len(mock.seen("order"))) == ("CALL_OUTCOME_UNKNOWN", 1)


@pytest.mark.parametrize("reply", [Reply(b"data: 1\n\ndata: 2\n\n", cut=True), Reply(b"data: oops")])
async def test_a_stream_that_breaks_is_uncertain(mock, acme, reply):
    @acme
    async def draw(input, call):
        async with call.stream_order("predictions", json={}) as response:
            return [int(line.removeprefix("data: ")) async for line in response.aiter_lines() if line]

    mock.next("order", reply)
    job, _ = await run_one(draw, {"prompt": "a fox"})
    assert (job.error.code, len(mock.seen("order"))) == ("CALL_OUTCOME_UNKNOWN", 1)


@pytest.mark.parametrize("id", [None, "", {}])
async def test_a_submit_that_names_no_job_is_uncertain(vendor, mock, id):
    mock.next("order", Reply({"id": id}))
    job, _ = await run_one(vendor.model(mock.url), {"prompt": "a fox"})
    assert (job.error.code, len(mock.sent)) == ("CALL_OUTCOME_UNKNOWN", 1)


async def test_a_cancel_during_the_uploads_orders_nothing(mock, acme):
    @acme
    async def draw(input, call):
        async def submit():
            await call.request("POST", "files", files={"content": ("a.png", b"a")})
            return (await call.order("predictions", json={})).json()

        return await run_queued(call, submit, poll=None)

    hold = mock.hold("upload")
    task = asyncio.create_task(draw.call(None, DispatchContext(media=InMemoryMediaStore())))
    await until(lambda: mock.seen("upload"))
    task.cancel()
    await asyncio.sleep(0)
    hold.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    await draw.aclose()
    assert mock.seen("order") == []
