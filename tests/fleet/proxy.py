"""A TCP proxy on loopback, whose link a test can cut and heal."""

import asyncio
from contextlib import suppress


class Proxy:
    """A cut either resets every connection or, if `silently`, holds their bytes back as a lost route would."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._is_refusing = False
        self._writers, self._tasks = set(), set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        # asyncio leaks a connection that it is still accepting as the server closes, and the warning fails some test.
        asyncio.get_running_loop().remove_reader(self._server.sockets[0].fileno())
        for _ in range(5):
            await asyncio.sleep(0)
        self._server.close()
        self.cut()
        self._flowing.set()
        await asyncio.gather(*self._tasks)

    def cut(self, *, silently=False):
        if silently:
            self._flowing.clear()
            return
        self._is_refusing = True
        for writer in self._writers:
            writer.transport.abort()

    def heal(self):
        self._is_refusing = False
        self._flowing.set()

    async def _serve(self, from_client, to_client):
        self._tasks.add(task := asyncio.current_task())
        writers = {to_client}
        with suppress(OSError):
            if not self._is_refusing:
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
                writers.add(to_server)
            if not self._is_refusing and len(writers) == 2:
                self._writers |= writers
                await asyncio.gather(self._pump(from_client, to_server), self._pump(from_server, to_client))
        for writer in writers:
            writer.close()
        self._writers -= writers
        self._tasks.discard(task)

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        writer.close()
