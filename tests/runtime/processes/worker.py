"""A runtime in a process of its own, whose methods are called from this one."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import socket
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count

from orchestral_core import Job, OrchestralError
from tests.runtime.processes.user_app import open_runtime

# Forks of a server that has done the imports start in milliseconds.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [__name__, f"{__package__}.disk_faults", "httpcore", "anyio._backends._asyncio", "pytest"]
)


class Died(Exception):
    """The process ended before it replied."""


class Worker:
    """`await worker.submit_job(spec)` is that call on the process's runtime."""

    def __init__(self, process, reader, writer):
        self._process = process
        self._writer = writer
        self._numbers = count()
        self._replies = {}
        self._listening = asyncio.create_task(self._listen(reader))

    def __getattr__(self, method):
        return partial(self.do, method)

    async def do(self, function, /, *arguments, **options):
        """Await `function(runtime, ...)` there. An error of ours comes back with its code and message."""
        if self._listening.done():
            raise Died
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        _send(self._writer, (number, function, arguments, options))
        return await reply

    async def kill(self):
        self._signal(signal.SIGKILL)
        await asyncio.to_thread(self._process.join)
        await self._listening

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        if self._process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    async def _listen(self, reader):
        async for number, value, error in _messages(reader):
            reply = self._replies.pop(number)
            if not reply.done():
                reply.set_exception(OrchestralError(error[1], code=error[0])) if error else reply.set_result(value)
        self._writer.close()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(Died())


@asynccontextmanager
async def start_worker(folder, url, *, prepare=None, **options):
    """A worker that is killed on the way out. `prepare(folder)` runs in it first."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = _processes.Process(target=_main, args=(theirs, folder, url, prepare, options))
        await asyncio.to_thread(process.start)
    worker = Worker(process, *await asyncio.open_connection(sock=ours))
    try:
        yield worker
    finally:
        await worker.kill()
        process.close()


def _send(writer, message):
    data = pickle.dumps(message)
    if not writer.is_closing():
        writer.write(len(data).to_bytes(4) + data)


async def _messages(reader):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            yield pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


def _main(connection, folder, url, prepare, options):
    if prepare is not None:
        prepare(folder)
    asyncio.run(_serve(connection, open_runtime(folder, url, **options)))


async def _serve(connection, runtime):
    reader, writer = await asyncio.open_connection(sock=connection)

    async def reply(number, function, arguments, options):
        try:
            call = getattr(runtime, function) if isinstance(function, str) else partial(function, runtime)
            value = await call(*arguments, **options)
            if isinstance(value, Job) and value.error is not None:
                value.error.cause = None  # an exception need not survive pickling
            _send(writer, (number, value, None))
        except Exception as error:
            _send(writer, (number, None, (getattr(error, "code", type(error).__name__), str(error))))

    async with asyncio.TaskGroup() as replies:
        async for message in _messages(reader):
            replies.create_task(reply(*message))
        os._exit(0)  # the parent has gone
