"""A webhook receiver on loopback, which verifies with the Standard Webhooks project's own library."""

import base64
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver(ThreadingHTTPServer):
    """Replies with `status`, or with `None` hangs. `accepted` has payloads by id, and `tries` every request's id."""

    request_queue_size = 128

    def __init__(self, status=204):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.status, self.accepted, self.tries, self.closing = status, {}, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def news(self):
        return sorted((payload["type"], payload["data"]["id"]) for payload in list(self.accepted.values()))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, status = self.server, self.server.status
        body = self.rfile.read(int(self.headers["content-length"]))
        payload = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
        receiver.tries.append(self.headers["webhook-id"])
        if status is None:
            receiver.closing.wait()
            return
        if status < 300:
            receiver.accepted[self.headers["webhook-id"]] = payload
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass
