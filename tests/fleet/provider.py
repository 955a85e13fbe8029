"""A paid provider on loopback. It keeps its own bill, and holds replies back for as long as a test likes."""

import math
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

PNG = b"\x89PNG\r\n\x1a\n"


class Call(NamedTuple):
    prompt: str
    worker: int


class Provider(ThreadingHTTPServer):
    """`POST /draw/<prompt>` bills and gives the image. `POST /orders/<prompt>` bills and gives an id to `GET`."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.charges, self.delivered, self.cancelled, self.peak = [], [], [], 0
        self.credit = math.inf
        """How many more images may leave."""
        self._held, self._drawing, self._dead = set(), [], set()
        self._changed = threading.Condition()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def bill(self):
        return Counter(call.prompt for call in list(self.charges))

    @property
    def in_flight(self):
        return [call for call in list(self._drawing) if call.worker not in self._dead]

    def hold(self, *words):
        """From now on, keep back the images whose prompt has one of these words, and no others."""
        with self._changed:
            self._held = set(words)
            self._changed.notify_all()

    def allow(self, images):
        with self._changed:
            self.credit = images
            self._changed.notify_all()

    def hang_up_on(self, worker):
        with self._changed:
            self._dead.add(worker)
            self._changed.notify_all()

    def close(self):
        self.hold()
        self.allow(math.inf)
        self.shutdown()
        self.server_close()

    def charge(self, call):
        with self._changed:
            self.charges.append(call)
            return len(self.charges) - 1

    def draw(self, call):
        def may_leave():
            return call.worker in self._dead or (self.credit > 0 and self._held.isdisjoint(call.prompt.split()))

        with self._changed:
            self._drawing.append(call)
            self.peak = max(self.peak, len(self.in_flight))
            self._changed.wait_for(may_leave)
            self._drawing.remove(call)
            if call.worker not in self._dead:
                self.credit -= 1
                self.delivered.append(call)
        return PNG + call.prompt.encode()


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        provider, worker = self.server, int(self.headers["worker"])
        _, route, name = map(unquote, self.path.split("/"))
        match self.command, route:
            case "POST", "draw":
                provider.charge(Call(name, worker))
                body = provider.draw(Call(name, worker))
            case "POST", "orders":
                body = b"%d" % provider.charge(Call(name, worker))
            case "GET", "orders":
                body = provider.draw(Call(provider.charges[int(name)].prompt, worker))
            case "DELETE", "orders":
                provider.cancelled.append(provider.charges[int(name)].prompt)
                body = b""
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET = do_DELETE = serve

    def log_message(self, *_):
        pass
