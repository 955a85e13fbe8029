"""The recipes' steps have the ids and inputs that they had in release 0.1.0.

Stored jobs are replayed against these. A change to a prompt, a default or even the name of a class in a JSON schema
would make them pay again, so it needs a new option, and not a new digest here.
"""

import hashlib
import json

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_patterns import atomic_patterns, recipes
from orchestral_runtime import InlineRuntime
from orchestral_runtime.testing import ScriptedAnswers
from tests.adapters.mocks.media import WAV
from tests.patterns.recipes.harness import PHOTO, brief_models


async def paid_steps(pattern_id, input, photo=None):
    models = brief_models({"image-to-text": ["A tin of tea."], "text-to-speech": [WAV] * 2})
    async with InlineRuntime(models=models, patterns=atomic_patterns(), ask_user=ScriptedAnswers(0)) as runtime:
        runtime.registry.add_from_manifest(recipes.MANIFEST, recipes, FfmpegOps(runtime.media))
        assets = {"photo": await runtime.media.put(photo)} if photo else None
        job = await runtime.submit_job({"pattern_id": pattern_id, "input": input, "assets": assets})
        assert job.status == "done", job.error
        events = [event async for event in runtime.events(job.id) if event.type == "job:step"]
    inputs = sorted(json.dumps([call.capability, call.input], sort_keys=True) for call in models.calls)
    ids = sorted(event.step_id for event in events)
    return " ".join(ids), hashlib.sha256("".join(inputs).encode()).hexdigest()[:16]


async def test_the_product_video():
    assert await paid_steps("meta_product-video", {"resolution": "360p"}, PHOTO) == (
        "describe draft-1 draft-2 draft-3 line-1 line-2 music scenes script video voice",
        "93eff4bdfa330c11",
    )


async def test_narrated_slides():
    assert await paid_steps("meta_narrated-slides", {"scenes": [{"heading": "Fox Tea"}]}) == (
        "say-533d12a76aebf1ab scene-672fa021cde97c30",
        "f2c2e60a55140ee1",
    )
