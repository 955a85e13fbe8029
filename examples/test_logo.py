"""Testing a pattern on the fakes: `pytest examples/test_logo.py`. It needs no pytest plugin."""

import asyncio

from logo import PATTERNS, Brief, pick_a_logo

from orchestral_adapters.fake import fake_models
from orchestral_core import JobSpec, ProviderError
from orchestral_runtime import InlineRuntime
from orchestral_runtime.testing import ScriptedAnswers, check_crashes

SPEC = JobSpec(pattern_id=pick_a_logo.id, input=Brief(brand="Fox Tea"))


def test_the_customer_gets_the_draft_that_they_picked() -> None:
    models = fake_models()
    runtime = InlineRuntime(models=models, patterns=PATTERNS, ask_user=ScriptedAnswers(2))

    logo = asyncio.run(runtime.run(pick_a_logo, Brief(brand="Fox Tea")))

    assert [call.input["prompt"] for call in models.calls] == [f"Fox Tea, take {n}" for n in range(3)]
    assert logo.assets[0].asset_id == models.calls[2].output["assets"][0]["assetId"]


def test_a_resume_pays_only_for_the_draft_that_failed() -> None:
    models = fake_models(scripts={"text-to-image": [ProviderError(kind="failed")]})
    runtime = InlineRuntime(models=models, patterns=PATTERNS, ask_user=ScriptedAnswers(0))

    failed = asyncio.run(runtime.submit_job(SPEC))
    resumed = asyncio.run(runtime.resume_job(failed.id))

    assert (failed.status, resumed.status, len(models.calls)) == ("error", "done", 4)


def test_it_survives_a_crash_at_any_write() -> None:
    report = asyncio.run(check_crashes(SPEC, models=fake_models, patterns=PATTERNS))

    assert report.problems == []
