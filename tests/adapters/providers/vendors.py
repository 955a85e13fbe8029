"""Each adapter with its mock, and the moves that its tests share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from orchestral_adapters.elevenlabs import elevenlabs_model
from orchestral_adapters.fal import fal_model
from orchestral_adapters.gemini import gemini_model
from orchestral_adapters.openai import openai_model
from orchestral_adapters.replicate import replicate_model
from orchestral_core import JobSpec, Policy, RetryPolicy, model
from orchestral_patterns.atomics import atomic_patterns
from orchestral_runtime import InlineRuntime
from tests.adapters.mocks.blocking import ElevenLabsMock, GeminiMock, OpenAIMock
from tests.adapters.mocks.media import PNG, WAV
from tests.adapters.mocks.queues import FalMock, ReplicateMock
from tests.adapters.mocks.server import KEY

QUICKLY = RetryPolicy.fixed(3, 1)


@dataclass(frozen=True)
class Vendor:
    factory: Callable
    mock: type
    model_id: str
    variable: str
    url_variable: str
    capability: str = "text-to-image"

    @property
    def media(self):
        return PNG if self.capability == "text-to-image" else WAV

    @property
    def spec(self):
        key = "prompt" if self.capability == "text-to-image" else "text"
        return JobSpec(pattern_id=self.capability, input={key: "a fox"})

    def model(self, url, capability=None, model_id=None, **options):
        options = {"api_key": KEY, "base_url": url, "retry": QUICKLY} | options
        return self.factory(model_id or self.model_id, capability or self.capability, **options)


VENDORS = {
    "openai": Vendor(openai_model, OpenAIMock, "draw-1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "gemini": Vendor(gemini_model, GeminiMock, "draw-1", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    "elevenlabs": Vendor(
        partial(elevenlabs_model, voice="ada"),
        ElevenLabsMock,
        "say-1",
        "ELEVENLABS_API_KEY",
        "ELEVENLABS_BASE_URL",
        "text-to-speech",
    ),
    "fal": Vendor(partial(fal_model, poll_interval=0.01), FalMock, "acme/draw/fast", "FAL_KEY", "FAL_QUEUE_RUN_HOST"),
    "replicate": Vendor(
        partial(replicate_model, poll_interval=0.01),
        ReplicateMock,
        "acme/draw",
        "REPLICATE_API_TOKEN",
        "REPLICATE_BASE_URL",
    ),
}
QUEUES = ["fal", "replicate"]


def runtime_of(*models, policy=None, patterns=(), **options):
    policy = Policy(**{"retry": QUICKLY} | (policy or {}))
    return InlineRuntime(models=models, patterns=[*atomic_patterns(), *patterns], policy=policy, **options)


def second_model(capability, reply):
    """A model that would serve the call, and the list of the calls that it got."""
    calls = []

    @model("other:second", capability)
    async def second(input, ctx):
        calls.append(input)
        return reply

    return second, calls


async def run_one(model, input, policy=None, **slots):
    """Run a job on one model with files in its slots. Gives the job and the bytes of what it made."""
    async with runtime_of(model, policy=policy) as runtime:
        assets = {slot: [await runtime.media.put(file) for file in files] for slot, files in slots.items()}
        job = await runtime.submit_job(JobSpec(pattern_id=model.capabilities[0], input=input, assets=assets))
        return job, await made(runtime, job)


async def made(runtime, job):
    return [await runtime.media.read(asset["assetId"]) for asset in (job.output or {}).get("assets", [])]


async def ledger(runtime, job):
    return [(entry.status, entry.cost) for entry in (await runtime.spend(job.id)).entries]


async def progress_of(runtime, job):
    return [(event.fraction, event.message) async for event in runtime.events(job.id) if event.type == "job:progress"]


async def until(condition):
    """Wait for a condition, which may be async."""
    async with asyncio.timeout(60):
        while not (await met if asyncio.iscoroutine(met := condition()) else met):
            await asyncio.sleep(0.005)
