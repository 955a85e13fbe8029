"""What can be known is refused before the first call, and a gate says what it approves."""

import pytest

from orchestral_core import InputError, Policy
from tests.patterns.catalog.harness import Harness
from tests.patterns.catalog.scenarios import SCENARIOS, scenario

NEEDS = {
    "caption": "i2t t2i",
    "best": "t2i i2t",
    "pack": "tg t2i",
    "ad": "tg t2i i2v t2a",
    "ugc": "tg tts t2i i2v asr",
    "explainer": "tg t2i tts",
    "storyboard": "tg i2i",
    "film": "tg t2i i2i i2v",
}


async def refusal(given):
    async with Harness(given) as harness:
        job = await harness.submit()
    assert (job.status, harness.calls) == ("error", [])
    return job.error


@pytest.mark.parametrize(("name", "tag"), [(name, tag) for name, tags in NEEDS.items() for tag in tags.split()])
async def test_a_missing_model(name, tag):
    error = await refusal(scenario(name, without=[tag]))
    assert error.code == ("ALTERNATIVES_NOT_ENABLED" if tag == "i2i" else "NO_MODEL_FOR_CAPABILITY")


async def test_a_missing_judge_for_the_storyboard():
    error = await refusal(scenario("storyboard", input={"bestOfN": 2}, without=["i2t"]))
    assert error.code == "NO_MODEL_FOR_CAPABILITY"


async def test_a_missing_model_behind_an_alternative():
    error = await refusal(scenario("storyboard", without=["i2i", "t2i"], alternatives="auto"))
    assert error.code == "NO_MODEL_FOR_CAPABILITY"


@pytest.mark.parametrize(
    ("name", "input", "tag"), [("ad", {"withMusic": False}, "t2a"), ("ugc", {"subtitles": False}, "asr")]
)
async def test_a_model_that_is_switched_off_is_not_needed(name, input, tag):
    async with Harness(scenario(name, input=input, without=[tag])) as harness:
        assert (await harness.submit()).status == "done"


@pytest.mark.parametrize("name", [name for name, given in SCENARIOS.items() if "answers" in given])
async def test_a_missing_handler(name):
    assert (await refusal(scenario(name, answers=None))).code == "ASK_USER_NOT_SUPPORTED"


SESSION = {"sessionId": "s", "ledger": ["L1"]}
EDIT = {"innerPatternId": "image-to-image"}


@pytest.mark.parametrize(
    "given",
    [
        scenario("best", input={"referenceHandles": ["image_1", "image_9"]}, **SESSION),
        scenario("best", input={**EDIT, "innerInput": {"prompt": "x", "references": {"source": "image_9"}}}, **SESSION),
        scenario("storyboard", input={"characters": [{"name": "Ann", "refs": ["image_1", "image_9"]}]}),
        scenario("storyboard", ledger=None),
    ],
    ids=["judge", "inner", "character", "empty-session"],
)
async def test_a_bad_handle(given):
    assert (await refusal(given)).code == "HANDLE_NOT_FOUND"


@pytest.mark.parametrize(
    "given",
    [
        scenario("storyboard", sessionId=None, ledger=None),
        scenario("storyboard", input={"characters": [{"name": "Ann", "refs": [" "]}]}),
        scenario("caption", assets=None),
        scenario("best", input=EDIT),
    ],
    ids=["no-session", "blank-handle", "caption", "best"],
)
async def test_an_unfilled_slot(given):
    assert (await refusal(given)).code in ("REQUIRED_ASSET_MISSING", "HANDLE_NOT_FOUND")


async def test_bad_inner_input():
    error = await refusal(scenario("best", input={"innerInput": {"prompt": 5}}))
    assert (error.code, error.details["issues"][0]["path"]) == ("INPUT_VALIDATION_FAILED", ["innerInput", "prompt"])


async def test_a_name_that_no_shot_could_use():
    error = await refusal(scenario("storyboard", input={"characters": [{"name": "<Ann>", "refs": ["image_1"]}]}))
    assert "angle brackets" in error.message


async def test_a_count_over_its_cap():
    async with Harness(scenario("best", input={"n": 30})) as harness:
        with pytest.raises(InputError, match="n: "):
            await harness.submit()
    assert harness.calls == []


@pytest.mark.parametrize(
    ("name", "input", "tag"),
    [
        ("ad", {"brief": "x"}, "t2i"),
        ("pack", {"brief": "x"}, "t2i"),
        ("explainer", {"topic": "x"}, "tts"),
        ("ugc", {"product": "x"}, "i2v"),
    ],
)
async def test_defaults_cap_a_long_plan(name, input, tag):
    async with Harness(scenario(name)) as harness:
        job = await harness.submit(input)
    assert len(harness.called(tag)) == 4
    assert job.output["assets"][-1]["label"] == ("shot-3" if name == "pack" else "final-video")


PRICES = {"mock:tg": 5, "mock:t2i": 0.04, "mock:i2i": 0.05, "mock:i2v": 1, "mock:i2t": 0.002, "mock:asr": 0.01}


@pytest.mark.parametrize(
    ("given", "prices", "last_line"),
    [
        (scenario("pack"), PRICES, "Price: $0.16"),
        (scenario("pack"), {}, "n"),
        (scenario("ugc"), PRICES, "Price: $4.01"),
        (scenario("explainer"), PRICES, "Price: at least $0.16 (unknown for 4 of 8 calls)"),
        (scenario("explainer"), PRICES | {"mock:tts": lambda input: len(input.text) / 100}, "Price: $0.32"),
        (scenario("storyboard", input={"bestOfN": 3}), PRICES, "Price: $0.304"),
        (scenario("film", input={"transitionMode": "between-shots"}), PRICES, "Price: $3.37"),
    ],
)
async def test_a_gate_shows_the_price_of_what_it_approves(given, prices, last_line):
    async with Harness(given, policy=Policy(prices=prices)) as harness:
        await harness.submit()
    assert harness.requests[-1].payload["body"].splitlines()[-1] == last_line
