"""Checks, compiles and loads plan files."""

import json
import logging
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, cast

from orchestral_core import Exposure, MissingExtraError, PatternRegistry

from ._document import PlanFile, declaration_problems, placeholder_problems, warnings_of
from ._graph import parse_plan
from ._input_keys import key_problems
from ._mermaid import plan_to_mermaid
from ._metas import plan_to_meta
from ._pattern import PlanPattern
from ._problems import PlanDiagnostic, PlanInvalid, PlanProblem, problem, suggest
from ._references import format_path
from ._source import MAX_FILE_BYTES, Builder, Located, SourceError, read_json
from ._validate import graph_problems
from ._wire import stable_json, version_of

_MOST_SHOWN = 100
_TOO_LARGE = f"over {MAX_FILE_BYTES // 2**20} MiB.", "Pass bulky data in as a parameter."


@dataclass(frozen=True)
class CompiledPlan:
    """A validated plan in canonical form. `text` is itself a valid plan file, and `version` is its SHA-256 digest."""

    id: str
    file: PlanFile
    text: str
    version: str

    def to_meta(self, registry: PatternRegistry, *, exposure: Exposure | None = None) -> PlanPattern:
        """Return the plan as a pattern, ready to register. It runs no step unless every step has a model."""
        pattern = plan_to_meta(
            self.file.bare(),
            id=self.id,
            lookup=registry,
            inputs=self.file.inputs(),
            asset_needs=self.file.asset_needs(),
            concurrency=self.file.concurrency,
            exposure=exposure,
            require_models=True,
        )
        return replace(pattern, version=self.version)

    def to_mermaid(self) -> str:
        """Return the plan as a Mermaid flowchart."""
        return plan_to_mermaid(self.file.bare())


@dataclass(frozen=True)
class PlanCheck:
    """The result of checking a plan file.

    `diagnostics` lists the errors and warnings in file order. `compiled` is `None` if there are any errors.
    """

    name: str
    diagnostics: Sequence[PlanDiagnostic]
    compiled: CompiledPlan | None = None
    source: str = field(default="", repr=False)

    @property
    def ok(self) -> bool:
        """Whether the plan has no errors. It may still have warnings."""
        return self.compiled is not None

    def render(self) -> str:
        """Format the first 100 diagnostics as text, each with its source line and a caret."""
        lines = self.source.split("\n")
        shown = [found.render(self.name, lines[found.line - 1]) for found in self.diagnostics[:_MOST_SHOWN]]
        more = len(self.diagnostics) - len(shown)
        return "\n\n".join([*shown, f"And {more} more."] if more else shown)

    def unwrap(self) -> CompiledPlan:
        """Return the compiled plan, or raise `PlanInvalid` with the rendered diagnostics as its message."""
        if self.compiled is None:
            raise PlanInvalid([found for found in self.diagnostics if found.severity == "error"], f"\n{self.render()}")
        return self.compiled


def check_plan(
    source: str | bytes, registry: PatternRegistry, *, name: str = "plan", strict: bool = False
) -> PlanCheck:
    """Check the contents of a plan file. Problems are reported in the result, and never raised.

    Args:
        source: The JSON or YAML text.
        registry: The registry in which to look up the steps' patterns.
        name: The file name, for diagnostics and for the plan's default id. Its suffix selects JSON or YAML. Without a
            known suffix, text that starts with `{` is read as JSON.
        strict: Check input keys as the command line does. A likely typo of a known key is then an error, and any other
            unknown key is a warning.
    """
    text = ""
    try:
        text = _decode(source)
        read = _read(text, name)
    except SourceError as error:
        return PlanCheck(name, [_Locations(text).of_error(error, "error")], source=text)
    except UnicodeDecodeError as error:
        text = _newlines(error.object[: error.start].decode(error.encoding, "replace"))
        bad = SourceError("ENCODING", len(text), "The file is not valid UTF-8 here.", "Save it as UTF-8.")
        return PlanCheck(name, [_Locations(text).of_error(bad, "error")], source=text)
    places, root = _Locations(text), read.root or Located(None, 0)
    errors, warnings, compiled = _judge(root.value, registry, name, strict)
    found = [
        *(places.of_error(error, "error") for error in read.errors),
        *(places.of_error(warning, "warning") for warning in read.warnings),
        *(places.of_problem(error, root, "error") for error in _one_for_each_issue(errors)),
        *(places.of_problem(warning, root, "warning") for warning in warnings),
    ]
    found.sort(key=lambda diagnostic: (diagnostic.line, diagnostic.column))
    return PlanCheck(name, found, None if read.errors else compiled, text)


def check_plan_file(path: str | os.PathLike[str], registry: PatternRegistry, *, strict: bool = False) -> PlanCheck:
    """Check a JSON or YAML plan file. Problems, including an unreadable file, are reported and never raised.

    See `check_plan` for `strict`.
    """
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        message = f"The file cannot be read: {getattr(error, 'strerror', error)}."
        unreadable = SourceError("FILE_UNREADABLE", 0, message, "Check the path.")
        return PlanCheck(name, [_Locations("").of_error(unreadable, "error")])
    return check_plan(content, registry, name=name, strict=strict)


