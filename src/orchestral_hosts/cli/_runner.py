"""Finds the runtime for a command, and runs the command on it."""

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
    """The exit statuses. 2 is reserved for usage errors."""

    DONE = 0
    FAILED = 1
    PAUSED = 3
    INTERRUPTED = 130


@dataclass(frozen=True)
class CommandResult:
    """A command's result: `data` for `--json`, `text` for people, and the exit status."""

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
        """The `orchestral.toml` that defines the runtime, or `None` if none is used."""
        return None if self.fake or self.named_app else find_file(self.config)

    @property
    def fake_folder(self) -> Path:
        """The folder for `--fake` jobs, which keeps their results apart from real ones."""
        return (self.state or platformdirs.user_state_path("orchestral")).expanduser() / "fake"

    def with_budget(self, budget: float | None) -> Self:
        """Apply `--budget` to the config file's budget too, because a job can only tighten its runtime's."""
        if budget is None or self.config_file is None:
            return self
        return replace(self, overrides=[*(self.overrides or ()), f"limits.budget={budget}"])

    def runtime(self) -> InlineRuntime:
        if self.fake and self.app:
            raise InputError("use --app or --fake, not both.", code="APP_INVALID")
        if file := self.config_file:
            with redirect_stdout(sys.stderr):
                return load_config(file, self.overrides or (), self.state)
        if not (self.fake or self.named_app):
            message = "run `orchestral init` here, or name your runtime with --app module:attribute, or try --fake."
            raise InputError(f"this folder has no {FILE_NAME}: {message}", code="APP_REQUIRED")
        if self.config or self.overrides:
            raise InputError("--config and --set cannot be combined with an app or --fake.", code="APP_INVALID")
        if not self.named_app:
            from ._fakes import fake_runtime

            return fake_runtime(self.fake_folder)
        if self.state is not None:
            message = f"--state applies only to --fake or {FILE_NAME}. Your app sets its own stores."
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
        """Return a shell command that runs `words` against the same runtime, for the user to paste."""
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
