"""The built-in loop against a real compatible server."""

from dataclasses import replace
from typing import Literal

import pytest

from orchestral_adapters.openai import openai_model
from orchestral_core import AgentLimits, ChatMessage, ChatToolCall, tool
from tests.runtime.agents.helpers import Harness, agent, task
from tests.services.llama import LLAMA_KEY

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]

# The tiny model calls a tool only if the last thing that it said was a call.
EXAMPLE = [
    ChatMessage(role="user", content="What is the weather in Paris?"),
    ChatMessage(role="assistant", tool_calls=[ChatToolCall(id="x", name="weather", arguments='{"city": "Paris"}')]),
]


@tool
def weather(city: Literal["Paris", "Oslo"]) -> str:
    """The weather in a city."""
    return "rainy"


def one_call_then_words(turn):
    options = {"temperature": 0, "tool_choice": "required" if turn.number == 1 else "none", "max_tokens": 64}
    tools = [each for each in turn.tools if each.name == "weather"]
    return replace(turn, messages=[*EXAMPLE, *turn.messages], tools=tools, provider_options=options)


async def test_the_loop_completes_a_streamed_tool_call(llama_server):
    model = openai_model("smollm2", "chat", base_url=llama_server, api_key=LLAMA_KEY, provider="llama")
    reporter = agent(
        allow=[],
        system="You report the weather.",
        outputs=str,
        output_extractor=str.strip,
        tools=[weather],
        modifiers=[one_call_then_words],
        limits=AgentLimits(max_turns=2),
    )
    events = []
    async with Harness((), reporter, models=[model]).runtime as runtime:
        job = await runtime.start_job(task("What is the weather in Oslo?"))
        runtime.subscribe(job.id, events.append)
        job = await runtime.wait_job(job.id)

    def told(type):
        return [event for event in events if event.type == type]

    assert job.status == "done", job.error
    call, result = told("job:tool-call")[0], told("job:tool-result")[0]
    assert (call.tool, list(call.input), result.call_id, result.output) == ("weather", ["city"], call.call_id, "rainy")
    assert len(told("job:delta")) > 1 and "".join(event.text for event in told("job:delta")).strip().endswith(
        job.output
    )
    assert [event.tokens > 0 for event in told("job:usage")] == [True, True]


async def test_the_server_takes_the_catalogs_own_tools(llama_server):
    defaults = {"max_tokens": 4}
    model = openai_model("smollm2", "chat", base_url=llama_server, api_key=LLAMA_KEY, defaults=defaults)
    async with Harness((), agent(limits=AgentLimits(max_turns=1)), models=[model]).runtime as runtime:
        job = await runtime.submit_job(task())
        assert [entry.status for entry in (await runtime.spend(job.id)).entries] == ["billed"], job.error