def compile_plan(path: str | os.PathLike[str], registry: PatternRegistry) -> CompiledPlan:
    """Check a plan file and return it in canonical form. Warnings are logged.

    Raises:
        PlanInvalid: If the file cannot be read or the plan has errors.
    """
    result = check_plan_file(path, registry)
    if result.ok and result.diagnostics:
        logging.getLogger("orchestral").warning("%s", result.render())
    return result.unwrap()


def load_plan(
    path: str | os.PathLike[str], registry: PatternRegistry, *, exposure: Exposure | None = None
) -> PlanPattern:
    """Load a JSON or YAML plan file as a pattern.

    The pattern is not registered yet, so a typical call is `registry.register(load_plan("ad.yaml", registry))`.

    Args:
        path: The plan file.
        registry: The registry in which to look up the steps' patterns.
        exposure: Who is offered the pattern as a tool. By default, only your application can start it.

    Raises:
        PlanInvalid: If the file cannot be read or the plan has errors.
    """
    return compile_plan(path, registry).to_meta(registry, exposure=exposure)


def _decode(source: str | bytes) -> str:
    if len(source) > MAX_FILE_BYTES:
        raise SourceError("FILE_TOO_LARGE", 0, f"The file is {_TOO_LARGE[0]}", _TOO_LARGE[1])
    text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
    return _newlines(text.removeprefix("\ufeff"))


def _newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _read(text: str, name: str) -> Builder:
    if not text.strip():
        raise SourceError("SYNTAX", 0, "The file is empty.", "A plan needs steps and output.")
    if text.lstrip().startswith("```"):
        raise SourceError("SYNTAX", text.index("`"), "The plan is in a Markdown code fence.", "Remove the ``` lines.")
    suffix = Path(name).suffix.lower()
    if suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip().startswith("{")):
        return read_json(text)
    try:
        from ._read_yaml import read_yaml
    except MissingExtraError:
        hint = "Install orchestral-python with its [cli] extra, or write the plan as JSON."
        raise SourceError("FILE_UNREADABLE", 0, "Reading YAML needs ruamel.yaml.", hint) from None
    return read_yaml(text)


def _judge(
    data: Any, registry: PatternRegistry, name: str, strict: bool
) -> tuple[list[PlanProblem], list[PlanProblem], CompiledPlan | None]:
    """Return the errors, the warnings, and the compiled plan if there are no errors."""
    if isinstance(data, dict) and data.get("format", 1) != 1:
        hint = "Upgrade orchestral-python if the file is newer than it."
        return [problem("FORMAT_UNSUPPORTED", ("format",), "This release reads only format 1.", hint)], [], None
    graph = parse_plan(data, PlanFile)
    if isinstance(graph, list):
        return graph, [], None
    file = cast(PlanFile, graph.plan)
    id = file.id or "meta_plan-" + re.sub(r"[^\w-]+", "-", Path(name).stem, flags=re.ASCII)[:100]
    errors = list(declaration_problems(file))
    inputs = dict[str, Any] if errors else file.inputs()
    errors += graph_problems(graph, registry.get, {"self_id": id, "inputs": inputs, "asset_needs": file.asset_needs()})
    errors += placeholder_problems(file, graph)
    for error in errors:
        if error.code == "PLAN_PATTERN_NOT_FOUND" and error.details:
            error.hint = suggest(error.details["pattern"], (pattern.id for pattern in registry), "patterns")
    misspelled, undeclared = key_problems(graph, registry.get, strict=strict)
    errors += misspelled
    warnings = [*warnings_of(file, graph), *undeclared]
    if errors:
        return errors, warnings, None
    text = stable_json(file)
    if len(text.encode()) > MAX_FILE_BYTES:
        return [problem("FILE_TOO_LARGE", (), f"Compiled, the plan is {_TOO_LARGE[0]}", _TOO_LARGE[1])], warnings, None
    # Parse the canonical text again, so that a file and its compiled form behave the same.
    return [], warnings, CompiledPlan(id, PlanFile.model_validate_json(text), text, version_of(text))


def _one_for_each_issue(problems: Iterable[PlanProblem]) -> Iterator[PlanProblem]:
    """Split an invalid step input into one problem for each field, so that each has its own position in the file."""
    for found in problems:
        if found.code != "PLAN_STEP_INPUT_INVALID" or found.details is None:
            yield found
            continue
        for issue in found.details["issues"]:
            yield found.model_copy(
                update={
                    "path": [*found.path, *issue["path"]],
                    "message": f"{format_path(issue['path']) or 'input'}: {issue['message']}.",
                    "hint": f"Write it as {found.details['pattern']} declares it.",
                    "details": {**found.details, "issues": [issue]},
                }
            )


class _Locations:
    """Converts character offsets to lines and columns."""

    def __init__(self, text: str) -> None:
        self._starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def of_error(self, error: SourceError, severity: Literal["error", "warning"]) -> PlanDiagnostic:
        return self._at(error.offset, problem(error.code, (), error.message, error.hint), severity)

    def of_problem(self, found: PlanProblem, root: Located, severity: Literal["error", "warning"]) -> PlanDiagnostic:
        of_key = found.code == "PLAN_SLOT_UNKNOWN" or "key" in (found.details or {})
        return self._at(root.find(tuple(found.path), key=of_key), found, severity)

    def _at(self, offset: int, found: PlanProblem, severity: Literal["error", "warning"]) -> PlanDiagnostic:
        line = bisect_right(self._starts, offset)
        return PlanDiagnostic(**dict(found), severity=severity, line=line, column=offset - self._starts[line - 1] + 1)
