"""Random metas: as data, as source text, and as patterns."""

import functools
import hashlib
import itertools
import linecache
import random  # noqa: F401 (for the generated code)
from dataclasses import dataclass, replace

from hypothesis import strategies as st
from pydantic import BaseModel

from orchestral_core import ExecutionContext, ProviderError, meta, parallel  # noqa: F401
from orchestral_patterns import text_generation

ROOT = "meta_root"
shown = {}
"""By job and question: the results that `compose` had received when it last asked. This is what a person sees."""


@dataclass(frozen=True)
class Node:
    """One statement of a meta. It stores its result under `label`, which no other statement has.

    - `step`, `optional`: a paid call, whose prompt holds the result named by `uses`. An optional one may be refused.
    - `twin`: a paid call that equals every other twin.
    - `rows`: a paid call for each row of the input, all at once, with ids by position.
    - `slip`: a paid call with an unrecorded random number in its prompt, so it never replays.
    - `draw`, `compute`, `ask`: a random seed, a function of `uses`, and a question.
    - `meta`: a nested meta, whose input is `uses` and whose body is the one block. `parallel`: blocks that run at once.
    """

    kind: str
    label: str
    uses: str | None = None
    wording: int = 0
    blocks: tuple[tuple["Node", ...], ...] = ()


@dataclass(frozen=True)
class Program:
    body: tuple[Node, ...]
    version: int = 1
    comment: int = 0

    def nodes(self):
        """Each node by its path, as `redo` takes it."""
        return dict(walk(self.body))


def walk(block, prefix=""):
    for node in block:
        yield prefix + node.label, node
        for inner in node.blocks:
            yield from walk(inner, f"{prefix}{node.label}/" if node.kind == "meta" else prefix)


_LEAVES = ["step", "draw", "step", "ask", "compute", "optional", "twin", "ask", "twin", "rows"]


@st.composite
def programs(draw):
    numbers = itertools.count()

    def block(depth, visible, least, most):
        nodes, visible = [], list(visible)
        for _ in range(draw(st.integers(least, most))):
            kind = draw(st.sampled_from(_LEAVES + ["meta", "meta", "parallel"] * (depth < 2)))
            label, uses = f"{kind}{next(numbers)}", draw(st.sampled_from([*visible[:-3:-1], None]))
            blocks = ()
            if kind == "meta":
                blocks = (block(depth + 1, ["input"], 1, 3),)
            elif kind == "parallel":
                blocks = tuple(block(depth + 1, visible, 1, 2) for _ in range(2))
            nodes.append(Node(kind, label, None if kind in ("draw", "ask", "twin", "parallel") else uses, 0, blocks))
            if kind in ("draw", "compute"):  # so that the value is paid on
                nodes.append(Node("step", f"step{next(numbers)}", label))
            visible += [label] * (kind in ("step", "optional", "draw", "compute", "twin"))
        return tuple(nodes)

    body = block(0, [], 2, 4)
    if draw(st.integers(0, 7)) == 7:
        body = (Node("slip", "slip"), *body)
    return Program((*body, Node("step", "last")))


