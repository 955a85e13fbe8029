"""Random metas as data, and the changes that a developer deploys."""

import itertools
import zlib
from dataclasses import dataclass, replace

from hypothesis import strategies as st

FIRST, SECOND, THIRD, FAKE = "acme:first", "acme:second", "acme:third", "stand:in"
"""Only `SECOND` is ever named or pinned, and every runtime has it."""


@dataclass(frozen=True)
class Node:
    """One statement of a meta. It stores its result under `label`, which no other statement has.

    - `step`: a paid call, whose prompt holds the result named by `uses`. Its `style` may be `named`, which names a
      model, or `pair`, which orders two items.
    - `optional`: a step that may be refused. `planned`: a step with `identity="id"`, which a quote can see.
    - `retried`: a step with a second try, by its `retry` option or, in the style `by hand`, as `<id>-try-2`.
    - `twin`: a paid call that equals every other twin.
    - `rows`: a paid call for each row of the input, all at once, with ids by position.
    - `race`: two paid calls at once. Its own result is the name of the one that arrived first.
    - `slip`: a paid call with an unrecorded random number in its prompt, so it never replays.
    - `misfit`: a call that lacks its required media. `nap`: a second of sleep.
    - `draw`: a seed that captures `uses`, in one of the styles of `DRAWS`.
    - `compute`: a function of `uses`, async or in the style `sync`. `read`: a compute that tells which job ran it.
    - `ask`: a question.
    - `meta`: a nested meta, whose input is `uses` and whose body is the one block. Its `wording` is kept outside its
      file, and is also its version.
    - `parallel`: blocks that run at once.
    """

    kind: str
    label: str
    uses: str | None = None
    wording: int = 0
    blocks: tuple[tuple["Node", ...], ...] = ()
    style: str = ""


@dataclass(frozen=True)
class Program:
    """The code of a process, and its settings."""

    body: tuple[Node, ...]
    version: int = 1
    comment: int = 0
    models: tuple[str, ...] = (FIRST, SECOND)
    pin: str | None = None
    uncertain_calls: str = "fail"

    def nodes(self):
        """Each node by its path, as `redo` takes it."""
        return dict(walk(self.body))

    def node(self, label):
        return next((node for _, node in walk(self.body) if node.label == label), None)

    @property
    def is_planned(self):
        return all(node.kind == "planned" for node in self.body)


def walk(block, prefix=""):
    for node in block:
        yield prefix + node.label, node
        for inner in node.blocks:
            yield from walk(inner, f"{prefix}{node.label}/" if node.kind == "meta" else prefix)


def prompt_of(node, used, row=""):
    return "twin" if node.kind == "twin" else f"{node.label} {node.wording} {row} {used}"


def checksum(used):
    """A draw's value is `<label>.<wording>.<checksum of what it captured>=<random number>`."""
    return zlib.crc32(used.encode())


def edition_of(meta):
    return f"~{meta.wording}" if meta.wording else ""


DRAWS = {
    "": "random.getrandbits(48)",
    "secrets": "secrets.randbits(48)",
    "uuid": "uuid.uuid4().int",
    "generator": "GENERATOR.getrandbits(48)",
    "kept": "int.from_bytes(os.urandom(6))",
}
RACERS = ("slow", "quick")
_STYLES = {
    "step": ["", "", "", "named", "pair"],
    "draw": list(DRAWS),
    "compute": ["", "sync"],
    "retried": ["", "by hand"],
}
_LEAVES = [
    "step",
    "draw",
    "step",
    "ask",
    "compute",
    "optional",
    "twin",
    "ask",
    "twin",
    "rows",
    "race",
    "retried",
    "draw",
]


@st.composite
def programs(draw):
    numbers = itertools.count()

    def block(depth, visible, least, most):
        nodes, visible = [], list(visible)
        for _ in range(draw(st.integers(least, most))):
            kind = draw(st.sampled_from(_LEAVES + ["meta", "meta", "parallel"] * (depth < 2) + ["read"] * (not depth)))
            label, uses = f"{kind}{next(numbers)}", draw(st.sampled_from([*visible[:-3:-1], None]))
            style, blocks = draw(st.sampled_from(_STYLES[kind])) if kind in _STYLES else "", ()
            if kind == "meta":
                blocks = (block(depth + 1, ["input"], 1, 3),)
            elif kind == "parallel":
                blocks = tuple(block(depth + 1, visible, 1, 2) for _ in range(2))
            if kind in ("ask", "twin", "parallel", "read") or (kind == "draw" and not str(uses).startswith("step")):
                uses = None
            nodes.append(Node(kind, label, uses, 0, blocks, style))
            if kind in ("draw", "compute", "race"):  # so that the value is paid on
                nodes.append(Node("step", f"step{next(numbers)}", label))
            visible += [label] * (kind in ("step", "optional", "draw", "compute", "twin", "retried"))
        return tuple(nodes)

    def plan():
        labels = [*(f"planned{number}" for number in range(draw(st.integers(1, 3)))), "last"]
        for number, label in enumerate(labels):
            uses, style = draw(st.sampled_from([*labels[:number], None])), draw(st.sampled_from(_STYLES["step"]))
            yield Node("planned", label, uses, style=style)

    shape = draw(st.sampled_from(["code"] * 6 + ["slip", "plan"]))
    slip = [Node("slip", "slip")] * (shape == "slip")
    body = tuple(plan()) if shape == "plan" else (*slip, *block(0, [], 2, 4), Node("step", "last"))
    return Program(body, uncertain_calls=draw(st.sampled_from(["fail"] * 9 + ["repeat"])))


_CALLS = ("step", "optional", "planned")
_TARGETS = {
    "reword": (*_CALLS, "draw"),
    "name a model": _CALLS,
    "inner version": ("meta",),
    **dict.fromkeys(["insert", "add a twin", "delete"], (*_CALLS, "twin", "ask")),
}
EDITS = [*_TARGETS, "comment", "version", "other models", "fake", "pin"]


def edited(program, edit, place, serial):
    """A program after a developer's change. `serial` is new for each edit. An edit of the settings toggles them."""
    match edit:
        case "comment":
            return replace(program, comment=serial)
        case "version":
            return replace(edited(program, "reword", place, serial), version=program.version + 1)
        case "other models":
            return replace(program, models=(THIRD, SECOND) if FIRST in program.models else (FIRST, SECOND))
        case "fake":
            return replace(program, models=program.models[1:] if FAKE in program.models else (FAKE, *program.models))
        case "pin":
            return replace(program, pin=None if program.pin else SECOND)
    targets = {path: node for path, node in program.nodes().items() if node.kind in _TARGETS[edit]}
    nested = [node for path, node in targets.items() if "/" in path]
    if not (targets := (nested if place % 2 else None) or list(targets.values())):
        return program
    target, last = targets[place // 2 % len(targets)], program.body[-1]
    added = Node(last.kind, f"added{serial}")
    replacement = {
        "reword": [replace(target, wording=serial)],
        "inner version": [replace(target, wording=serial)],
        "name a model": [replace(target, style=target.style or "named")],
        "insert": [added, target],
        "add a twin": [added if program.is_planned else Node("twin", f"twin_added{serial}"), target],
        "delete": [target] * (target is last),
    }[edit]

    def changed(block):
        nodes = (replacement if node is target else [node] for node in block)
        return tuple(replace(node, blocks=tuple(map(changed, node.blocks))) for node in itertools.chain(*nodes))

    return replace(program, body=changed(program.body))
