"""Serves a runtime's patterns as tools for an MCP client. It needs the `mcp` extra."""

from orchestral_core import needs_extra

with needs_extra("mcp"):
    from ._server import ServerOptions, create_server, serve_stdio

__all__ = ["ServerOptions", "create_server", "serve_stdio"]
