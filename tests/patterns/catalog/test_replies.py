"""Replies that are wrapped, broken, too long or refused."""

import json

import pytest

from orchestral_core import InputError, ProviderError
from tests.patterns.catalog.harness import Harness
from tests.patterns.catalog.scenarios import SCENARIOS, YES, cameras, scenario, shots

REFUSED = ProviderError("unsafe", kind="refused", cost=0.5)
XML = "<shot><visual_desc><Ann></visual_desc></shot>"


async def run(given):
    async with Harness(given) as harness:
        return harness, await harness.submit()


def labels(job):
    return [asset["label"] for asset in job.output["assets"]]


@pytest.mark.parametrize("wrapping", ["```json\n%s\n```", "Here you are: %s. Enjoy!"])
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "caption"])
async def test_wrapped_json_needs_no_second_call(name, wrapping):
    plain, expected = await run(scenario(name))
    wrapped = [
        {key: value for key, value in rule.items() if key != "json"} | {"text": wrapping % json.dumps(rule["json"])}
        for rule in SCENARIOS[name]["script"]
        if "json" in rule
    ]
    harness, job = await run(scenario(name, *wrapped))
    assert (job.output["assets"], len(harness.calls)) == (expected.output["assets"], len(plain.calls))


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ({"text": '{"slots": [{"name": "a",'}, "malformed"),
        ({"json": {"slots": [{"name": "a"}]}}, "slots.0.prompt"),
        ({"json": {"slots": [{"name": "a", "prompt": " "}]}}, "blank"),
    ],
)
async def test_a_broken_reply_is_asked_for_again_with_the_error_and_is_counted(reply, complaint):
    harness, job = await run(scenario("pack", {"tag": "tg", "nth": 0, **reply}))
    first, second = (call["params"]["prompt"] for call in harness.called("tg"))
    assert second.startswith(first)
    assert complaint in second
    assert job.output["cost"] == 2 * 1 + 4 * 32


@pytest.mark.parametrize(
    ("name", "rule", "code", "tries"),
    [
        ("pack", {"tag": "tg", "text": "no"}, "REPLY_UNUSABLE", 3),
        ("best", {"tag": "i2t", "json": {"best_image_index": 3, "reason": ""}}, "REPLY_UNUSABLE", 3),
        ("caption", {"tag": "i2t", "text": " "}, "REPLY_UNUSABLE", 1),
        ("caption", {"tag": "t2i", "count": 0}, "OUTPUT_HAS_NO_ASSET", 1),
        ("storyboard", {"tag": "tg", "text": "no"}, "STORYBOARD_DECOMPOSE_FAILED", 2),
        ("storyboard", {"tag": "tg", "text": "<shot><idx>1.5</idx></shot>"}, "STORYBOARD_DECOMPOSE_FAILED", 2),
        ("storyboard", {"tag": "tg", "json": shots("<Bob>")}, "STORYBOARD_UNKNOWN_CHARACTER", 1),
        ("storyboard", {"tag": "tg", "json": shots(*["<Ann>"] * 13)}, "STORYBOARD_SHOT_CAP_EXCEEDED", 1),
        ("film", cameras(None), "SCRIPT2VIDEO_CAMERA_TREE_INCOMPLETE", 3),
        ("film", cameras(None, 9), "SCRIPT2VIDEO_CAMERA_TREE_UNKNOWN_PARENT", 3),
        ("film", cameras(1, 0), "SCRIPT2VIDEO_CAMERA_TREE_CIRCULAR", 3),
    ],
)
@pytest.mark.parametrize("again", ["submit", "resume"])
async def test_an_unusable_reply_ends_the_job_and_is_never_reused(name, rule, code, tries, again):
    async with Harness(scenario(name, rule)) as harness:
        failed = await harness.submit()
        assert failed.error.code == code
        asked = [
            call for call in harness.called(rule["tag"]) if all(mark in call["id"] for mark in rule.get("has", ()))
        ]
        assert len(asked) == tries
        harness.script[0] = {"tag": "tg", "format": "text", "text": XML}
        job = await (harness.submit() if again == "submit" else harness.runtime.resume_job(failed.id))
        assert job.status == "done", job.error


async def test_the_storyboard_counts_both_tries():
    _, job = await run(scenario("storyboard", {"tag": "tg", "text": XML}))
    assert job.output["cost"] == 2 * 1 + 128


@pytest.mark.parametrize(("kind", "code"), [("uncertain", "CALL_OUTCOME_UNKNOWN"), ("refused", "PROVIDER_REFUSED")])
async def test_the_storyboard_does_not_try_again_after(kind, code):
    harness, job = await run(scenario("storyboard", {"tag": "tg", "raises": ProviderError(kind=kind)}))
    assert (job.error.code, len(harness.calls)) == (code, 1)


async def test_a_later_parent_is_drawn_first():
    harness, _ = await run(scenario("film", cameras(1, None)))
    frames = {call["id"]: call["assets"] for call in harness.calls if "cinematicShotFraming" in call["id"]}
    assert frames["i2i:cinematicShotFraming,f0"] == ["source=t2i:cinematicShotFraming,f1,n0"]


