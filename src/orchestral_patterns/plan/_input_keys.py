"""Finds the keys in a step's input that its pattern does not declare."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from pydantic.alias_generators import to_camel

from orchestral_core import input_schema

from ._graph import Graph
from ._pattern import GetPattern
from ._problems import PlanProblem, brief, closest, problem
from ._references import Path
from ._shapes import Shape, shape_of

_MOST_KEYS = 64  # finding near misses is slow, and an input with more keys was not written by hand
_LIKENESS = 0.75  # one wrong letter in four
# Atomics pass undeclared keys to their adapter. These are the ones that many models read.
_COMMON_KEYS = (
    *("size", "imageSize", "aspectRatio", "resolution", "quality", "n", "seed", "durationSeconds"),
    *("voice", "speed", "instructions", "timestamps", "format", "outputFormat", "providerOptions"),
)


def key_problems(graph: Graph, get_pattern: GetPattern, *, strict: bool) -> tuple[list[PlanProblem], list[PlanProblem]]:
    """Return the errors and the warnings.

    A model may have keys of its own, such as `voice_id`, so the only error is a likely typo of a key that the step
    leaves out. Without `strict`, there are no errors, and only near misses get a warning.
    """
    errors: list[PlanProblem] = []
    warnings: list[PlanProblem] = []
    for node in graph.nodes:
        if (pattern := get_pattern(node.step.pattern)) is None:
            continue
        common = _COMMON_KEYS if pattern.kind == "atomic" else ()
        found = _unknown(node.template, shape_of(input_schema(pattern)), ("steps", node.index, "input"), common)
        for at, key, known, given in islice(found, _MOST_KEYS):
            meant = closest(key, known, _LIKENESS)
            if meant or strict:
                message = f"{pattern.id} does not declare {brief(key)}, so it may have no effect."
                hint = f"Did you mean {meant!r}?" if meant else "Check that the model accepts it."
                is_typo = meant and meant not in given and _is_typo(key.replace("_", ""), meant)
                unknown = node.own(problem("INPUT_KEY_UNKNOWN", (*at, key), message, hint, key=key))
                (errors if strict and is_typo else warnings).append(unknown)
    return errors, warnings


def _is_typo(key: str, meant: str) -> bool:
    """Tell a typo from another word with many of the same letters, such as `stop` for `topP`."""
    return key[:1].lower() == meant[:1].lower() and abs(len(key) - len(meant)) <= 1


def _unknown(
    value: Any, shape: Shape | None, at: Path, common: Sequence[str] = ()
) -> Iterator[tuple[Path, str, list[str], set[str]]]:
    """Yield each unknown key at any depth, with its object's path, known keys and given keys."""
    if shape is None:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown(item, shape.child(index), (*at, index))
    elif isinstance(value, dict):
        known = [*shape.fields, *common] if shape.fields else []
        spelt = {key: key if key in known or not known else to_camel(key[:128]) for key in value}
        for key, name in spelt.items():
            if known and name not in known:
                yield at, key, known, set(spelt.values())
            else:
                yield from _unknown(value[key], shape.child(name), (*at, key))
