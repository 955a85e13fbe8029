"""The hello world: one model, one job."""

import asyncio

from orchestral_core import DispatchContext, model
from orchestral_patterns import TextGenerationInput, atomic_patterns, text_generation
from orchestral_runtime import InlineRuntime


@model("acme:greet-1", "text-generation")
async def greet(input: TextGenerationInput, ctx: DispatchContext) -> str:
    return f"Hello, {input.prompt}!"  # call your provider here


async def main() -> None:
    async with InlineRuntime(models=[greet], patterns=atomic_patterns()) as runtime:
        reply = await runtime.run(text_generation, {"prompt": "world"})
    print(reply.text)


if __name__ == "__main__":
    asyncio.run(main())
