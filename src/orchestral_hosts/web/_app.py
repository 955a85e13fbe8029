"""Combines the jobs page and the router into one app."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse

from orchestral_runtime import InlineRuntime

from ._batch_folders import BatchFolders
from ._origins import SameOriginMiddleware
from ._router import MAX_UPLOAD_BYTES, create_router

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_STATIC = Path(__file__).with_name("static")
# Not taken from `mimetypes`, because a machine's settings can make it wrong, and browsers then refuse to run modules.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


async def _local_user() -> str:
    return "local"


def create_app(
    runtime: InlineRuntime,
    *,
    session: Callable[..., Any] = _local_user,
    hosts: Collection[str] = LOOPBACK_NAMES,
    patterns: Iterable[str] | None = None,
    max_upload_bytes: int = MAX_UPLOAD_BYTES,
    batches: BatchFolders | None = None,
) -> FastAPI:
    """Create a FastAPI app that serves the jobs page at `/`, along with the routes of `create_router`.

    The app opens the runtime and recovers unfinished jobs on startup, and closes the runtime on shutdown. It rejects
    requests from other origins.

    Args:
        runtime: The runtime to serve.
        session: A FastAPI dependency that returns the caller's session id. Without it, everyone who can reach the app
            shares the session `local`.
        hosts: The host names that the app responds to. The default is the loopback names.
        patterns: The ids of the patterns that callers may start. See `create_router`.
        max_upload_bytes: The maximum size of one upload.
        batches: Where to find and keep batches.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with runtime:
            await runtime.recover()
            yield

    # FastAPI's own documentation pages load scripts from another host.
    app = FastAPI(title="Orchestral", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(SameOriginMiddleware, hosts=hosts)
    router = create_router(
        runtime,
        session=session,
        patterns=patterns,
        max_upload_bytes=max_upload_bytes,
        batches=batches or BatchFolders(),
    )
    app.include_router(router)
    files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}

    @app.get("/static/{name}", include_in_schema=False)
    async def static_file(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], media_type=_TYPES[files[name].suffix])

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return await static_file("index.html")

    return app
