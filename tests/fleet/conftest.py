"""Each server starts once, when a test first asks for it. A test may stop one; the next test gets it running."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.fleet.cluster import Cluster
from tests.fleet.servers import Postgres, SeaweedFS, Temporal


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.services)


@pytest.fixture(scope="session")
def running():
    """Gives the running server of a kind. Its folder is not under `tmp_path`, which other users cannot enter."""
    servers = {}
    with ExitStack() as stack:

        def get(kind):
            if kind not in servers:
                servers[kind] = kind(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="orchestral-"))))
                stack.callback(servers[kind].stop)
            servers[kind].start()
            return servers[kind]

        yield get


@pytest.fixture(autouse=True)
def only_the_given_aws_keys(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


@pytest.fixture
def postgres(running):
    return running(Postgres)


@pytest.fixture
def conninfo(postgres):
    """An empty database."""
    return postgres.new_database()


@pytest.fixture
def s3(running):
    return running(SeaweedFS)


@pytest.fixture
def bucket(s3):
    """An empty bucket: `S3MediaStore(bucket, **s3.options)`."""
    return s3.new_bucket()


@pytest.fixture
def temporal(running):
    return running(Temporal)


@pytest.fixture
async def cluster(tmp_path, conninfo, s3, bucket, temporal):
    async with Cluster(tmp_path, conninfo, s3, bucket, temporal) as cluster:
        yield cluster
        for worker in cluster.workers:  # pytest shows this if the test failed
            print(f"worker {worker.pid}:\n{worker.log.read_text()[-5000:]}")
