"""A progress bar on standard error, drawn only for a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

ShowProgress = Callable[[float | None, str], None]
"""Takes the completed fraction, or `None` if it is unknown, and a description of the current work."""


@contextmanager
def progress_bar() -> Iterator[ShowProgress]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda fraction, doing: None
        return
    columns = TextColumn("{task.description:<20}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Starting", total=None)

        def show(fraction: float | None, doing: str) -> None:
            bar.update(task, description=doing, completed=fraction, total=None if fraction is None else 1)

        yield show
