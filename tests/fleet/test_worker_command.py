import pytest

from orchestral_core import InputError
from orchestral_hosts.temporal import TemporalEngine
from tests.fleet.cluster import ORCHESTRAL, poster


@pytest.mark.parametrize(
    ("app", "s3_user", "cause"),
    [
        ("in_memory", "tester", "in memory"),
        ("no_engine", "tester", "engine=TemporalEngine"),
        ("runtime", "reader", "STORE_"),
    ],
)
async def test_a_worker_that_could_lose_work_does_not_start(cluster, app, s3_user, cause):
    cluster.settings["s3"] = cluster.settings["s3"] | {"aws_access_key_id": s3_user}
    result = await cluster.run(*ORCHESTRAL, "worker", f"--app=tests.fleet.app:{app}")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert cause in result.stderr


async def test_with_temporal_away_a_worker_still_stops_and_a_new_one_says_why_it_cannot_start(cluster, temporal):
    cluster.settings["drain_timeout"] = 1
    client = await cluster.client()
    (worker,) = await cluster.start_workers()
    cluster.provider.hold("fox")
    job = await client.start_job(poster("fox"))
    await cluster.calls_in_flight(2)
    temporal.stop()
    assert await worker.stop() == 0
    assert ((await client.poll_job(job.id)).status, cluster.provider.cancelled) == ("running", [])

    result = await cluster.run(*ORCHESTRAL, "worker", "--app=tests.fleet.app:runtime")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: Temporal at {temporal.address} cannot be used")


@pytest.mark.parametrize(
    "options", [{"address": "https://temporal:7233"}, {"address": ""}, {"queue": ""}, {"heartbeat_timeout": 1}]
)
def test_bad_engine_options_are_refused(options):
    with pytest.raises(InputError, match="ENGINE_OPTIONS_INVALID"):
        TemporalEngine(**options)
