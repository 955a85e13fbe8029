"""Shows a job's progress on standard error: a line for each finished step and, on a terminal, the running steps."""

import asyncio
import sys

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from orchestral_core import Job, JobEvent
from orchestral_runtime import InlineRuntime

from ..history import events_so_far, follow
from ..projection import JobView, Projection
from ._text import one_line, say
from ._views import doing, event_line, walk

_FRAME_SECONDS = 0.2
_MOST_ROWS = 10


class ProgressDisplay:
    """Shows each of a job's events once, across any number of waits."""

    def __init__(self, runtime: InlineRuntime, job: Job, since: int) -> None:
        """Steps that ended before `since`, in epoch milliseconds, are not printed."""
        self._runtime = runtime
        self._job = job
        self._since = since
        self._projection = Projection()
        self._notes_shown = 0
        self._has_news = True
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)

    async def wait(self) -> Job:
        """Wait for the job like `wait_job`, showing its progress in the meantime."""
        showing = [asyncio.create_task(self._follow())]
        if sys.stderr.isatty():
            showing.append(asyncio.create_task(self._draw()))
        try:
            job = await self._runtime.wait_job(self._job.id)
        finally:
            for task in showing:
                task.cancel()
            self._live.stop()
            await asyncio.gather(*showing, return_exceptions=True)
        async for event in events_so_far(self._runtime, job.id, self._projection.seq):
            self._take(event)
        notes = self._projection.view().notes
        for note in notes[self._notes_shown :]:
            say(f"note: {one_line(note)}")
        self._notes_shown = len(notes)
        return job

    async def _follow(self) -> None:
        async with follow(self._runtime, self._job.id, self._projection.seq) as events:
            async for event in events:
                self._take(event)

    def _take(self, event: JobEvent) -> None:
        self._projection.apply(event)
        self._has_news = True
        if event.type == "job:question":
            self._live.stop()  # the app's own handler may be about to use the terminal
        if (event.at or 0) >= self._since and (line := event_line(event)):
            if self._live.is_started:
                self._live.console.print(Text(line), soft_wrap=True)
            else:
                say(line)

    async def _draw(self) -> None:
        spinner, is_asking = Spinner("dots"), False
        while True:
            await asyncio.sleep(_FRAME_SECONDS)
            if self._has_news:
                view, self._has_news = self._projection.view(), False
                spinner.update(text=Text(_at_work(self._job.pattern_id, view)))
                is_asking = bool(view.questions)
            if not is_asking:
                self._live.start()
                self._live.update(spinner, refresh=True)


def _at_work(pattern_id: str, view: JobView) -> str:
    rows = [f"    {one_line(step.path)}  {doing(step)}" for step in walk(view.steps) if step.status == "running"]
    more = [f"    and {len(rows) - _MOST_ROWS} more"] if len(rows) > _MOST_ROWS else []
    return "\n".join([f"{one_line(pattern_id)}  {doing(view)}", *rows[:_MOST_ROWS], *more])
