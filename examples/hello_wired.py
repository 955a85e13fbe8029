"""The hello world with each part built by hand, as in the TypeScript library."""

import asyncio

from orchestral_core import DispatchContext, DispatchResult, JobSpec, ModelCapability, PatternRegistry
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.routing import create_default_capability_router
from orchestral_patterns import TextGenerationInput, TextGenerationOutput, create_text_generation_pattern
from orchestral_runtime import InlineRuntime


async def call(input: TextGenerationInput, ctx: DispatchContext) -> DispatchResult:
    text = f"Hello, {input.prompt}!"  # call your provider here
    output = TextGenerationOutput(
        modality="text", text=text, cost=0, latency_ms=0, model="acme:greet-1", provider="acme"
    )
    return DispatchResult(output=output)


async def main() -> None:
    registry = PatternRegistry()
    registry.register(create_text_generation_pattern())
    greeter = ModelCapability(
        provider="acme",
        model_id="greet-1",
        capabilities=["text-generation"],
        inputs=["text"],
        outputs=["text"],
        call=call,
    )
    router = create_default_capability_router(get_models=lambda capability: [greeter])
    runtime = InlineRuntime(store=InMemoryJobStore(), registry=registry, router=router)

    job = await runtime.submit_job(JobSpec(pattern_id="text-generation", input={"prompt": "world"}))
    print(job.status, job.output["text"])


if __name__ == "__main__":
    asyncio.run(main())
