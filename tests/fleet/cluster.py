"""Worker processes, their provider and a client, on servers that are already running."""

import asyncio
import inspect
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

from orchestral_core import JobSpec
from tests.fleet import user_app
from tests.fleet.provider import Provider

REPOSITORY = Path(__file__).parents[2]
ORCHESTRAL = [str(Path(sys.executable).with_name("orchestral"))]
NEVER = 3600.0
"""For a timeout or an interval that must play no part in a test."""


async def until(condition, seconds=150, every=0.05):
    """The first true value of `condition`, which may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(every)


def poster(name, **more):
    return JobSpec(pattern_id="meta_poster", input={"name": name, **more})


def paid_once(name, parts=("left", "right", "proof", "print")):
    return {f"{name} {part}": 1 for part in parts}


class Worker:
    def __init__(self, cluster, command):
        self._cluster = cluster
        self.log = cluster.folder / f"worker-{uuid.uuid4().hex}.log"
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(
                command, cwd=REPOSITORY, env=cluster.environment, stdout=output, stderr=output
            )
        self.pid = self.process.pid

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return "ready: " in self.log.read_text()

    def kill(self):
        self._cluster.provider.hang_up_on(self.pid)
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)

    async def stop(self):
        """Ask it to stop, and give its exit status."""
        self.process.terminate()
        await until(lambda: self.process.poll() is not None)
        return self.process.returncode


class Cluster(AsyncExitStack):
    """Leaving `async with` ends every process. Change `settings` before the first worker or client."""

    def __init__(self, folder, conninfo, s3, bucket, temporal):
        super().__init__()
        self.folder, self.workers, self.provider = folder, [], Provider()
        self.callback(self.provider.close)
        self.settings = {
            "conninfo": conninfo,
            "s3": s3.options,
            "bucket": bucket,
            "temporal": temporal.address,
            "queue": uuid.uuid4().hex,
            "provider": self.provider.url,
            "heartbeat_timeout": NEVER,
            "reconnect_grace": 3,
            "drain_timeout": None,
            "concurrency": {},
        }

    @property
    def environment(self):
        return os.environ | {"FLEET": json.dumps(self.settings)}

    async def start_workers(self, count=1, *, app="tests.fleet.app:runtime", jobs=100, sweep_interval=1.0):
        command = [*ORCHESTRAL, "worker", f"--app={app}", f"--jobs={jobs}", f"--sweep-interval={sweep_interval}"]
        started = []
        for _ in range(count):
            started.append(Worker(self, command))
            self.callback(started[-1].kill)
        self.workers += started
        await until(lambda: all(worker.is_ready() for worker in started))
        return started

    async def client(self, **options):
        """A runtime in this process, with no models."""
        runtime = user_app.connect(self.settings, patterns=user_app.patterns(), **options)
        self.push_async_callback(runtime.media.aclose)
        return await self.enter_async_context(runtime)

    async def run(self, *command):
        options = {"cwd": REPOSITORY, "env": self.environment, "capture_output": True, "text": True, "timeout": 120}
        return await asyncio.to_thread(subprocess.run, command, **options)

    async def from_elsewhere(self, method, *arguments, crash=False):
        fate = "crash" if crash else "live"
        result = await self.run(sys.executable, "-m", "tests.fleet.remote", fate, method, json.dumps(arguments))
        assert result.returncode == (-signal.SIGKILL if crash else 0), result.stderr

    def worker(self, pid):
        return next(worker for worker in self.workers if worker.pid == pid)

    async def calls_in_flight(self, count):
        await until(lambda: len(self.provider.in_flight) >= count)
        return self.provider.in_flight


async def workflow_of(client, job):
    return (await client.engine.connect()).get_workflow_handle(f"orchestral/{job.id}")
