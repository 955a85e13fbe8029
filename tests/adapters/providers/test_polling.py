"""Many jobs at once: their connections, how often they poll, and the progress that they report."""

import asyncio

import pytest

from orchestral_adapters.http import _pool
from orchestral_adapters.http._queue import poll_delay
from orchestral_patterns.atomics import text_to_image
from tests.adapters.mocks.queues import prediction
from tests.adapters.mocks.server import Reply
from tests.adapters.providers.vendors import progress_of, runtime_of, until


@pytest.fixture
def name():
    return "openai"


async def test_a_second_wave_of_calls_opens_no_connection(vendor, mock, lasting_connections):
    async with runtime_of(vendor.model(mock.url)) as runtime:
        for wave in (1, 2):
            hold = mock.hold("order")
            mock.next("order", *[hold] * 29)
            calls = asyncio.gather(*(runtime.run(text_to_image, {"prompt": f"{wave} {n}"}) for n in range(30)))
            await until(lambda wave=wave: len(mock.requests) == 30 * wave)
            hold.set()
            await calls
    assert len({request.connection for request in mock.requests}) == 30


async def test_an_idle_connection_is_closed_while_the_runtime_stays_open(vendor, mock, monkeypatch):
    monkeypatch.setattr(_pool, "_KEEP_ALIVE_SECONDS", 0.01)
    async with runtime_of(vendor.model(mock.url)) as runtime:
        await runtime.run(text_to_image, {"prompt": "a fox"})
        await until(lambda: not mock.open_connections)
        assert (await runtime.run(text_to_image, {"prompt": "a cub"})).assets


async def test_the_environments_proxy_is_used(vendor, mock, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", mock.origin)  # the mock ignores the host in a request's target
    async with runtime_of(vendor.model("http://provider.test/v1")) as runtime:
        await runtime.run(text_to_image, {"prompt": "a fox"})
    assert [request.headers["host"] for request in mock.requests] == ["provider.test"]


def poll_times(seconds, others):
    times = [poll_delay(0, 0, others, 2.0)]
    while times[-1] < seconds:
        times.append(times[-1] + poll_delay(len(times), times[-1], others, 2.0))
    return times


def test_a_job_alone_is_polled_at_once_and_then_at_the_interval():
    times = poll_times(7200, others=0)
    assert [*times[:3], times[-1] - times[-2]] == pytest.approx([0, 0.1, 0.25, 2])


@pytest.mark.parametrize(("jobs", "seconds"), [(80, 8), (300, 60), (1000, 600)])
def test_many_jobs_keep_to_replicates_rate_and_none_is_over_a_quarter_late(jobs, seconds):
    *_, before, last = poll_times(seconds, others=jobs - 1)
    assert jobs / (last - before) * 60 < 3000 and last <= 1.25 * seconds


def bar(percent):
    return f"Using seed 7\n 10%|#     | 1/10 [00:01<00:09]\r{percent:3}%|###   | {percent // 10}/10 [00:02<00:08]\n"


@pytest.mark.parametrize(
    ("name", "polls", "expected"),
    [
        (
            "replicate",
            [prediction("starting"), *(prediction("processing", logs=bar(percent)) for percent in (30, 30, 90))],
            [(0.3, None), (0.9, None)],
        ),
        (
            "fal",
            [
                *(Reply({"status": "IN_QUEUE", "queue_position": ahead}, 202) for ahead in (2, 2, 0)),
                *[Reply({"status": "IN_PROGRESS"}, 202)] * 2,
            ],
            [(0, "queued behind 2"), (0, "next in the queue"), (0, "running")],
        ),
    ],
)
async def test_each_change_of_progress_is_reported_once(vendor, mock, polls, expected):
    mock.next("poll", *polls)
    async with runtime_of(vendor.model(mock.url)) as runtime:
        assert await progress_of(runtime, await runtime.submit_job(vendor.spec)) == expected
