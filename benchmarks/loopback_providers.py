"""Replicate and OpenAI as `whole_jobs` needs them: one asyncio server, quick enough for hundreds of connections.

usage: python -m benchmarks.loopback_providers SECONDS [PEM_FILE]
Prints its origin. A prediction takes SECONDS, and `GET /counts` returns and resets the numbers of requests and
connections.
"""

import asyncio
import base64
import itertools
import json
import random
import ssl
import sys
import time
from collections import Counter
from contextlib import suppress

QUEUED_BYTES, DIRECT_BYTES = 200_000, 1_500_000
PNG_START, PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
NOISE = random.Random(0).randbytes(DIRECT_BYTES)
ENCODED_TAIL = base64.b64encode(NOISE + PNG_END)
INPUT = {"type": "object", "required": ["prompt"], "properties": {"prompt": {"type": "string"}}}


class Providers:
    def __init__(self, seconds: float) -> None:
        self.origin = ""
        self._seconds = seconds
        self._numbers = itertools.count()
        self._started: dict[str, float] = {}
        self._counts = Counter[str]()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._counts["connections"] += 1
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = dict(line.lower().split(": ", 1) for line in lines)
                await reader.readexactly(int(headers.get("content-length", 0)))
                self._counts["requests"] += 1
                reply = await self._answer(first.split()[1], headers)
                body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                kind = b"image/png" if body.startswith(PNG_START) else b"application/json"
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n" % (kind, len(body)) + body
                )
                await writer.drain()
        writer.close()

    async def _answer(self, path: str, headers: dict[str, str]) -> object:
        name = path.rpartition("/")[2]
        if name == "generations":
            await asyncio.sleep(0.5)
            head = base64.b64encode(PNG_START + b"%10d" % next(self._numbers))  # a multiple of 3, so it has no padding
            return b'{"created": 1, "data": [{"b64_json": "%b%b"}]}' % (head, ENCODED_TAIL)
        if name == "predictions":
            self._started[id := str(next(self._numbers))] = time.monotonic()
            if "prefer" in headers:
                await asyncio.sleep(self._seconds)
            return self._prediction(id)
        if path.startswith("/v1/predictions/"):
            return self._prediction(name)
        if path.startswith("/files/"):
            return PNG_START + name.encode() + NOISE[:QUEUED_BYTES] + PNG_END
        if name == "counts":
            counts, self._counts = self._counts - Counter(requests=1, connections=1), Counter()
            return counts
        return {"latest_version": {"openapi_schema": {"components": {"schemas": {"Input": INPUT}}}}}

    def _prediction(self, id: str) -> dict[str, object]:
        steps = min(int(28 * (time.monotonic() - self._started[id] + 0.001) / self._seconds), 28)
        return {
            **dict.fromkeys(("error", "metrics", "created_at", "started_at", "completed_at")),
            "id": id,
            "model": "acme/draw",
            "version": "v1",
            "input": {"prompt": "a fox"},
            "status": "succeeded" if steps == 28 else "processing",
            "output": [f"{self.origin}/files/{id}.png"] if steps == 28 else None,
            "logs": "".join(f"{100 * n // 28:3}%|#####     | {n}/28 [00:04<00:04,  3.50it/s]\n" for n in range(steps)),
            "urls": {"get": f"{self.origin}/v1/predictions/{id}"},
        }


async def main(seconds: str, pem_file: str | None = None) -> None:
    providers, tls = Providers(float(seconds)), None
    if pem_file:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(pem_file)
    server = await asyncio.start_server(providers.serve, "127.0.0.1", 0, backlog=1024, ssl=tls)
    providers.origin = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    print(providers.origin, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
