"""A worker that is cut off from PostgreSQL, from Temporal or from both, until the cut heals."""

import asyncio
from collections import Counter

import pytest

from tests.fleet.cluster import paid_once, poster, until
from tests.fleet.proxy import Proxy


@pytest.fixture
async def links(cluster, postgres, temporal):
    """Starts one worker behind proxies, with its two sketches of "fox" and its proof of "owl" in flight."""
    cluster.settings |= {"heartbeat_timeout": 5, "drain_timeout": 2}
    async with Proxy(postgres.port) as to_postgres, Proxy(temporal.port) as to_temporal:
        direct = cluster.settings
        cluster.settings = direct | {
            "conninfo": direct["conninfo"].replace(f":{postgres.port}/", f":{to_postgres.port}/"),
            "temporal": f"127.0.0.1:{to_temporal.port}",
        }
        await cluster.start_workers()
        cluster.settings = direct
        yield {"postgres": to_postgres, "temporal": to_temporal}


@pytest.mark.parametrize(
    ("cut", "silently"),
    [("postgres", False), ("temporal", False), ("postgres temporal", True)],
)
async def test_nothing_is_lost_or_silently_repeated(cluster, links, cut, silently):
    client, provider = await cluster.client(), cluster.provider
    provider.hold("fox", "proof")
    fox, owl = [await client.start_job(poster(name)) for name in ("fox", "owl")]
    await until(lambda: {"fox left", "fox right", "owl proof"} == {call.prompt for call in provider.in_flight})
    await cluster.start_workers()
    for name in cut.split():
        links[name].cut(silently=silently)
    provider.hold()  # the paid replies reach the worker while it is cut off
    if "temporal" in cut:
        assert (await client.wait_job(fox.id)).status == "done"  # by the other worker
        await client.wait_job(owl.id)
    else:
        await asyncio.sleep(6)  # longer than its grace and its heartbeat's timeout
    for link in links.values():
        link.heal()

    if (owl := await client.wait_job(owl.id)).status != "done":
        # Only the worker that was cut off has the proof. Once it is back it records it, and the resume is free.
        assert (cut, owl.error.code) == ("postgres temporal", "CALL_OUTCOME_UNKNOWN")

        async def is_settled():
            return not await client.uncertain_calls()

        await until(is_settled, seconds=30)
        owl = await client.resume_job(owl.id)
    assert [job.status for job in (await client.wait_job(fox.id), owl)] == ["done", "done"]
    assert provider.bill == paid_once("fox") | paid_once("owl")
    for job in (fox, owl):
        assert Counter(entry.status for entry in (await client.spend(job.id)).entries)["billed"] == 4


async def test_a_worker_that_is_cut_off_from_temporal_still_stops(cluster, links):
    client, provider = await cluster.client(), cluster.provider
    provider.hold("fox")
    await client.start_job(poster("fox"))
    await cluster.calls_in_flight(2)
    links["temporal"].cut(silently=True)
    assert await cluster.workers[0].stop() == 0
