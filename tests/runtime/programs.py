"""Random programs, as data, and a meta that plays them."""

import asyncio
import zlib
from collections import Counter

from hypothesis import strategies as st

from orchestral_core import DispatchResult, ModelCapability, ProviderError, RetryPolicy, parallel
from tests.runtime.helpers import recipe, said, say

LEAVES = st.sampled_from(["say", "say", "say-the-same", "fail", "flaky", "queued", "compute", "ask"])
JOINS = ["chain", "parallel", "limited", "gather", "group", "pool", "as-completed", "race", "nested", "loop"]
PROGRAMS = st.recursive(
    LEAVES, lambda inner: st.tuples(st.sampled_from(JOINS), st.lists(inner, min_size=1, max_size=3)), max_leaves=7
).filter(lambda program: not isinstance(program, str))


def is_timed(program):
    """Whether the result rightly depends on which call finishes first."""
    return not isinstance(program, str) and (program[0] in ("as-completed", "race") or any(map(is_timed, program[1])))


class Vendor:
    """A provider whose own bill is the truth. Each call takes a number of loop turns that depends on its text."""

    def __init__(self):
        self.bill = Counter()
        self.refusals = Counter()
        self.model = ModelCapability(provider="acme", model_id="one", capabilities=[say.id], call=self.call)

    async def call(self, input, ctx):
        text = input.text
        if text.startswith("fail"):
            raise ProviderError("no", kind="refused")
        if text.startswith("flaky") and not self.refusals[text]:
            self.refusals[text] += 1
            raise RuntimeError("hiccup")
        if ctx.checkpoint is None:
            self.bill[text] += 1
            if text.startswith("queued"):
                await ctx.save_checkpoint({"id": text})
        for _ in range(zlib.crc32(text.encode()) % 9):
            await asyncio.sleep(0)
        return DispatchResult({"text": f"{zlib.crc32(text.encode()):x}"})


def metas_for(program):
    """The meta that plays a program, then the metas nested in it."""
    metas = []

    def define(body, place):
        @recipe(f"meta_p{place}")
        async def played(ctx, text):
            return await play(ctx, body, place, text)

        metas.append(played)

    def visit(node, place):
        if not isinstance(node, str):
            if node[0] == "nested":
                define(("chain", node[1]), place)
            for index, child in enumerate(node[1]):
                visit(child, f"{place}{index}")

    define(("chain", [program]), "")
    visit(program, "0")
    return metas


async def play(ctx, node, place, fed):
    """Each node is fed the result before it, so that a wrong replay changes what later steps ask for."""
    if isinstance(node, str):
        return await leaf(ctx, node, place, fed)
    join, children = node
    starts = [lambda fed, i=i, child=child: play(ctx, child, f"{place}{i}", fed) for i, child in enumerate(children)]
    if join == "nested":
        return await ctx.step(f"meta_p{place}", {"text": fed})
    if join in ("chain", "loop"):
        for turn in range(2 if join == "loop" else 1):
            for start in starts:
                fed = await start(f"{fed}.{turn}")
        return fed
    return "+".join(await together(join, [lambda start=start: start(fed) for start in starts]))


async def together(join, starts):
    if join in ("parallel", "limited"):
        return await parallel(starts, limit=2 if join == "limited" else None)
    if join == "gather":
        return await asyncio.gather(*(start() for start in starts))
    if join == "group":
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(start()) for start in starts]
        return [task.result() for task in tasks]
    if join == "pool":
        queue, results = list(enumerate(starts)), {}

        async def worker():
            while queue:
                index, start = queue.pop(0)
                results[index] = await start()

        await asyncio.gather(worker(), worker())
        return [results[index] for index in sorted(results)]
    tasks = [asyncio.create_task(start()) for start in starts]
    if join == "as-completed":
        return [await next_done for next_done in asyncio.as_completed(tasks)]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    winner = next(task for task in tasks if task.done())
    for task in tasks:
        task.cancel()
    return [winner.result()]


async def leaf(ctx, kind, place, fed):
    text = f"{kind} {place} {fed}"
    if kind == "compute":

        async def checksum():
            return f"{zlib.crc32(text.encode()):x}"

        return await ctx.compute(text, checksum)
    if kind == "ask":
        return await ctx.ask_user.choose(text, [f"{fed}a", f"{fed}b"])
    if kind == "fail":
        try:
            await said(ctx, text)
        except ProviderError as error:
            return f"{fed}{error.kind}"
    return await said(ctx, "same" if kind == "say-the-same" else text, retry=RetryPolicy.fixed(2))
