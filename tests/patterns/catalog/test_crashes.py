"""Every meta is killed at each of its writes, with its questions parked."""

import re

import pytest

from orchestral_core import Policy, ProviderError
from orchestral_runtime.testing import accept_first, check_crashes
from tests.patterns.catalog.harness import Harness
from tests.patterns.catalog.scenarios import SCENARIOS, scenario

REFUSED = ProviderError(kind="refused")
BROKEN_ONCE = {"tag": "tg", "nth": 0, "text": "no"}
CASES = {name: scenario(name) for name in SCENARIOS} | {
    "ad-in-a-session-with-refusals": scenario(
        "ad", {"tag": "t2i", "has": ["p0"], "raises": REFUSED}, {"tag": "t2a", "raises": REFUSED}, sessionId="s"
    ),
    "pack-asked-twice": scenario("pack", BROKEN_ONCE | {"cost": 0}, {"tag": "t2i", "has": ["p1"], "raises": REFUSED}),
    "storyboard-in-tags": scenario(
        "storyboard", {"tag": "tg", "text": "<shot><visual_desc><Ann></visual_desc></shot>"}
    ),
    "storyboard-best-of-two": scenario("storyboard", input={"bestOfN": 2}),
    "storyboard-via-caption": scenario(
        "storyboard", {"tag": "i2t", "text": "~cap~"}, without=["i2i"], alternatives="auto"
    ),
    "film-with-transitions": scenario("film", input={"transitionMode": "between-shots"}),
}


def essence(job):
    """The output, without the clock or the number that a repeated call adds to an asset's id."""
    return re.sub(r"#\d+", "", str({**job.output, "latencyMs": None}))


@pytest.mark.parametrize("name", CASES)
async def test_a_crash_anywhere_changes_nothing(name):
    given, questions = CASES[name], []

    def answer(question):
        questions.append(question)
        return accept_first(question)

    harness = Harness(given, ask_user=answer, models=lambda: Harness(given).options["models"])
    report = await check_crashes(harness.spec(), policy=Policy(prices={"mock": 1}), **harness.options)

    assert report.problems == []
    calm, *crashed = (trial.job for trial in report.trials)
    assert calm.status == "done"
    assert len(crashed) >= 5
    assert {essence(job) for job in crashed} == {essence(calm)}
    assert (len(questions) > len(crashed)) == ("answers" in given)
