"""`orchestral worker`: run the jobs of a Temporal queue."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from orchestral_core import InputError

from .._signals import run_until_stopped
from ._report import note, show_logs
from ._runner import AppOptions


def worker(
    options: AppOptions,
    jobs: Annotated[int, typer.Option(min=1, help="Root jobs to run at once. Parked jobs do not count.")] = 100,
    sweep_interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often to look for jobs that were never sent to Temporal.")
    ] = 10.0,
) -> None:
    """Run jobs for a fleet. SIGTERM or Ctrl-C hands them over to the other workers."""
    from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore

    runtime = options.runtime()
    if isinstance(runtime.store, InMemoryJobStore) or isinstance(runtime.media, InMemoryMediaStore):
        raise InputError(
            f"{options.named_app} keeps its jobs or its media in memory, where no other process can find them. Give it"
            " a store= and a media= that the fleet shares.",
            code="WORKER_OPTIONS_INVALID",
        )
    from ..temporal import run_worker

    on_ready = partial(note, "ready", f"running up to {jobs} jobs at once.")
    work = partial(run_worker, runtime, jobs=jobs, sweep_interval=sweep_interval, on_ready=on_ready)
    show_logs()
    with suppress(asyncio.CancelledError):
        asyncio.run(run_until_stopped(runtime, work, take_over=True))
