"""Every meta, with its own prompts, on unscripted fakes and real ffmpeg."""

import io
from types import SimpleNamespace

import av
import pytest
from PIL import Image

import orchestral_patterns as catalog
from orchestral_adapters.fake import fake_models
from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import JobSpec
from orchestral_runtime import InlineRuntime

FRAME = 1 / 24


def approve(question):
    if question.kind == "choice":
        return {"chosen": question.payload["options"][-1]["value"]}
    return {"confirmed": True} if question.kind == "confirm" else {"values": {}}


@pytest.fixture
async def harness():
    models = fake_models(cost=1)
    async with InlineRuntime(models=models, ask_user=approve) as runtime:
        ops = FfmpegOps(runtime.media, size=(160, 90))
        catalog.register_catalog(runtime.registry, ops, assets=runtime.assets)
        picture = io.BytesIO()
        Image.new("RGB", (48, 32), "teal").save(picture, "PNG")
        upload = await runtime.media.put(picture.getvalue())
        await runtime.assets.record("ada", {"assetId": upload.asset_id, "modality": "image", "origin": "upload"})

        async def make(pattern_id, **input):
            """The job's assets by label, each of which was probed."""
            job = await runtime.submit_job(JobSpec(pattern_id=pattern_id, input=input, session_id="ada"))
            assert job.status == "done", job.error
            assert job.output["cost"] == len(models.calls) == (await runtime.spend(job.id)).total
            return {
                asset.get("label"): SimpleNamespace(id=asset["assetId"], **dict(await ops.probe(asset["assetId"])))
                for asset in job.output["assets"]
            }

        async def play(asset):
            """Decode it all. Returns how long its picture lasts, and when it is last loud."""
            data = await runtime.media.read(asset.id)
            with av.open(io.BytesIO(data)) as file:
                shown = [frame.time for frame in file.decode(video=0)] if file.streams.video else [-FRAME]
            with av.open(io.BytesIO(data)) as file:
                floats = av.AudioResampler("flt", "mono", frame_size=256)
                frames = (
                    [part for frame in file.decode(audio=0) for part in floats.resample(frame)]
                    if file.streams.audio
                    else []
                )
                loud = [frame.time for frame in frames if abs(frame.to_ndarray()).max() > 0.02]
            return shown[-1] + FRAME, max(loud, default=0)

        yield SimpleNamespace(make=make, play=play, models=models)


async def test_via_caption(harness):
    made = await harness.make(
        "meta_image-to-image-via-caption", editPrompt="at night", references={"source": "image_1"}
    )
    assert (made[None].width, made[None].height) == (1024, 1024)


async def test_best_of_n(harness):
    request = {"innerPatternId": "image-to-image", "innerInput": {"prompt": "at night"}, "n": 2}
    made = await harness.make("meta_image-best-of-n", **request, targetDescription="dark", referenceHandles=["image_1"])
    assert made["winner"].id != made["candidate"].id


async def test_photo_pack(harness):
    assert list(await harness.make("meta_product-photo-pack", brief="a teal mug")) == ["shot-0", "shot-1"]


async def test_storyboard(harness):
    cast = [{"name": "Zoë", "refs": ["image_1"]}]
    assert list(await harness.make("meta_storyboard", scene="Zoë waits.", characters=cast, bestOfN=2)) == [
        "panel-0",
        "panel-1",
    ]


async def test_ad_keeps_the_clips_length_under_longer_music(harness):
    made = await harness.make("meta_product-ad-short", brief="a teal mug", withMusic=True)
    picture, sound = await harness.play(made["final-video"])
    assert made["music"].duration == pytest.approx(10)
    assert picture == pytest.approx(5, abs=FRAME)
    assert 4 < sound < 5 + FRAME


@pytest.mark.parametrize(("words", "voice_is_longer"), [(4, False), (24, True)])
async def test_testimonial_cuts_no_speech(harness, words, voice_is_longer):
    harness.models["text-generation"].script.append({"script": "lovely " * words, "shots": [{"motion": "a nod"}]})
    made = await harness.make("meta_ugc-testimonial", product="a teal mug")
    picture, sound = await harness.play(made["final-video"])
    _, last_word = await harness.play(made["voiceover"])
    assert (made["voiceover"].duration > made["shot-0"].duration) == voice_is_longer
    assert picture == pytest.approx(max(made["voiceover"].duration, made["shot-0"].duration), abs=FRAME)
    assert sound == pytest.approx(last_word, abs=2 * FRAME)


async def test_explainer_lasts_as_long_as_its_narration(harness):
    made = await harness.make("meta_explainer-short", topic="tides")
    picture, sound = await harness.play(made["final-video"])
    _, last_word = await harness.play(made["scene-1-vo"])
    first, second = made["scene-0-vo"].duration, made["scene-1-vo"].duration
    assert first + second <= picture <= first + second + 2 * FRAME
    assert sound == pytest.approx(first + last_word, abs=2 * FRAME)


async def test_script2video_joins_shots_and_transitions(harness):
    made = await harness.make("meta_script2video", sceneScript="Zoë meets Bo.", transitionMode="between-shots")
    picture, _ = await harness.play(made["final-video"])
    assert picture == pytest.approx(3 * 5, abs=FRAME)
