"""This library, with every check and default left on."""

from contextlib import asynccontextmanager

from pydantic import BaseModel

from orchestral_core import DispatchResult, ExecutionContext, JobSpec, ModelCapability, meta, parallel
from orchestral_runtime import InlineRuntime


class Batch(BaseModel):
    tag: str
    steps: int


@asynccontextmanager
async def prepare(workload, model, folder, **options):
    from orchestral_patterns import create_text_to_image_pattern, text_to_image

    async def call(input, ctx):
        return DispatchResult(await model.draw(input.prompt))

    @meta("meta_batch")
    async def batch(input: Batch, ctx: ExecutionContext) -> int:
        if workload == "fanout":
            await parallel(text_to_image(ctx, {"prompt": f"{input.tag} {n}"}) for n in range(input.steps))
            return input.steps
        last = ""
        for n in range(input.steps):
            last = (await text_to_image(ctx, {"prompt": f"{input.tag} {n} {last}"})).assets[0].asset_id
        if options.get("ask_user"):
            await ctx.ask_user.confirm("Go on?")
        return input.steps

    if folder is not None:
        from orchestral_runtime.sqlite import SqliteJobStore

        options["store"] = SqliteJobStore(folder / "jobs.db")
    models = [
        ModelCapability(provider="m", model_id=f"m{n}", capabilities=["text-to-image"], call=call) for n in range(3)
    ]
    async with InlineRuntime(models=models, patterns=[create_text_to_image_pattern(), batch], **options) as runtime:

        async def submit(tag, steps):
            if workload == "single":
                return await runtime.submit_job(JobSpec(pattern_id="text-to-image", input={"prompt": tag}))
            return await runtime.submit_job(JobSpec(pattern_id=batch.id, input={"tag": tag, "steps": steps}))

        submit.runtime = runtime
        yield submit
