"""Creates the MCP server, and serves it on standard input and output."""

import asyncio
import math
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, redirect_stdout
from importlib.metadata import version
from typing import Any, Required, TypedDict, Unpack

from mcp import MCPError, stdio_server, types
from mcp.server import Server, ServerRequestContext

from orchestral_core import InputError, OrchestralError
from orchestral_runtime import InlineRuntime

from .._signals import StopSignals, exit_by_signal
from ._calls import ToolCallHandler
from ._media import MediaExchange
from ._session import McpSession
from ._tools import INSTRUCTIONS, list_tools

_Context = ServerRequestContext[Any]


class ServerOptions(TypedDict, total=False):
    """The keyword arguments of `create_server` and `serve_stdio`."""

    session_id: Required[str]
    """The session that owns the jobs and the handles. No tool can access another session's."""
    budget: Required[float]
    """The most that one job may cost, in USD."""
    daily_budget: Required[float]
    """The most that all of the session's jobs may cost in a UTC day, in USD."""
    files: Iterable[str | os.PathLike[str]]
    """The folders whose images, audio and video the model may use. By default there are none."""
    output: str | os.PathLike[str] | None
    """The folder in which to save media. By default, media is available only as MCP resources."""
    allow: Sequence[str] | None
    """The patterns that may run, including as steps of metas. The default is all that are exposed to a chat."""
    model_answers: bool
    """Whether the model may answer a job's questions, which may approve spending. By default only a person can."""
    wait: float
    """How many seconds a tool call waits for its job. The default is 45, because many clients give up after 60."""


def create_server(runtime: InlineRuntime, **options: Unpack[ServerOptions]) -> Server[Any]:
    """Create an MCP SDK `Server` for one session, to run on any transport.

    Anyone who can reach the server can spend that session's budget. See `ServerOptions` for the keyword arguments.
    """
    budget, daily_budget, wait = options["budget"], options["daily_budget"], options.get("wait", 45.0)
    if not all(isinstance(limit, int | float) and 0 <= limit < math.inf for limit in (budget, daily_budget, wait)):
        raise InputError("budget, daily_budget and wait must be finite numbers, 0 or more.")
    allow = options.get("allow")
    if isinstance(options.get("files"), str) or isinstance(allow, str):
        raise InputError("files and allow must be lists, not one string.")
    if unknown := [id for id in allow or () if id not in runtime.registry]:
        raise InputError(
            f"there is no pattern {unknown[0]!r} to allow. Use its full id.", code="PATTERN_NOT_REGISTERED"
        )
    model_answers = options.get("model_answers") is True
    session = McpSession(runtime, options["session_id"], budget, daily_budget, allow, model_answers)
    media = MediaExchange(runtime.media, session.toolbox, options.get("files", ()), options.get("output"))

    async def tools(context: _Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list_tools(session.toolbox.descriptors, media.folders, model_answers))

    async def call(
        context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        return await ToolCallHandler(session, media, context, wait).serve(params)

    async def resources(context: _Context, params: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])  # results link to them

    async def read(context: _Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        try:
            return types.ReadResourceResult(contents=[await media.read(params.uri)])
        except OrchestralError as error:
            raise MCPError(types.INVALID_PARAMS, error.message) from None

    return Server(
        "orchestral",
        version=version("orchestral-python"),
        instructions=INSTRUCTIONS,
        on_list_tools=tools,
        on_call_tool=call,
        on_list_resources=resources,
        on_read_resource=read,
    )


async def serve_stdio(runtime: InlineRuntime, **options: Unpack[ServerOptions]) -> None:
    """Serve MCP on standard input and output, until the client disconnects or a signal stops the process.

    It opens and closes the runtime, and turns `runtime.take_over` off. Unfinished jobs are kept, but continue only when
    the client asks for them again. See `ServerOptions` for the keyword arguments.
    """
    server, diversion = create_server(runtime, **options), ExitStack()
    stopping: asyncio.Future[None] = asyncio.Future()
    signals = StopSignals(runtime, lambda: stopping.set_result(None))

    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            diversion.enter_context(redirect_stdout(sys.stderr))  # otherwise the app's prints would reach the client
            await server.run(incoming, outgoing, server.create_initialization_options())

    runtime.take_over = False
    with diversion, signals.listening():
        async with runtime:
            serving = asyncio.create_task(serve())
            await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
    if not serving.done():  # its thread is reading standard input, and cannot be cancelled
        exit_by_signal(signals.received[0])
    await serving
