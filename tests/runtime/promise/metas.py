"""A program as source text and as patterns, and the helpers that the source calls."""

import asyncio
import functools
import hashlib
import linecache
import os  # noqa: F401 (for the generated code)
import random
import secrets  # noqa: F401
import uuid  # noqa: F401
from dataclasses import replace

from pydantic import BaseModel

from orchestral_core import (
    ExecutionContext,  # noqa: F401
    InputError,
    OrchestralError,
    RetryPolicy,
    meta,
    parallel,
)
from orchestral_core.quote import PENDING, PlannedStep
from orchestral_patterns import image_to_text, text_generation
from tests.runtime.promise.programs import (
    DRAWS,
    RACERS,
    SECOND,
    Node,  # noqa: F401
    checksum,  # noqa: F401
    edition_of,
    prompt_of,
    walk,
)

ROOT = "meta_root"
GENERATOR = random.Random()
shown = {}
"""By job and question: the results that `compose` had received when it last asked. This is what a person sees."""

Results = dict[str, str]


class Input(BaseModel):
    rows: str
    text: str = ""
    meta: str = ""
    sizes: set[int] = set()
    tags: dict[str, int] = {}


def patterns_of(program):
    """Each meta has a file of its own, so an edit inside one leaves the code around it unchanged."""
    inner = [node for node in program.nodes().values() if node.kind == "meta"]
    plan = program.body if program.is_planned else None
    return [
        _load(ROOT, source_of(program.body, program.comment), program.version, plan=plan),
        *(_load(f"meta_{node.label}", source_of(node.blocks[0]), 1 + node.wording, edition_of(node)) for node in inner),
    ]


@functools.lru_cache(256)
def _load(id, source, version, edition="", plan=None):
    name = f"/generated/{hashlib.sha256(source.encode()).hexdigest()}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    module = globals() | {"__name__": id, "__file__": name, "EDITION": edition}
    exec(compile(source, name, "exec"), module)
    return meta(id, version=version, planned_steps=plan and (lambda input: list(map(_planned, plan))))(
        module["compose"]
    )


def _planned(node):
    def bind(outputs, assets):
        used = outputs.get(node.uses, {"text": ""})
        input = {"prompt": PENDING} if used is PENDING else {"prompt": prompt_of(node, used["text"])}
        return replace(step, input=input | _items(node))

    step = PlannedStep(step_id=node.label, pattern_id="text-generation", input={}, model=_model(node))
    return replace(step, bind=bind)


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
        label, seen = node.label, f"received(ctx, input, got, {before})"
        used = "(input.text + EDITION)" if node.uses == "input" else f"got.get({node.uses!r}, '')"
        define = "def" if node.style else "async def"
        if node.kind == "draw":  # its wording is in its code alone, and `uses` is in its captures alone
            name = f"{label}.{node.wording}.%s=%d"
            yield f"{define} {label}(used=checksum({used})): return {name!r} % (used, {DRAWS[node.style]})"
        elif node.kind in ("compute", "read"):
            value = "ctx.root_job_id" if node.kind == "read" else f"'of(%s)' % {used}"
            yield f"{define} {label}(): return {value}"
        for number, branch in enumerate(node.blocks * (node.kind == "parallel")):
            yield f"async def {label}_{number}():"
            yield from (f"    {line}" for line in ["pass", *_statements(branch, before)])
        computed = f"got[{label!r}] = await ctx.compute({label!r}, {label}, keep={node.style == 'kept'})"
        yield {
            **dict.fromkeys(["draw", "compute", "read"], computed),
            "ask": f"got[{label!r}] = await ask(ctx, {label!r}, {seen})",
            "meta": f"got.update(await nested(ctx, {label!r}, {used}, input.rows, {seen}))",
            "parallel": f"await parallel({label}_0(), {label}_1())",
            "rows": f"got.update(await rows(ctx, {node}, {used}, input.rows))",
            "race": f"got.update(await race(ctx, {node}, {used}))",
            "slip": f"got[{label!r}] = await write(ctx, {node}, input.rows + str(random.random()))",
            "misfit": f"got[{label!r}] = await misfit(ctx)",
            "nap": f"got[{label!r}] = await asyncio.sleep(1, 'rested')",
        }.get(node.kind, f"got[{label!r}] = await write(ctx, {node}, {used})")
        before = [*before, *(each.label for _, each in walk([node]))]


async def write(ctx, node, used, row="", step_id=None):
    try:
        output = await text_generation(
            ctx,
            {"prompt": prompt_of(node, used, row), **_items(node)},
            step_id=step_id or node.label,
            check=lambda output: output.text != "junk",
            model=_model(node),
            identity="id" if node.kind == "planned" else None,
            retry=RetryPolicy.fixed(2) if node.kind == "retried" and not node.style else None,
        )
    except OrchestralError as error:
        if node.style == "by hand" and step_id is None and error.code == "OUTPUT_REJECTED":
            return await write(ctx, node, used, step_id=f"{node.label}-try-2")
        if (node.kind, error.code) in (("optional", "PROVIDER_REFUSED"), ("slip", "REPLAY_DIVERGED")):
            return "skipped"
        raise
    return output.text


def _items(node):
    return {"n": 2} if node.style == "pair" else {}


def _model(node):
    return SECOND if node.style == "named" else None


async def rows(ctx, node, used, letters):
    takes = await parallel(write(ctx, node, used, row, f"{node.label}-{n}") for n, row in enumerate(letters))
    return {f"{node.label}:{row}": take for row, take in zip(letters, takes, strict=True)}


async def race(ctx, node, used):
    """The quick call is made second, and its branch then stays busy for many turns of the loop."""

    async def run(number, name):
        take = await write(ctx, node, used, name, f"{node.label}-{number}")
        for _ in range(20 * number):
            await asyncio.sleep(0)
        return name, take

    tasks = [asyncio.create_task(run(*each)) for each in enumerate(RACERS)]
    try:
        arrived = [await each for each in asyncio.as_completed(tasks)]
    finally:
        for task in tasks:
            task.cancel()
    return {node.label: arrived[0][0]} | {f"{node.label}:{name}": take for name, take in arrived}


async def misfit(ctx):
    try:
        return (await image_to_text(ctx, {"prompt": "misfit"})).text
    except InputError as error:
        return error.code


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
