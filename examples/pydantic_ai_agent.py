"""A pydantic-ai agent that uses the catalog through a `Toolbox`. It runs offline, and needs `pydantic-ai-slim`.

    python examples/pydantic_ai_agent.py

For a real one, put a model's name in place of the `FunctionModel`, and real image models in place of the fakes.
"""

import asyncio
from typing import Any

from pydantic_ai import Agent, Tool
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from orchestral_adapters.fake import fake_models
from orchestral_core import ToolDescriptor
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime
from orchestral_runtime.agents import Toolbox


def as_tool(toolbox: Toolbox, descriptor: ToolDescriptor) -> Tool[Any]:
    async def call(**input: Any) -> Any:
        return await toolbox.call(descriptor.name, input)

    return Tool.from_schema(call, descriptor.name, descriptor.description, descriptor.input_schema)


def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Draw a fox, warm it up, and answer with its handle."""
    results: list[Any] = [part.content for each in messages for part in each.parts if isinstance(part, ToolReturnPart)]
    if not results:
        return ModelResponse([ToolCallPart("text-to-image", {"prompt": "a fox"})])
    handle = results[-1]["assets"][0]["handle"]
    if len(results) == 1:
        return ModelResponse([ToolCallPart("image-to-image", {"prompt": "warmer", "references": {"source": handle}})])
    return ModelResponse([TextPart(handle)])


async def main() -> bytes:
    async with InlineRuntime(models=fake_models(), patterns=atomic_patterns()) as runtime:
        toolbox = Toolbox(runtime, session_id="ada")
        agent = Agent(FunctionModel(scripted_model), tools=[as_tool(toolbox, each) for each in toolbox.descriptors])
        answer = await agent.run("Draw a fox in warm light, and answer with its handle.")
        asset = await toolbox.resolve(answer.output)
        picture = await runtime.media.read(asset.asset_id)
        print(f"{answer.output} is a picture of {len(picture):,} bytes.")
        return picture


if __name__ == "__main__":
    asyncio.run(main())
