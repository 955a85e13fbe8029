"""`orchestral review`, which opens a batch's results in a grid."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestral_core import InputError

from ._report import note, show_logs
from ._runner import AppOptions


def review(
    options: AppOptions,
    folder: Annotated[Path, Argument(metavar="DIR", help="The output folder of a batch.")],
    port: Annotated[int, Option(metavar="N", help="By default, a free one.")] = 0,
) -> None:
    """Review a batch's results in a grid, on this machine."""
    from .. import web
    from ..batch import Batch

    if not Batch.exists(folder):
        message = f"{folder} holds no batch. Pass the folder that orchestral batch wrote to with -o."
        raise InputError(message, code="BATCH_NOT_FOUND")
    runtime, batches = options.runtime(), web.BatchFolders(existing={"local": [folder]})
    address = f"#/batches/{batches.of('local')[0].id}"

    async def serve() -> None:
        async with aclosing(runtime.store):
            await Batch(runtime, folder).check_store()
        await web.serve(runtime, port=port, batches=batches, on_ready=lambda url: note("review at", url + address))

    show_logs()
    asyncio.run(serve())
