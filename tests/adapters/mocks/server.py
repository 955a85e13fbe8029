"""A loopback HTTP server that records its requests, and can be told to misbehave at any stage of a call."""

import email.parser
import email.policy
import json
import re
import socket
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

KEY = "test-key-5f2c9a7e41d08b63"


class Part(NamedTuple):
    filename: str
    type: str
    data: bytes


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    stage: str = "unknown"
    connection: int = 0

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        """The parts of a multipart body by name, each a list of strings or of `Part`s."""
        head = f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode()
        form = defaultdict(list)
        for part in email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + self.body).iter_parts():
            data, name = part.get_payload(decode=True), part.get_filename()
            value = Part(name, part.get_content_type(), data) if name else data.decode()
            form[part.get_param("name", header="content-disposition")].append(value)
        return dict(form)


@dataclass
class Reply:
    body: Any = b""
    """Bytes, JSON, or a function that yields chunks, which are sent with no length."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    cut: bool = False
    """Hang up halfway through the body."""


HANG_UP = Reply(status=0)


class Hold(threading.Event):
    """Keeps a request waiting until it is set, and then serves it as usual."""


class LoseReply(NamedTuple):
    """Serves a request as usual, calls `then`, and hangs up without the reply."""

    then: Any = lambda: None


def route(method, pattern, stage, *, public=False):
    def mark(handler):
        handler.route = method, re.compile(pattern), stage, public
        return handler

    return mark


class MockServer:
    prefix = ""
    auth = "authorization", f"Bearer {KEY}"
    bad_key = Reply({"error": "who are you?"}, 401)

    def __init__(self, tls=None):
        self.requests = []
        self.accepted = []
        """The orders that were taken on, as the provider lists them."""
        self.page_size = 100
        self.open_connections = set()
        self._scripts = defaultdict(deque)
        self._standing = {}
        self._holds = []
        self._routes = [getattr(self, name) for name in dir(type(self)) if hasattr(getattr(type(self), name), "route")]
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        if tls is not None:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = self.origin + self.prefix

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        for hold in self._holds:
            hold.set()
        self._server.shutdown()
        for connection in list(self.open_connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()

    def next(self, stage, *replies):
        """Give these replies to the next requests of a stage."""
        self._scripts[stage].extend(replies)

    def always(self, stage, reply):
        """Give this reply to every request of a stage. `None` ends that."""
        self._standing[stage] = reply

    def hold(self, stage):
        self._holds.append(Hold())
        self.next(stage, self._holds[-1])
        return self._holds[-1]

    def page(self, items, start):
        """One page of a list, newest first, and where the next starts."""
        end = int(start or 0) + self.page_size
        return items[::-1][end - self.page_size : end], str(end) if end < len(items) else None

    def seen(self, stage):
        return [request for request in self.requests if request.stage == stage]

    @property
    def sent(self):
        """Every request but those that only read a model's schema or search for a lost call."""
        return [request for request in self.requests if request.stage not in ("schema", "list")]

    def answer(self, request):
        for handler in self._routes:
            method, pattern, stage, public = handler.route
            if method == request.method and (match := pattern.fullmatch(request.path)):
                request.stage = stage
                break
        self.requests.append(request)
        if request.stage == "unknown":
            return Reply({"detail": "no such route"}, 404)
        if not public and request.headers.get(self.auth[0]) != self.auth[1]:
            return self.bad_key
        scripted = self._scripts[stage].popleft() if self._scripts[stage] else self._standing.get(stage)
        if isinstance(scripted, Hold):
            scripted.wait()
        if isinstance(scripted, LoseReply):
            handler(request, *match.groups())
            scripted.then()
            return HANG_UP
        return scripted if isinstance(scripted, Reply) else handler(request, *match.groups())


class _Server(ThreadingHTTPServer):
    daemon_threads = False
    request_queue_size = 128

    def server_bind(self):
        self.socket.bind(self.server_address)  # without the base class's look-up of its own name
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.mock.open_connections.add(self.connection)
        with suppress(OSError):  # the client left
            super().handle()
        self.server.mock.open_connections.discard(self.connection)

    def do_GET(self):
        url, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
        request.connection = self.client_address[1]
        self._send(self.server.mock.answer(request))

    do_POST = do_PUT = do_GET

    def _send(self, reply):
        body, headers = reply.body, dict(reply.headers)
        self.close_connection |= reply is HANG_UP or reply.cut or callable(body)
        if reply is HANG_UP:
            return
        if not (isinstance(body, bytes) or callable(body)):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        headers |= {"Connection": "close"} if callable(body) else {"Content-Length": str(len(body))}
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in body() if callable(body) else [body[: len(body) // 2] if reply.cut else body]:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass
