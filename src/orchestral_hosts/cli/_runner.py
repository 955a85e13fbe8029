"""Finding the runtime that a command is for, and running the command on it."""

from __future__ import annotations

import asyncio
import atexit
import gc
import json
import os
import shlex
import sys
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import platformdirs
import typer

from orchestral_core import InputError, to_json
from orchestral_core._internal import to_job_error

from .._config_file import FILE_NAME, find_file
from .._signals import run_until_stopped
from ._loading import load_app, load_config, read_overrides
from ._options import App, ConfigPath, Fake, Json, Overrides, State
from ._text import plain, say

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime

APP_VARIABLE = "ORCHESTRAL_APP"


class Exit(IntEnum):
    """2 is left for a mistake in the options."""

    DONE = 0
    FAILED = 1
    PAUSED = 3
    INTERRUPTED = 130


@dataclass(frozen=True)
class CommandResult:
    """What a command prints on standard output, for a script and for a person."""

    data: Any
    text: str = ""
    exit: Exit = Exit.DONE


@dataclass(frozen=True)
class AppOptions:
    """The options that choose a command's runtime."""

    app: App = None
    fake: Fake = False
    state: State = None
    config: ConfigPath = None
    overrides: Overrides = None

    @property
    def named_app(self) -> str | None:
        return self.app or (None if self.fake or self.config else os.environ.get(APP_VARIABLE))

    @property
    def config_file(self) -> Path | None:
        """The `orchestral.toml` that gives the runtime, if one does."""
        return None if self.fake or self.named_app else find_file(self.config)

    @property
    def fake_folder(self) -> Path:
        """A folder of its own: a job is known by its input, so a real run would be given a fake's result."""
        return (self.state or platformdirs.user_state_path("orchestral")).expanduser() / "fake"

    def with_budget(self, budget: float | None) -> Self:
        """A job can only tighten its runtime's budget, so `--budget` has to override the file's too."""
        if budget is None or self.config_file is None:
            return self
        return replace(self, overrides=[*(self.overrides or ()), f"limits.budget={budget}"])

    def runtime(self) -> InlineRuntime:
        if self.fake and self.app:
            raise InputError("give --app or --fake, not both.", code="APP_INVALID")
        if file := self.config_file:
            with redirect_stdout(sys.stderr):
                return load_config(file, self.overrides or (), self.state)
        if not (self.fake or self.named_app):
            message = "run `orchestral init` here, or name your runtime with --app module:attribute, or try --fake."
            raise InputError(f"this folder has no {FILE_NAME}: {message}", code="APP_REQUIRED")
        if self.config or self.overrides:
            raise InputError("--config and --set go with neither an app nor --fake.", code="APP_INVALID")
        if not self.named_app:
            from ._fakes import fake_runtime

            return fake_runtime(self.fake_folder)
        if self.state is not None:
            message = f"--state goes with --fake or {FILE_NAME}. Your app names its own stores."
            raise InputError(message, code="APP_INVALID")
        with redirect_stdout(sys.stderr):
            return load_app(self.named_app)

    def reader(self) -> InlineRuntime:
        """Return a runtime for a command that only queries the job store, and so need not load the catalog."""
        if not self.named_app:  # no user code runs, so the collection at exit is only a delay
            atexit.register(gc.freeze)
        if file := self.config_file:
            from ..config._building import load_stores

            return load_stores(file, read_overrides(self.overrides or (), self.state))
        if self.fake and not (self.app or self.config or self.overrides):
            from orchestral_runtime import InlineRuntime
            from orchestral_runtime.sqlite import SqliteJobStore

            return InlineRuntime(store=SqliteJobStore(self.fake_folder / "jobs.db"))
        return self.runtime()

    def command(self, *words: str) -> str:
        """A command for the same runtime, to paste into a shell."""
        where = ["--fake"] if self.fake else ["--app", self.named_app] if self.named_app else []
        if file := self.config_file:
            where += ["--config", str(file)] if self.config or file != Path(FILE_NAME) else []
            where += [word for override in self.overrides or () for word in ("--set", override)]
        state = ["--state", self.state] if self.state else []
        return shlex.join(map(str, ["orchestral", *words, *where, *state]))


@dataclass(frozen=True)
class CommandRunner(AppOptions):
    """Runs a command on an open runtime. Standard output gets only the command's result, as text or one JSON value."""

    as_json: Json = False

    def execute(
        self,
        command: Callable[[InlineRuntime], Coroutine[Any, Any, CommandResult]],
        make: Callable[[], InlineRuntime] | None = None,
    ) -> None:
        """Run a command, print its result and exit. Whatever the app prints goes to standard error."""
        try:
            with redirect_stdout(sys.stderr):
                runtime = (make or self.runtime)()
                result = asyncio.run(run_until_stopped(runtime, lambda: command(runtime)))
        except asyncio.CancelledError:
            raise typer.Exit(Exit.INTERRUPTED) from None
        except Exception as raised:
            error = to_job_error(raised)
            if self.as_json:
                print(json.dumps({"error": to_json(error)}))
            if error.code != "PLAN_INVALID":
                raise
            say(f"error: {error.message.removeprefix('PLAN_INVALID: ')}")  # its report has lines of its own
            raise typer.Exit(Exit.FAILED) from None
        if self.as_json:
            print(json.dumps(to_json(result.data)))
        elif result.text:
            print(plain(result.text))
        raise typer.Exit(result.exit)
