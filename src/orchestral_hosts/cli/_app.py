"""The Typer app. Commands import slow or optional modules only when they run."""

from typing import Annotated

import typer

from . import _plan
from ._batch import batch
from ._catalog_commands import explain, patterns, quote
from ._init import init
from ._job_commands import answer, cancel, resume, run
from ._narrate import narrate
from ._options import App, ConfigPath, Fake, Json, Overrides, State, with_option_groups
from ._review import review
from ._server_commands import mcp, serve
from ._store_commands import jobs, prune, show, spend
from ._worker import worker

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS = (
    run,
    batch,
    review,
    answer,
    resume,
    cancel,
    jobs,
    show,
    spend,
    prune,
    patterns,
    explain,
    quote,
    narrate,
    serve,
    mcp,
    worker,
)
for command in _COMMANDS:
    app.command()(with_option_groups(command))
app.command()(init)
app.add_typer(_plan.app, name="plan")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("orchestral-python"))
        raise typer.Exit


@app.callback()
def _orchestral(
    context: typer.Context,
    host: App = None,
    fake: Fake = False,
    state: State = None,
    config: ConfigPath = None,
    overrides: Overrides = None,
    as_json: Json = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run media-generation jobs that are never lost and never paid for twice."""
    # These options mean the same before the command as after it.
    shared = {"app": host, "fake": fake, "state": state, "config": config, "overrides": overrides, "as_json": as_json}
    given = {name: value for name, value in shared.items() if value}
    context.default_map = {
        context.invoked_subcommand or "": given | dict.fromkeys(("check", "compile", "graph"), given)
    }
