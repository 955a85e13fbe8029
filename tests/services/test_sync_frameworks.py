import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.fleet.cluster import until

pytestmark = pytest.mark.services

PATHS = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]


@contextmanager
def running(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(PATHS)}
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=folder, env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()


async def test_a_job_from_a_django_view_runs_after_the_response(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def start():
        with suppress(httpx.ConnectError):
            return http.get("/start/fox").json()["id"]

    with (
        running(tmp_path, "sync_app", "runserver", "--noreload", address),
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http,
    ):
        id = await until(start)
        await until((tmp_path / "served").exists)
        assert start() == id
        assert http.get(f"/jobs/{id}").json()["output"]["text"] == "FOX"
    assert (tmp_path / "bill").read_text() == "fox\n"


async def test_a_celery_task_that_is_retried_in_prefork_children_pays_once(tmp_path):
    options = ["--pool=prefork", "--concurrency=2", "--max-tasks-per-child=1", "--without-mingle", "--without-gossip"]
    with running(tmp_path, "sync_app", "send", "owl") as sender:
        assert sender.wait(120) == 0
    with running(tmp_path, "celery", "--app=sync_app", "worker", *options) as worker:
        await until((tmp_path / "result").exists)
    pids, jobs = zip(*map(str.split, (tmp_path / "tries").read_text().splitlines()), strict=True)
    assert (len({*pids, str(worker.pid)}), len(set(jobs))) == (4, 1)
    assert ((tmp_path / "bill").read_text(), (tmp_path / "result").read_text()) == ("owl\n", "OWL\n")
