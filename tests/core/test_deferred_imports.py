"""Some public names are imported on first use. That must not be visible, except in the time that an import takes."""

import subprocess
import sys
from typing import get_type_hints

import pytest

import orchestral_core
from orchestral_core import AgentEnvelope, LedgerEntry, RoutingExplanation, Spend
from orchestral_core.routing import DefaultCapabilityRouter
from orchestral_runtime import InlineRuntime


def output_of(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True)


def test_every_exported_name_exists_and_is_listed():
    assert [name for name in orchestral_core.__all__ if not hasattr(orchestral_core, name)] == []
    assert set(orchestral_core.__all__) <= set(dir(orchestral_core))


def test_a_private_name_is_not_exported_on_first_use():
    assert not hasattr(orchestral_core, "index_from_records")


def test_no_exception_is_defined_on_first_use():
    """A replay could not raise a stored exception whose class is not loaded yet."""
    program = """
import orchestral_core, orchestral_runtime

def classes(base=orchestral_core.OrchestralError):
    return {base}.union(*map(classes, base.__subclasses__()))

before = classes()
from orchestral_core import *
print(classes() - before)
"""
    assert output_of(program) == "set()\n"


def test_a_plain_job_imports_nothing_for_agents_questions_handles_or_reports():
    program = """
import asyncio, orchestral_core
from orchestral_core import meta, model
from orchestral_patterns import create_text_generation_pattern, text_generation
from orchestral_runtime import InlineRuntime

@model("local:echo", "text-generation")
async def echo(input, ctx):
    return input.prompt

@meta("meta_echo")
async def twice(input: dict[str, str], ctx) -> str:
    return (await text_generation(ctx, input)).text * 2

async def main():
    async with InlineRuntime(models=[echo], patterns=[create_text_generation_pattern(), twice]) as runtime:
        print(await runtime.run(twice, {"prompt": "a"}))

asyncio.run(main())
deferred = {"AgentLoop", "AskUser", "AssetIndex", "Resolution", "RoutingExplanation", "Spend"}
print(deferred & vars(orchestral_core).keys())
"""
    assert output_of(program) == "aa\nset()\n"


@pytest.mark.parametrize(
    ("method", "returns"),
    [
        (InlineRuntime.spend, Spend),
        (InlineRuntime.uncertain_calls, list[LedgerEntry]),
        (InlineRuntime.explain, RoutingExplanation),
        (DefaultCapabilityRouter.explain, RoutingExplanation),
        (InlineRuntime.get_agent_envelope, AgentEnvelope | None),
    ],
)
def test_a_framework_can_read_the_type_of_a_report(method, returns):
    assert get_type_hints(method)["return"] == returns
