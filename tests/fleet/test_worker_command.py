import pytest

from orchestral_core import InputError
from orchestral_hosts.temporal import TemporalEngine
from tests.fleet.crew import ORCHESTRAL


@pytest.mark.parametrize(
    ("app", "s3_user", "cause"),
    [
        ("in_memory", "tester", "in memory"),
        ("no_engine", "tester", "engine=TemporalEngine"),
        ("runtime", "reader", "STORE_"),
    ],
)
async def test_a_worker_that_could_lose_work_does_not_start(crew, app, s3_user, cause):
    crew.settings["s3"] = crew.settings["s3"] | {"aws_access_key_id": s3_user}
    result = await crew.run(*ORCHESTRAL, "worker", f"--app=tests.fleet.app:{app}")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert cause in result.stderr


async def test_a_worker_says_that_temporal_is_away(crew, temporal):
    temporal.stop()
    result = await crew.run(*ORCHESTRAL, "worker", "--app=tests.fleet.app:runtime")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: Temporal at {temporal.address} cannot be used")


@pytest.mark.parametrize(
    "options", [{"address": "https://temporal:7233"}, {"address": ""}, {"queue": ""}, {"heartbeat_timeout": 1}]
)
def test_bad_engine_options_are_refused(options):
    with pytest.raises(InputError, match="ENGINE_OPTIONS_INVALID"):
        TemporalEngine(**options)
