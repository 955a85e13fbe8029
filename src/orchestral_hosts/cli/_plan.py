"""`orchestral plan`: check a plan file, compile it, or draw it."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from orchestral_core import InputError, PatternRegistry, to_json

from ._loading import load_attribute, load_config
from ._options import ConfigPath
from ._runner import AppOptions

if TYPE_CHECKING:
    from orchestral_patterns.plan import CompiledPlan, PlanCheck

app = typer.Typer(help="Check, compile and draw plan files.", no_args_is_help=True, rich_markup_mode=None)

_File = Annotated[str, typer.Argument(metavar="FILE", help="A plan, in JSON or YAML.")]
_App = Annotated[
    str | None,
    typer.Option("--app", metavar="MODULE:ATTRIBUTE", help="Your runtime or registry. The default is the catalog."),
]


@app.command()
def check(
    file: _File,
    app: _App = None,
    config: ConfigPath = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Show every problem of a plan. Exits with 1 if any is an error."""
    result = _check(file, AppOptions(app, config=config))
    version = result.compiled.version if result.compiled else None
    if as_json:
        print(json.dumps(to_json({"ok": result.ok, "version": version, "diagnostics": result.diagnostics})))
    else:
        verdict = f"The plan is valid. Its version is {version}." if result.ok else "The plan is not valid."
        _write(f"{result.render()}\n\n{verdict}\n".lstrip())
    raise typer.Exit(0 if result.ok else 1)


@app.command("compile")
def compile_(file: _File, app: _App = None, config: ConfigPath = None) -> None:
    """Print a plan as stable JSON, whose SHA-256 is its version."""
    _write(_compiled(file, AppOptions(app, config=config)).text)


@app.command()
def graph(file: _File, app: _App = None, config: ConfigPath = None) -> None:
    """Print a plan as a Mermaid flowchart."""
    _write(_compiled(file, AppOptions(app, config=config)).to_mermaid())


@app.command()
def schema() -> None:
    """Print the JSON Schema of a plan file, for editors."""
    from orchestral_patterns.plan import plan_file_json_schema

    _write(json.dumps(plan_file_json_schema(), indent=2) + "\n")


def _check(file: str, options: AppOptions) -> PlanCheck:
    from orchestral_core.memory import InMemoryJobStore
    from orchestral_patterns.plan import check_plan_file

    if config := options.config_file:  # checking needs its patterns, but not its keys or servers
        with redirect_stdout(sys.stderr):
            runtime = load_config(config, models=[], store=InMemoryJobStore(), media=None, engine=None)
        return check_plan_file(file, runtime.registry, strict=True)
    return check_plan_file(file, _registry_of(options.named_app) if options.named_app else _catalog(), strict=True)


def _compiled(file: str, options: AppOptions) -> CompiledPlan:
    result = _check(file, options)
    if result.diagnostics:
        print(result.render(), file=sys.stderr)
    if result.compiled is None:
        raise typer.Exit(1)
    return result.compiled


def _write(text: str) -> None:
    """Write the same bytes in every locale and on every system, so that a saved copy's hash equals the version."""
    typer.echo(text.encode(), nl=False)


def _catalog() -> PatternRegistry:
    from orchestral_patterns import MANIFEST, register_catalog

    def never_run(*args: object, **options: object) -> NoReturn:
        raise InputError("this catalog is for checking plans, and has no media operations.")

    registry = PatternRegistry()
    operations = {name: never_run for entry in MANIFEST["patterns"] for name in entry["requiredOps"]}
    register_catalog(registry, {**operations, "getPattern": registry.get})
    return registry


def _registry_of(host: str) -> PatternRegistry:
    with redirect_stdout(sys.stderr):
        found = load_attribute(host)
    registry = getattr(found, "registry", found)
    if not isinstance(registry, PatternRegistry):
        raise InputError(f"{host} is neither a runtime nor a registry. Name one of those.", code="APP_INVALID")
    return registry
