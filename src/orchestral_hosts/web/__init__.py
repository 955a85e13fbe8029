"""Serves jobs over HTTP, as a FastAPI router for your own app or as a local jobs page. It needs the `web` extra."""

from orchestral_core import needs_extra

with needs_extra("web"):
    from ._app import create_app
    from ._batch_folders import BatchFolders
    from ._router import create_router
    from ._server import serve

__all__ = ["BatchFolders", "create_app", "create_router", "serve"]
