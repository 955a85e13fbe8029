"""Short ways to write plans, and a runtime whose model follows a script."""

from contextlib import asynccontextmanager
from pathlib import Path

from orchestral_core import JobSpec
from orchestral_runtime import InlineRuntime
from tests.conformance.fixtures import MockModel, fixture_registry

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "plans" / "postcard.yaml"


def step(id, pattern, assets=None, retry=None, **input):
    options = {name: value for name, value in (("assets", assets), ("retry", retry)) if value}
    return {"id": id, "pattern": pattern, "input": {**input, "tag": id}, **options}


def write(id, prompt="hi", **more):
    return step(id, "text-generation", prompt=prompt, **more)


def draw(id, prompt="a fox", **more):
    return step(id, "text-to-image", prompt=prompt, **more)


def animate(id, frame, **more):
    return step(id, "image-to-video", assets={"startFrame": frame}, **more)


def plan(*steps, assets=(), **values):
    exports = [{"from": reference, "label": f"out{index}"} for index, reference in enumerate(assets)]
    return {"steps": list(steps), "output": {"assets": exports, "values": values}}


def codes(problems):
    return [problem.code.removeprefix("PLAN_") for problem in problems]


class PlanHarness:
    def __init__(self, runtime, registry, model):
        self.runtime, self.registry, self.model = runtime, registry, model

    async def submit(self, input, pattern_id="meta_plan", **spec):
        return await self.runtime.submit_job(JobSpec(pattern_id=pattern_id, input=input, **spec))

    async def quote(self, input, pattern_id="meta_plan", **spec):
        return await self.runtime.quote(JobSpec(pattern_id=pattern_id, input=input, **spec))

    def called(self):
        return [call["input"].get("tag") for call in self.model.take_calls()]


@asynccontextmanager
async def harness(patterns=(), *, script=None, no_model=(), model=None, **options):
    registry = fixture_registry(patterns)
    model = model or MockModel({"script": script, "noModel": no_model})
    async with InlineRuntime(registry=registry, router=model.router, **options) as runtime:
        model.runtime = runtime
        yield PlanHarness(runtime, registry, model)
