"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

App = Annotated[
    str | None,
    Option("--app", metavar="MODULE:ATTRIBUTE", help="Your runtime, or a function for it. Default: $ORCHESTRAL_APP."),
]
Fake = Annotated[bool, Option("--fake", help="Use the catalog on fake models, which need no key and cost nothing.")]
State = Annotated[Path | None, Option("--state", metavar="DIR", help="Where jobs are kept, unless you use --app.")]
ConfigPath = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Default: $ORCHESTRAL_CONFIG, or ./orchestral.toml.")
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of that file, as in limits.budget=2.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value, and never ask a question.")]

JobId = Annotated[str, Argument(metavar="JOB", help="A job's id.")]
Target = Annotated[str, Argument(metavar="PATTERN", help="A pattern's id, or a plan file.")]
Pairs = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Fields as key=value or key:=JSON, and media as slot=FILE."),
]
Input = Annotated[
    str | None, Option("--input", "-i", metavar="JSON|FILE|-", help="The input as JSON. KEY=VALUE overrides it.")
]
Files = Annotated[
    list[str] | None, Option("--file", metavar="SLOT=FILE", help="Media for a slot that has the same name as a field.")
]
Budget = Annotated[float | None, Option(min=0, metavar="USD", help="The most that the job and its resumes may cost.")]
Fresh = Annotated[bool, Option("--fresh", help="Pay for a new take, even if an identical job exists.")]
Model = Annotated[
    str | None,
    Option(metavar="PROVIDER:ID", help="The model to use. In a meta or a plan, for each step that it serves."),
]
Session = Annotated[str | None, Option(metavar="ID", help="The session. Results are not shared between sessions.")]
Metadata = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="One entry of the job's metadata.")]
Output = Annotated[
    str, Option("--output", "-o", metavar="DIR|FILE", help="A folder for the media, or a file for the first asset.")
]
Plan = Annotated[Path | None, Option(metavar="FILE", help="The plan file that the job was run from.")]

OUTPUT = "output"


@dataclass(frozen=True)
class JobArguments:
    """The arguments of `run` and `quote` that describe a job."""

    target: Target
    words: Pairs = None
    input: Input = None
    file: Files = None
    budget: Budget = None
    fresh: Fresh = False
    session: Session = None
    model: Model = None
    metadata: Metadata = None


def read_metadata(pairs: list[str] | None) -> dict[str, str] | None:
    """Parse `KEY=VALUE` pairs. A missing value is left for the runtime to reject."""
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)} if pairs else None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expand each dataclass parameter of a command into its fields, because Typer has no way to share options."""
    own = signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    shared = [
        each for group in reversed(groups.values()) for each in signature(group, eval_str=True).parameters.values()
    ]
    parameters = [own[name] for name in own if name not in groups] + shared

    @wraps(command)
    def expanded(**given: Any) -> None:
        made = {name: group(*(given.pop(field.name) for field in fields(group))) for name, group in groups.items()}
        command(**made, **given)

    expanded.__dict__["__signature__"] = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded
