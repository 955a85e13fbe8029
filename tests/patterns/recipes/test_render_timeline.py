"""The timeline as a pattern: for a job, a plan and a caller that knows only handles."""

import pytest

from orchestral_adapters.fake import fake_models
from orchestral_core import JobSpec, NewAsset
from orchestral_patterns import atomic_patterns, create_plan_meta
from orchestral_patterns.recipes import RENDER_TIMELINE_PATTERN_ID, create_render_timeline_meta
from orchestral_runtime import InlineRuntime
from tests.adapters.ffmpeg.media_files import Decoded, audio, near, tone, video
from tests.patterns.recipes.harness import OPS

RED, BLUE = video(0.2, colour="red"), video(0.2, colour="blue")
BACKWARDS = {"clips": [{"source": "videos[1]"}, {"source": "videos[0]"}]}


@pytest.fixture
async def runtime():
    patterns = [*atomic_patterns(), create_render_timeline_meta(OPS)]
    async with InlineRuntime(models=fake_models(0.25), patterns=patterns, media=OPS.media) as runtime:
        runtime.registry.register(create_plan_meta(runtime.registry.get))
        yield runtime


async def result_of(job):
    assert job.status == "done", job.error
    return Decoded(await OPS.media.read(job.output["assets"][0]["assetId"]))


@pytest.mark.parametrize("by_handle", [False, True])
async def test_it_edits_what_is_in_its_slots_at_no_cost(runtime, by_handle):
    clips = [await OPS.media.put(data) for data in (RED, BLUE)]
    for clip in clips:
        await runtime.assets.record("s", NewAsset(asset_id=clip.asset_id, modality="video", origin="upload"))
    input = {"timeline": BACKWARDS} | ({"references": {"videos": ["video_1", "video_2"]}} if by_handle else {})
    assets = None if by_handle else {"videos": clips}
    job = await runtime.submit_job(
        JobSpec(pattern_id=RENDER_TIMELINE_PATTERN_ID, input=input, assets=assets, session_id="s", budget=0)
    )
    film = await result_of(job)
    assert near(film.at(0), (0, 0, 255)) and near(film.at(0.3), (255, 0, 0))
    assert (job.output["cost"], job.output["seconds"], job.output["assets"][0]["label"]) == (0, 0.4, "final-video")


async def test_it_takes_an_ass_file_and_music_at_its_own_level(runtime):
    script = b"[Script Info]\n[Events]\nDialogue: 0,0:00:00.00,0:00:00.20,,,0,0,0,,{\\i1}Tea\n"
    files = {"videos": video(sound=tone(1, 1000)), "sounds": audio(0.5), "subtitles": script}
    timeline = {
        "clips": [{"source": "videos[0]"}],
        "music": [{"source": "sounds[0]", "duck": False, "loop": False, "volume": 0.5}],
        "captions": {"source": "subtitles[0]", "mode": "soft"},
        "loudness": None,
    }
    assets = {slot: await OPS.media.put(data) for slot, data in files.items()}
    spec = JobSpec(pattern_id=RENDER_TIMELINE_PATTERN_ID, input={"timeline": timeline}, assets=assets)
    film = await result_of(await runtime.submit_job(spec))
    assert film.cues == [(0, 0.2, "Tea")]
    assert (film.level(0.1, 0.4), film.level(0.6, 0.9)) == pytest.approx((0.15, 0), abs=0.01)


async def test_a_plan_edits_what_its_steps_made(runtime):
    timeline = {
        "clips": [{"source": "images[0]", "seconds": 0.1}],
        "voices": [{"source": "sounds[0]"}],
        "width": 32,
        "height": 32,
    }
    steps = [
        {"id": "still", "pattern": "text-to-image", "input": {"prompt": "a fox"}},
        {"id": "line", "pattern": "text-to-speech", "input": {"text": "Hello."}},
        {
            "id": "edit",
            "pattern": RENDER_TIMELINE_PATTERN_ID,
            "input": {"timeline": timeline},
            "assets": {"images": ["$still.assets[0]"], "sounds": ["$line.assets[0]"]},
        },
    ]
    plan = {"steps": steps, "output": {"assets": [{"from": "$edit.assets[0]", "label": "film"}]}}
    job = await runtime.submit_job(JobSpec(pattern_id="meta_plan", input=plan))
    assert (await result_of(job)).codecs == ["h264", "aac"]
    assert (await runtime.spend(job.id)).total == 0.5


async def test_a_source_outside_the_slots_or_a_bad_trim_is_refused_by_its_path(runtime):
    clip, other = await OPS.media.put(RED), await OPS.media.put(BLUE)
    for fields, path in (
        ({"source": other.asset_id}, "source"),
        ({"source": "videos[1]"}, "source"),
        ({"end": 3}, "end"),
    ):
        input = {"timeline": {"clips": [{"source": "videos[0]", **fields}]}}
        job = await runtime.submit_job(
            JobSpec(pattern_id=RENDER_TIMELINE_PATTERN_ID, input=input, assets={"videos": clip})
        )
        assert job.error.message.startswith(f"TIMELINE_INVALID: timeline.clips.0.{path}: it ")
        assert job.error.details["path"] == ["timeline", "clips", 0, path]
