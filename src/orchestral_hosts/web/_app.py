"""The jobs page and the router, as one app."""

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
# Not left to `mimetypes`, which a machine's settings can make wrong; a browser then runs no module.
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
    """The jobs page at `/`, with the routes of `create_router`. It opens, recovers and closes the runtime.

    It answers only to the names in `hosts`, and only to its own origin. Without a `session` dependency, everyone who
    can reach it is the session `local`.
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
