"""A problem at its place in a file, and how it is shown."""

import unicodedata
from typing import Literal

from ._problems import PlanProblem

_WIDTH = 100


class PlanDiagnostic(PlanProblem):
    """A problem in a plan file. Lines and columns count characters from 1. Only an `error` stops the plan."""

    severity: Literal["error", "warning"]
    line: int
    column: int

    def render(self, name: str, source_line: str) -> str:
        """The problem as a compiler would show it, with a caret under its place in the line."""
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
    """Text that cannot move a terminal's cursor or change its colours."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)


def _cells(char: str) -> int:
    return 0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
