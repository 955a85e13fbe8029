"""Renders a plan as a Mermaid flowchart."""

import re

from ._graph import graph_of
from ._references import PARAMETERS, Reference, ValueRef, format_path


def plan_to_mermaid(plan: object) -> str:
    """Render a plan as a Mermaid flowchart, with a box for each step.

    Solid arrows represent media, and dotted arrows represent values.

    Raises:
        PlanInvalid: If the plan's structure is invalid.
    """
    graph = graph_of(plan)
    # Number the boxes, because a step may be named after a Mermaid keyword such as `end` or `class`.
    boxes = {node.id: f"step{node.index}" for node in reversed(graph.nodes)} | {PARAMETERS: "plan_input"}
    arrows: dict[str, None] = {}

    def draw(reference: Reference, label: str, box: str) -> None:
        if reference.head in boxes:
            line = "-.->" if isinstance(reference, ValueRef) else "-->"
            arrows[f'{boxes[reference.head]} {line}|"{_text(label)}"| {box}'] = None

    for node in graph.nodes:
        for path, found in node.strings:
            if not isinstance(found, str):
                draw(found, format_path(path), f"step{node.index}")
        for slot, bound in node.bindings.items():
            for _, asset in bound:
                draw(asset, slot, f"step{node.index}")
    for asset, label in graph.assets:
        draw(asset, label, "plan_output")
    for name, value in graph.values.items():
        draw(value, name, "plan_output")
    lines = [
        *(['plan_input(["input"])'] if any(reference.head == PARAMETERS for reference in graph.references()) else []),
        *(f'step{node.index}["{_text(node.id)}<br>{_text(node.step.pattern)}"]' for node in graph.nodes),
        'plan_output(["output"])',
        *arrows,
    ]
    return "flowchart LR\n" + "".join(f"    {line}\n" for line in lines)


def _text(label: str) -> str:
    """Escape everything that Mermaid could interpret as syntax, HTML or Markdown."""
    return re.sub(r"[^A-Za-z0-9]", _escape, label) or "#32;"


def _escape(match: re.Match[str]) -> str:
    text, at = match.string, match.start()
    inside_word = match[0] in "-_." and text[max(at - 1, 0) : at].isalnum() and text[at + 1 : at + 2].isalnum()
    return match[0] if inside_word else f"#{ord(match[0])};"
