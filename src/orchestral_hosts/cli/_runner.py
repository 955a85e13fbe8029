"""Finding the runtime that a command is for, and running the command on it."""

from __future__ import annotations

import asyncio
import json
import os
import shlex
import sys
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs
import typer

from orchestral_core import InputError, to_json
from orchestral_core._internal import to_job_error

from .._signals import run_until_stopped
from ._loading import load_app
from ._options import App, Fake, Json, State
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

    @property
    def named_app(self) -> str | None:
        return self.app or (None if self.fake else os.environ.get(APP_VARIABLE))

    @property
    def fake_folder(self) -> Path:
        """A folder of its own: a job is known by its input, so a real run would be given a fake's result."""
        return (self.state or platformdirs.user_state_path("orchestral")).expanduser() / "fake"

    def runtime(self) -> InlineRuntime:
        if self.fake and self.app:
            raise InputError("give --app or --fake, not both.", code="APP_INVALID")
        if self.fake:
            from ._fakes import fake_runtime

            return fake_runtime(self.fake_folder)
        if not self.named_app:
            raise InputError("name your runtime with --app module:attribute, or try --fake.", code="APP_REQUIRED")
        if self.state is not None:
            raise InputError("--state goes with --fake. Your app names its own stores.", code="APP_INVALID")
        with redirect_stdout(sys.stderr):
            return load_app(self.named_app)

    def command(self, *words: str) -> str:
        """A command for the same runtime, to paste into a shell."""
        where = ["--fake"] if self.fake else ["--app", self.named_app]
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
