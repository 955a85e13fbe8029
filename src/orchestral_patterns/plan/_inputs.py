"""Whether a step's input can suit its pattern, before its references have values."""

from collections.abc import Iterator

from pydantic import ValidationError

from orchestral_core import Schema, validate
from orchestral_core._internal import Issue

from ._binding import map_references
from ._graph import StepNode, written_path
from ._reference_rules import ReferenceScope
from ._references import CallerRef, Path, ValueRef
from ._shapes import UNKNOWN, describe_types, shape_of


def input_issues(node: StepNode, schema: Schema, scope: ReferenceScope) -> list[Issue]:
    """The issues that no value of the references could cure."""
    return [*_literal_issues(node, schema), *_type_issues(node, schema, scope)]


def _literal_issues(node: StepNode, schema: Schema) -> Iterator[Issue]:
    unknown = {path for path, found in node.strings if not isinstance(found, str | CallerRef)}
    unknown.update(path for path, _ in node.unserialisable)
    above = {path[:depth] for path in unknown for depth in range(len(path))}
    written = map_references(node.template, lambda reference, _: reference.text)
    try:
        validate(schema, written)
    except ValidationError as error:
        for found in error.errors(include_url=False, include_context=False, include_input=False):
            location: Path = found["loc"]
            path = written_path(written, location, missing=found["type"] == "missing")
            at_or_below = any(path[:depth] in unknown for depth in range(len(path) + 1))
            # A check of the model's own, or a union, is judged by a whole of which a part is still unknown.
            by_code = found["type"] in ("value_error", "assertion_error") and path in above
            by_union = path != location and _common_start(path, location) in above
            if not (at_or_below or by_code or by_union):
                yield {"path": list(path), "message": found["msg"]}
    except Exception as error:  # a validator of the pattern's own
        if not unknown:
            yield {"path": [], "message": f"its schema raised {type(error).__name__}"}


def _common_start(path: Path, location: Path) -> Path:
    return path[: next((at for at, part in enumerate(path) if part != location[at]), len(path))]


def _type_issues(node: StepNode, schema: Schema, scope: ReferenceScope) -> Iterator[Issue]:
    for path, found in node.strings:
        if isinstance(found, ValueRef):
            given, wanted = scope.types_of(found, node.index), (shape_of(schema).follow(path) or UNKNOWN).types
            if wanted and not given & wanted:
                message = f"{found.text} is of type {describe_types(given)}, not {describe_types(wanted)}"
                yield {"path": list(path), "message": message}