async def test_long_text_is_cut_only_in_the_report():
    long = "x" * 5000
    _, job = await run(scenario("best", {"tag": "i2t", "json": {"best_image_index": 0, "reason": long}}))
    assert len(job.output["reason"]) == 2048

    harness, job = await run(scenario("storyboard", {"tag": "tg", "json": shots(f"{long} <Ann>")}))
    assert len(job.output["panels"][0]["visualDesc"]) == 4096
    assert long in harness.called("i2i")[0]["params"]["prompt"]

    harness, job = await run(scenario("explainer", answers=[{"values": {"scene_0": long, "scene_1": " "}}, YES]))
    assert [len(scene["narration"]) for scene in job.output["scenes"]] == [2048, 4, 4, 4]
    assert [call["params"]["text"] for call in harness.called("tts")[:2]] == [long, "~n1~"]


async def test_the_ad_offers_the_drafts_that_were_not_refused():
    harness, job = await run(scenario("ad", {"tag": "t2i", "has": ["p1"], "raises": REFUSED}))
    (question,) = harness.requests
    assert [option["label"] for option in question.payload["options"]] == ["Draft 1: ~p0~", "Draft 3: ~p2~"]
    assert "unsafe" in question.payload["body"]
    assert harness.called("i2v")[0]["assets"] == ["startFrame=t2i:p2"]
    assert job.output["skipped"] == ["draft-1: PROVIDER_REFUSED: unsafe"]
    assert job.output["cost"] == 1 + 2 * 32 + 0.5 + 1024 + 16


async def test_the_judge_sees_only_the_candidates_that_were_made():
    _, job = await run(scenario("best", {"tag": "t2i", "nth": 0, "raises": REFUSED}))
    assert (labels(job), len(job.output["skipped"])) == (["candidate", "winner"], 1)


async def test_a_lone_candidate_wins_without_a_judge():
    harness, job = await run(scenario("best", {"tag": "t2i", "nth": 2}, {"tag": "t2i", "raises": REFUSED}))
    assert (labels(job), harness.called("i2t")) == (["winner"], [])


async def test_the_storyboard_reports_refused_candidates():
    rule = {"tag": "i2i", "has": ["v1"], "nth": 0, "raises": REFUSED}
    _, job = await run(scenario("storyboard", rule, input={"bestOfN": 2}))
    assert job.output["skipped"] == ["panel-1/candidate-0: PROVIDER_REFUSED: unsafe"]


@pytest.mark.parametrize("name", ["ad", "best"])
async def test_a_refusal_of_every_draft_fails_the_job(name):
    _, job = await run(scenario(name, {"tag": "t2i", "raises": REFUSED}))
    assert job.error.code == "PROVIDER_REFUSED"


async def test_the_testimonial_says_when_it_has_no_subtitles():
    _, job = await run(scenario("ugc", {"tag": "asr", "segments": []}))
    assert job.output["skipped"][0].startswith("subtitles: ")
    _, job = await run(scenario("ugc"))
    assert "skipped" not in job.output


async def test_the_ad_takes_a_plain_choice_in_a_session():
    harness, _ = await run(scenario("ad", sessionId="s", answers=[{"chosen": "h:t2i:p2"}]))
    assert harness.called("i2v")[0]["assets"] == ["startFrame=t2i:p2"]


@pytest.mark.parametrize(
    ("name", "rule", "input", "kept", "skipped"),
    [
        ("pack", {"tag": "t2i", "has": ["p1"]}, {}, ["shot-0", "shot-2", "shot-3"], "shot-1"),
        ("storyboard", {"tag": "i2i", "has": ["v0"]}, {}, ["panel-1"], "panel-0"),
        ("storyboard", {"tag": "i2i", "has": ["v0"]}, {"bestOfN": 2}, ["panel-1"], "panel-0"),
        ("ad", {"tag": "t2a"}, {}, ["final-video"], "music"),
    ],
)
async def test_one_refused_part_does_not_cost_the_rest(name, rule, input, kept, skipped):
    _, job = await run(scenario(name, rule | {"raises": REFUSED}, input=input))
    assert (labels(job), job.output["skipped"]) == (kept, [f"{skipped}: PROVIDER_REFUSED: unsafe"])


@pytest.mark.parametrize(
    ("code", "video"), [("SUBTITLE_GLYPH_MISSING", "addSubtitles"), ("SUBTITLES_INVALID", "addBackgroundAudio")]
)
async def test_the_testimonial_is_delivered_when_its_subtitles_cannot_be_drawn(code, video):
    class Fontless(Harness):
        def _note(self, op, *args):
            if "hard" in args:
                raise InputError("why", code=code)

    async with Fontless(scenario("ugc")) as harness:
        job = await harness.submit()
    assert job.output["assets"][-1]["assetId"] == video
    assert code in job.output["skipped"][0]


async def test_the_testimonial_shows_a_long_segment_in_parts():
    segment = {"startSecond": 1, "endSecond": 21, "text": "word " * 40}
    harness, _ = await run(scenario("ugc", {"tag": "asr", "segments": [segment]}))
    (srt,) = (op["args"][0] for op in harness.ops if op["op"] == "createSubtitleAsset")
    assert srt.splitlines()[1::4] == ["00:00:01,000 --> 00:00:11,000", "00:00:11,000 --> 00:00:21,000"]
    assert srt.count("word") == 40


async def test_a_models_reasoning_is_not_drawn():
    _, job = await run(scenario("storyboard", {"tag": "tg", "text": f"<think>{XML}</think>{XML}"}))
    assert labels(job) == ["panel-0"]
    harness, _ = await run(scenario("caption", {"tag": "i2t", "text": "<think>~hmm~</think>~cap~"}))
    assert harness.calls[-1]["id"] == "t2i:cap,edit"
