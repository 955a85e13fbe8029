"""The commands that serve a runtime to others."""

import asyncio
from pathlib import Path
from typing import Annotated

import platformdirs
from typer import Option

from ._report import note, show_logs
from ._runner import AppOptions


def serve(
    options: AppOptions,
    host: Annotated[str, Option(metavar="ADDRESS", help="A loopback address.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="The port. 0 picks a free one.")] = 8000,
    batches: Annotated[
        Path | None, Option(metavar="DIR", help="Where batches that are started on the page go. Default: batches.")
    ] = None,
) -> None:
    """Serve the jobs page on this machine."""
    from .. import web

    runtime = options.runtime()
    show_logs()
    folders = web.BatchFolders(batches or (options.fake_folder / "batches" if options.fake else "batches"))
    asyncio.run(web.serve(runtime, host, port, batches=folders, on_ready=lambda url: note("serving", url)))


def mcp(
    options: AppOptions,
    budget: Annotated[float, Option(min=0, metavar="USD", help="The most that one job may cost.")] = 2.0,
    daily_budget: Annotated[
        float, Option(min=0, metavar="USD", help="The most that the session may spend in a UTC day.")
    ] = 10.0,
    files: Annotated[
        list[Path] | None, Option(metavar="DIR", help="A folder whose images, sound and video the model may use.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Where media is saved. By default, in Downloads.")
    ] = None,
    allow: Annotated[list[str] | None, Option(metavar="PATTERN", help="Offer only these patterns.")] = None,
    model_answers: Annotated[
        bool, Option("--model-answers", help="Let the model answer questions, which may approve spending.")
    ] = False,
    session: Annotated[str, Option(metavar="ID", help="The session that owns the jobs and the handles.")] = "mcp",
    wait: Annotated[float, Option(min=0, metavar="SECONDS", help="How long a tool call waits for its job.")] = 45.0,
) -> None:
    """Serve the patterns as MCP tools, on standard input and output."""
    from ..mcp import serve_stdio

    # MCP clients start their servers in an arbitrary folder, so the default must not be a relative path.
    default = options.fake_folder / "output" if options.fake else platformdirs.user_downloads_path() / "orchestral"
    serving = serve_stdio(
        options.runtime(),
        session_id=session,
        budget=budget,
        daily_budget=daily_budget,
        files=files or (),
        output=output or default,
        allow=allow or None,
        model_answers=model_answers,
        wait=wait,
    )
    show_logs()
    asyncio.run(serving)
