"""The problems that validation finds in a plan, and how they are displayed."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any, Literal

from orchestral_core import InputError, WireModel, to_json
from orchestral_core._internal import Maybe

from ._references import Path, format_path

_WIDTH = 100


class PlanProblem(WireModel):
    """A rule that the plan breaks. `path` locates it in the plan, and `hint` suggests a fix."""

    code: str
    path: list[str | int]
    message: str
    hint: Maybe[str] = None
    step_id: Maybe[str] = None
    details: Maybe[dict[str, Any]] = None

    def __str__(self) -> str:
        return " ".join(filter(None, [f"{format_path(self.path) or 'plan'}:", self.message, self.hint]))


class PlanInvalid(InputError, tag="plan-invalid"):
    """Raised for an invalid plan, before anything is spent on it. `details["problems"]` lists every problem."""

    code = "PLAN_INVALID"

    def __init__(self, problems: Sequence[PlanProblem], report: str | None = None) -> None:
        shown = [str(problem) for problem in problems[:3]]
        if len(problems) > 3:
            shown.append(f"And {len(problems) - 3} more, in details.problems.")
        message = f"the plan has {counted(len(problems), 'problem')}." + (report or " " + " ".join(shown))
        super().__init__(message, details={"problems": to_json(list(problems))})


def problem(code: str, path: Path, message: str, hint: str | None = None, /, **details: Any) -> PlanProblem:
    return PlanProblem(code=f"PLAN_{code}", path=list(path), message=message, hint=hint, details=details or None)


def closest(word: object, choices: Sequence[str], likeness: float) -> str | None:
    """Return the choice that is most like a word, ignoring case, if their likeness from 0 to 1 is high enough."""
    by_lower = {choice.lower(): choice for choice in choices[:256]}
    close = get_close_matches(str(word)[:128].lower(), by_lower, n=1, cutoff=likeness)
    return by_lower[close[0]] if close else None


def suggest(word: object, choices: Iterable[str], noun: str | None = None) -> str | None:
    """Return a "did you mean" hint for a near miss. Otherwise list the choices, if `noun` names them."""
    known = list(choices)[:256]
    if meant := closest(word, known, 0.6 if noun else 0.8):
        return f"Did you mean {meant!r}?"
    if noun is None:
        return None
    return f"The {noun} are {', '.join(known[:24])}." if known else f"There are no {noun}."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def brief(text: str) -> str:
    """Quote user text for a message, truncating it if it is long."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


class PlanDiagnostic(PlanProblem):
    """A problem with its position in a plan file. Lines and columns count characters, starting at 1.

    Only the severity `error` prevents the plan from running.
    """

    severity: Literal["error", "warning"]
    line: int
    column: int

    def render(self, name: str, source_line: str) -> str:
        """Format the problem like a compiler error, with a caret under its position in the source line."""
        start = max(0, self.column - 1 - _WIDTH // 2) if self.column > _WIDTH else 0
        before = ("..." if start else "") + printable(source_line[start : self.column - 1])
        after = printable(source_line[self.column - 1 : start + _WIDTH + 20])
        gutter = " " * len(str(self.line))
        lines = [f"{printable(name)}:{self.line}:{self.column}: {self.severity} {self.code}: {printable(self.message)}"]
        if source_line:
            lines += [f"  {self.line} | {before}{after}", f"  {gutter} | {' ' * sum(map(_cells, before))}^"]
        if self.hint:
            lines.append(f"  {gutter} = {printable(self.hint)}")
        return "\n".join(lines)


def printable(text: str) -> str:
    """Replace control characters, so that the text cannot move a terminal's cursor or change its colors."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)


def _cells(char: str) -> int:
    return 0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
