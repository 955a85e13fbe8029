"""An art director that drafts two posters and, in a second message, reworks one. It runs offline, on the fakes.

    python examples/art_director.py [FOLDER]

For a real one, put `openai_model("gpt-5", "chat")` and real image models in place of the fakes.
"""

import asyncio
import sys
from pathlib import Path

from orchestral_adapters.fake import fake_chat, fake_models, tool_call
from orchestral_core import AgentInput, AgentLimits, AgentLoop, AgentPattern, Job, Policy, Primary, Tool, tool
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime
from orchestral_runtime.agents import Conversation, permission_gate


@tool
def brand_colours(brand: str) -> list[str]:
    """Look up a brand's colours in the style guide."""
    return {"Fox Tea": ["rust", "cream"]}[brand]


art_director = AgentPattern(
    id="agent_art-director",
    primary=Primary(tool=Tool(description="Draft and rework posters for a brand.", inputs=AgentInput)),
    loop=AgentLoop(
        system="You are an art director. Keep to the brand's colours, and offer two drafts unless told otherwise.",
        tool_pattern_ids=["text-to-image", "image-to-image"],
        tools=[brand_colours],
        gates=[permission_gate(ask=["image-to-image"])],
        limits=AgentLimits(max_turns=10, max_cost=1.00),
    ),
)

# What the language model says, turn by turn.
SCRIPT = [
    ["First the colours.", tool_call("brand_colours", brand="Fox Tea")],
    [tool_call("text-to-image", prompt=f"A {look} poster of a fox, in rust and cream") for look in ("linocut", "neon")],
    tool_call("complete_task", summary="Two drafts.", deliverables=[{"handle": "image_1"}, {"handle": "image_2"}]),
    tool_call("image-to-image", prompt="Warmer light", references={"source": "image_2"}),
    tool_call("complete_task", summary="The neon one, warmer.", deliverables=[{"handle": "image_3"}]),
]


async def finished(runtime: InlineRuntime, job: Job) -> Job:
    """Print what the agent does, and approve what it asks."""
    async for event in runtime.events(job.id):
        if event.type == "job:tool-call":
            print(f"  {event.tool} {event.input}")
        elif event.type == "job:question" and event.question:
            print(f"  {event.question.payload['title']} Yes.")
            await runtime.answer(event.question.id, {"confirmed": True})
    return await runtime.wait_job(job.id)


async def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    async with InlineRuntime(
        models=[fake_chat(SCRIPT), *fake_models()],
        patterns=[*atomic_patterns(), art_director],
        policy=Policy(prices={"fake:chat": 0.002, "fake": 0.04}),
        ask_user="park",
    ) as runtime:
        conversation, posters = Conversation(runtime, art_director), 0
        for message in ("Two posters for Fox Tea, please.", "Make the second one warmer."):
            print(f"> {message}")
            job = await finished(runtime, await conversation.start(message))
            print(f"{job.output['summary']} (${(await runtime.spend(job.id)).total:.3f})")
            for asset in job.output["assets"]:
                posters += 1
                (folder / f"poster-{posters}.png").write_bytes(await runtime.media.read(asset["assetId"]))
    print(f"The posters are in {folder}.")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1] if len(sys.argv) > 1 else "posters")))
