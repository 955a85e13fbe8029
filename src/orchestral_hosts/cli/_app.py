"""The commands. Each has a module of its own, and imports what is slow or optional only when it runs."""

from importlib.metadata import version
from typing import Annotated

import typer

from . import _plan
from ._narrate import narrate
from ._worker import worker

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(narrate)
app.command()(worker)
app.add_typer(_plan.app, name="plan")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("orchestral-python"))
        raise typer.Exit


@app.callback()
def _orchestral(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run media-generation jobs that are never lost and never paid for twice."""
