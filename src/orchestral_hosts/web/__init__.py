"""Jobs over HTTP: a FastAPI router for your own app, and a jobs page for this machine."""

from orchestral_core import needs_extra

with needs_extra("web"):
    from ._app import create_app
    from ._batch_folders import BatchFolders
    from ._router import create_router
    from ._server import serve

__all__ = ["BatchFolders", "create_app", "create_router", "serve"]
