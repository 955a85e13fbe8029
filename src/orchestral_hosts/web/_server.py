"""Serves the jobs page on the local machine."""

import ipaddress
import socket
from collections.abc import Callable, Iterable

import uvicorn

from orchestral_core import InputError
from orchestral_runtime import InlineRuntime

from ._app import LOOPBACK_NAMES, create_app
from ._batch_folders import BatchFolders
from ._router import MAX_UPLOAD_BYTES

_LAST_REQUESTS_SECONDS = 2


async def serve(
    runtime: InlineRuntime,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    on_ready: Callable[[str], object] | None = None,
    patterns: Iterable[str] | None = None,
    max_upload_bytes: int = MAX_UPLOAD_BYTES,
    batches: BatchFolders | None = None,
) -> None:
    """Serve the jobs page on a loopback address until SIGINT or SIGTERM. Unfinished jobs can be recovered later.

    The page has no sign-in, so other addresses are rejected. Pass `port=0` to use any free port. `on_ready` is called
    with the page's URL. See `create_app` for the other arguments.
    """
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"

        class PageServer(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                if self.started and on_ready is not None:
                    on_ready(url)

        app = create_app(
            runtime,
            hosts=[*LOOPBACK_NAMES, address],
            patterns=patterns,
            max_upload_bytes=max_upload_bytes,
            batches=batches,
        )
        config = uvicorn.Config(
            app, lifespan="on", ws="none", log_level="warning", timeout_graceful_shutdown=_LAST_REQUESTS_SECONDS
        )
        await PageServer(config).serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host == "localhost" else host
    try:
        is_loopback = ipaddress.ip_address(address).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback:
        raise InputError(
            f"{host} is not a loopback address, and the page has no sign-in, so others could spend your money."
            " Use 127.0.0.1, or run create_app(session=..., hosts=...) with a sign-in of your own.",
            code="HOST_NOT_LOOPBACK",
        )
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port number. Use one from 0 to 65535.", code="PORT_UNAVAILABLE")
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on port {port} ({error}). Choose another.", code="PORT_UNAVAILABLE") from None