def edited(program, edit, place, serial):
    """A program after a developer's change. `serial` is new for each edit."""
    if edit == "comment":
        return replace(program, comment=serial)
    if edit == "version":
        return replace(edited(program, "reword", place, serial), version=program.version + 1)
    kinds = ("step", "optional") if edit == "reword" else ("step", "optional", "twin", "ask")
    targets = [node for node in program.nodes().values() if node.kind in kinds]
    nested = [node for path, node in program.nodes().items() if node.kind in kinds and "/" in path]
    targets = (nested if place % 2 else None) or targets
    target = targets[place // 2 % len(targets)]
    replacement = {
        "reword": [replace(target, wording=serial)],
        "insert": [Node("step", f"added{serial}"), target],
        "add a twin": [Node("twin", f"twin_added{serial}"), target],
        "delete": [target] * (target.label in ("last", *(node.uses for node in program.nodes().values()))),
    }[edit]

    def changed(block):
        nodes = (replacement if node is target else [node] for node in block)
        return tuple(replace(node, blocks=tuple(map(changed, node.blocks))) for node in itertools.chain(*nodes))

    return replace(program, body=changed(program.body))


def prompt_of(node, used, row=""):
    return "twin" if node.kind == "twin" else f"{node.label} {node.wording} {row} {used}"


def source_of(block, comment=0):
    """The file of one meta. Its output is every result by label, those of nested metas included."""
    head = (
        f"# edit {comment}\n" * (comment + 1) + "async def compose(input: Input, ctx: ExecutionContext) -> Results:\n"
    )
    lines = ["got = {}", *_statements(block, []), "return got"]
    return head + "".join(f"    {line}\n" for line in lines)


def _statements(block, before):
    """`before` has the labels whose results are certain to have been received by now."""
    for node in block:
        label, used = node.label, "input.text" if node.uses == "input" else f"got.get({node.uses!r}, '')"
        seen = f"received(ctx, input, got, {before})"
        if node.kind == "draw":
            yield f"async def {label}(): return '{label}=%d' % random.getrandbits(48)"
        elif node.kind == "compute":
            yield f"async def {label}(): return 'of(%s)' % {used}"
        for number, branch in enumerate(node.blocks * (node.kind == "parallel")):
            yield f"async def {label}_{number}():"
            yield from (f"    {line}" for line in ["pass", *_statements(branch, before)])
        yield {
            "draw": f"got[{label!r}] = await ctx.compute({label!r}, {label})",
            "compute": f"got[{label!r}] = await ctx.compute({label!r}, {label})",
            "ask": f"got[{label!r}] = await ask(ctx, {label!r}, {seen})",
            "meta": f"got.update(await nested(ctx, {label!r}, {used}, input.rows, {seen}))",
            "parallel": f"await parallel({label}_0(), {label}_1())",
            "rows": f"got.update(await rows(ctx, {replace(node, uses=None)}, {used}, input.rows))",
            "slip": f"got[{label!r}] = await write(ctx, {node}, input.rows + str(random.random()))",
        }.get(node.kind, f"got[{label!r}] = await write(ctx, {node}, {used})")
        before = [*before, *(each.label for _, each in walk([node]))]


Results = dict[str, str]


class Input(BaseModel):
    rows: str
    text: str = ""
    meta: str = ""


async def write(ctx, node, used, row="", step_id=None):
    prompt = prompt_of(node, used, row)
    try:
        step = text_generation(ctx, {"prompt": prompt}, step_id=step_id or node.label, check=_is_usable)
        return (await step).text
    except ProviderError as error:
        if node.kind != "optional" or error.kind != "refused":
            raise
        return "skipped"


def _is_usable(output):
    return output.text != "junk"


async def rows(ctx, node, used, letters):
    takes = await parallel(write(ctx, node, used, row, f"{node.label}-{n}") for n, row in enumerate(letters))
    return {f"{node.label}:{row}": take for row, take in zip(letters, takes, strict=True)}


def received(ctx, input, got, labels):
    around = shown[ctx.root_job_id, input.meta] if input.meta else {}
    return around | {key: value for key, value in got.items() if key.partition(":")[0] in labels}


async def ask(ctx, label, results):
    """The question does not mention the results, so only the runtime can tie its answer to them."""
    shown[ctx.root_job_id, label] = results
    return (await ctx.ask_user.form(label, [{"key": "word", "label": "Word", "type": "text"}]))["word"]


async def nested(ctx, label, text, letters, results):
    shown[ctx.root_job_id, label] = results
    return await ctx.step(f"meta_{label}", {"rows": letters, "text": text, "meta": label}, step_id=label)


def patterns_of(program):
    """Each meta has a file of its own, so an edit inside one leaves the code around it unchanged."""
    inner = [node for node in program.nodes().values() if node.kind == "meta"]
    return [
        _load(ROOT, source_of(program.body, program.comment), program.version),
        *(_load(f"meta_{node.label}", source_of(node.blocks[0]), 1) for node in inner),
    ]


@functools.lru_cache(256)
def _load(id, source, version):
    name = f"/generated/{hashlib.sha256(source.encode()).hexdigest()}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    module = globals() | {"__name__": id, "__file__": name}
    exec(compile(source, name, "exec"), module)
    return meta(id, version=version)(module["compose"])
