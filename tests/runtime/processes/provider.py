"""A paid provider on loopback HTTP. It keeps its own bill, which outlives every process that calls it.

`POST /draw/<prompt>` answers with a picture. `POST /queue/<prompt>` answers with an id, for `GET /status/<id>` and
`GET /files/<id>`. Each accepted POST is one payment, and each payment makes a different picture.
"""

import socket
import struct
import threading
from collections import Counter, defaultdict, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

RESET = "reset"
PNG = b"\x89PNG\r\n\x1a\n"


def picture(prompt, take=1):
    return PNG + f"{prompt}!{take}\n".encode() * 500


def caption(picture):
    return picture.removeprefix(PNG).partition(b"\n")[0].decode()


class Provider(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bill = Counter()
        self.requests = Counter()
        """By route and prompt."""
        self.request_count = 0
        self.paid_after_a_poll = []
        self.held = set()
        """Prompts whose picture is not ready yet."""
        self.faults = defaultdict(deque)
        """By route: the statuses, or `RESET`, to give before it works."""
        self.limit = self.seconds = None
        self.in_flight = self.peak = self.turned_away = 0
        self.files_expired = False
        self._changed = threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self.shutdown()
        self.server_close()

    def release(self):
        with self._changed:
            self.held.clear()
            self._changed.notify_all()

    def respond(self, route, subject):
        prompt, _, take = subject.partition("!")
        with self._changed:
            self.requests[route, prompt] += 1
            self.request_count += 1
            if self.faults[route]:
                return self.faults[route].popleft(), b""
            if route == "status":
                is_ready = prompt not in self.held and self.requests[route, prompt] > 1
                return 200, b"done" if is_ready else b"working"
            if route == "files":
                return (404, b"") if self.files_expired else (200, picture(prompt, take))
            if self.in_flight == self.limit:
                self.turned_away += 1
                return 429, b""
            self.bill[prompt] += 1
            take = self.bill[prompt]
            if self.requests["status", prompt]:
                self.paid_after_a_poll.append(prompt)
            if route == "queue":
                return 200, f"{prompt}!{take}".encode()
            self._work_on(prompt)
            return 200, picture(prompt, take)

    def _work_on(self, prompt):
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        if self.seconds:
            self._changed.wait(self.seconds)
        self._changed.wait_for(lambda: prompt not in self.held)
        self.in_flight -= 1


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.respond(*unquote(self.path).split("/", 2)[1:])
        self.send_response_only(200 if status == RESET else status)
        self.send_header("Content-Length", "1000" if status == RESET else str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        if status == RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    do_POST = do_GET

    def handle(self):
        with suppress(ConnectionError):  # the caller was killed
            super().handle()

    def log_message(self, *_):
        pass
