"""`orchestral worker`: run the jobs of a Temporal queue."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from orchestral_core import InputError

from .._signals import on_stop_signal
from ._loading import load_app
from ._report import note
from ._runner import APP_VARIABLE

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime


def worker(
    app: Annotated[
        str,
        typer.Option(
            "--app", metavar="MODULE:ATTRIBUTE", envvar=APP_VARIABLE, help="Your runtime, built with a TemporalEngine."
        ),
    ],
    jobs: Annotated[int, typer.Option(min=1, help="Root jobs to run at once. Parked jobs do not count.")] = 100,
    sweep_interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often to look for jobs that Temporal never heard of.")
    ] = 10.0,
) -> None:
    """Run jobs for a fleet. SIGTERM or Ctrl-C hands them over to the other workers."""
    from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore

    runtime = load_app(app)
    if isinstance(runtime.store, InMemoryJobStore) or isinstance(runtime.media, InMemoryMediaStore):
        raise InputError(
            f"{app} keeps its jobs or its media in memory, where no other process can find them. Give it a store= and"
            " a media= that the fleet shares.",
            code="WORKER_OPTIONS_INVALID",
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    asyncio.run(_work(runtime, jobs, sweep_interval))


async def _work(runtime: InlineRuntime, jobs: int, sweep_interval: float) -> None:
    from orchestral_hosts.temporal import run_worker

    def on_ready() -> None:
        note("ready", f"running up to {jobs} jobs at once.")

    with on_stop_signal(lambda _: working.cancel()), suppress(asyncio.CancelledError):
        async with runtime:
            serving = run_worker(runtime, jobs=jobs, sweep_interval=sweep_interval, on_ready=on_ready)
            await (working := asyncio.create_task(serving))
