"""The first example of docs/web.md, for `uvicorn`, with a paid model in place of the fakes.

The file `bill` has a line for each call. A prompt's first word is the number of seconds that its call takes.
"""

import asyncio
from pathlib import Path
from unittest.mock import patch

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from orchestral_core import ExecutionContext, meta, model
from orchestral_patterns import text_generation
from tests.pages import BLOCK, ROOT


@model("fake:direct", "text-generation")
async def direct(input, ctx):
    with Path("bill").open("a") as file:
        print(input.prompt, file=file)
    await asyncio.sleep(float(input.prompt.split()[0]))
    return input.prompt


class Prompts(BaseModel):
    prompts: list[str]


@meta("meta_chain")
async def chain(input: Prompts, ctx: ExecutionContext) -> Prompts:
    """One call after another."""
    return Prompts(prompts=[(await text_generation(ctx, {"prompt": prompt})).text for prompt in input.prompts])


example = {"__name__": __name__}
with patch("orchestral_adapters.fake.fake_models", lambda: [direct]):
    exec(BLOCK.search((ROOT / "docs/web.md").read_text(encoding="utf-8"))[2], example)
app, runtime = example["app"], example["runtime"]
runtime.registry.register(chain)


@app.get("/own/{job_id}")
async def own_stream(job_id: str):
    """A stream of the app's own, of which the router knows nothing."""
    return StreamingResponse(f"{event.type}\n" async for event in runtime.events(job_id))


mounted = FastAPI(lifespan=example["lifespan"])
mounted.mount("/", app)
