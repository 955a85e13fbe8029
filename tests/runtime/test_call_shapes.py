import pytest
from pydantic import BaseModel

from orchestral_core import ExecutionContext, JobSpec, PatternRef, StepOptions, meta, model
from orchestral_patterns import atomic_patterns, text_generation
from orchestral_runtime import InlineRuntime

PROMPT = {"prompt": "a fox"}
REF = {"patternId": "text-generation", "input": PROMPT}


class Named(BaseModel):
    id: str = ""


@model("acme:write", "text-generation")
async def write(input, ctx):
    if input.prompt == "fail":
        raise RuntimeError("broken")
    return input.prompt


@pytest.mark.parametrize(
    "step",
    [
        lambda ctx: ctx.step.with_meta(REF, {"stepId": "draft"}),
        lambda ctx: ctx.step.with_meta(PatternRef("text-generation", PROMPT), StepOptions(step_id="draft")),
        lambda ctx: ctx.step.with_meta(REF, options={"step_id": "other"}, step_id="draft"),
        lambda ctx: ctx.step.with_meta("text-generation", PROMPT, {"step_id": "draft"}),
        lambda ctx: text_generation.with_meta(ctx, PROMPT, {"stepId": "draft"}),
    ],
)
async def test_a_step_takes_its_options_as_one_mapping(step):
    @meta("meta_named")
    async def named(input: Named, ctx: ExecutionContext) -> Named:
        return Named(id=(await step(ctx)).meta.step_id)

    async with InlineRuntime(models=[write], patterns=[*atomic_patterns(), named]) as runtime:
        assert (await runtime.run(named, {})).id == "draft"


async def test_a_failed_job_equals_its_stored_row():
    async with InlineRuntime(models=[write], patterns=atomic_patterns()) as runtime:
        job = await runtime.submit_job(JobSpec(pattern_id="text-generation", input={"prompt": "fail"}))
        assert job.error.cause is not None
        assert job == await runtime.poll_job(job.id)
        assert job.error != job.error.model_copy(update={"code": "OTHER"})
