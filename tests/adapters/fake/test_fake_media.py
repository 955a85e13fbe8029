import io
import subprocess
import sys
import wave
from itertools import combinations

import av
import numpy as np
import pytest
from PIL import Image

from orchestral_adapters.fake import fake_model, fake_models
from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import DispatchContext, ProviderError, ResolvedAssetRef, input_schema, validate
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.atomics import atomic_patterns
from tests.adapters.ffmpeg.media_files import Decoded, near

PATTERNS = {pattern.id: pattern for pattern in atomic_patterns()}
MAKERS = [id for id in PATTERNS if id.endswith(("image", "video", "speech", "audio"))]


@pytest.fixture
def media():
    return InMemoryMediaStore()


@pytest.fixture
def ask(media):
    async def ask(model, given=None, **fields):
        model = fake_model(model) if isinstance(model, str) else model
        pattern = PATTERNS[model.capabilities[0]]
        stored = {slot: await media.put(data) for slot, data in (given or {}).items()}
        refs = [ResolvedAssetRef(slot=slot, asset_id=a.asset_id, modality=a.modality) for slot, a in stored.items()]
        input = validate(input_schema(pattern), {"prompt": "a fox", "text": "Hello there.", **fields})
        output = (await model.call(input, DispatchContext(media=media, assets=refs))).output
        return validate(pattern.outputs, output), [await media.read(a["assetId"]) for a in output.get("assets", [])]

    return ask


def picture(data):
    return Image.open(io.BytesIO(data))


def seconds(data):
    with wave.open(io.BytesIO(data)) as file:
        return file.getnframes() / file.getframerate()


async def test_every_capability_has_a_fake_that_fits_its_output(ask):
    models = fake_models(cost=0.02)
    assert [model.id for model in models] == [f"fake:{id}" for id in PATTERNS]
    for model in models:
        output, _ = await ask(model)
        assert (output.cost, output.model, output.provider) == (0.02, model.id, "fake")


@pytest.mark.parametrize("capability", MAKERS)
async def test_takes_differ_from_each_other_and_repeat_from_run_to_run(ask, media, capability):
    async def run():
        model = fake_model(capability)
        return [(await ask(model, prompt=prompt))[1][0] for prompt in ("a fox", "a fox", "a fox", "an owl")]

    takes = await run()
    assert takes == await run()
    assert len(set(takes)) == 4
    stored = await media.put(takes[0])
    assert stored.modality == fake_model(capability).outputs[0]


async def test_takes_can_be_told_apart_by_eye(ask):
    model = fake_model("text-to-image")
    skies = [np.array(picture((await ask(model))[1][0]).getpixel((0, 0))) for _ in range(3)]
    assert all(abs(one - other).max() > 60 for one, other in combinations(skies, 2))


async def test_a_seed_or_vary_false_repeats_a_take(ask):
    model, steady = fake_model("text-to-image"), fake_model("text-to-image", vary=False)
    assert await ask(model, seed=1) == await ask(model, seed=1) != await ask(model, seed=2)
    assert await ask(steady) == await ask(steady)


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        ({}, (512, 512)),
        ({"size": "33x7"}, (33, 7)),
        ({"aspectRatio": "9:16"}, (288, 512)),
        ({"providerOptions": {"size": "1x1"}}, (1, 1)),
    ],
)
async def test_pictures_have_the_size_and_number_asked_for(ask, fields, size):
    _, files = await ask("text-to-image", n=2, **fields)
    assert [np.array(picture(file)).shape[1::-1] for file in set(files)] == [size] * 2


@pytest.mark.parametrize(
    ("fields", "size", "frames"),
    [
        ({}, (384, 216), 120),
        ({"aspectRatio": "9:16", "durationSeconds": 1.5}, (216, 384), 36),
        ({"size": "33x17", "duration": "2s", "fps": 10}, (34, 18), 20),
        ({"size": "2x2", "duration": 0.01}, (2, 2), 1),
        ({"size": "640x32", "duration": 0.1}, (640, 32), 2),
    ],
)
async def test_videos_decode_without_a_fault(ask, fields, size, frames):
    output, [file] = await ask("text-to-video", **fields)
    with av.open(io.BytesIO(file)) as container:
        stream = container.streams.video[0]
        stream.codec_context.options = {"err_detect": "bitstream+buffer+explode"}
        decoded = list(container.decode(stream))
        assert (stream.profile, stream.average_rate) == ("Constrained Baseline", output.fps)
        assert container.duration / 1000 == pytest.approx(output.video_duration_ms, abs=1)
    assert [(frame.width, frame.height, frame.is_corrupt) for frame in decoded] == [(*size, False)] * frames
    assert (output.width, output.height) == size


async def test_a_video_opens_on_its_start_frame_and_moves(ask):
    _, [start] = await ask("text-to-image", size="288x384")
    film = Decoded((await ask("image-to-video", {"startFrame": start}, duration=1))[1][0])
    assert abs(film.frames[0] - np.array(picture(start))).mean() < 3
    assert near(film.frames[-1][:-8], film.frames[0][:-8], within=0)
    assert not near(film.frames[-1][-2], film.frames[0][-2])


async def test_a_changed_video_follows_its_source(ask):
    _, [source] = await ask("text-to-video", size="64x32", duration=2)
    for fields, expected in [
        ({}, (64, 32, 2000)),
        ({"mode": "extend", "extendSeconds": 3}, (64, 32, 5000)),
        ({"mode": "reframe", "aspectRatio": "1:1"}, (64, 64, 2000)),
        ({"mode": "upscale", "targetResolution": "720p"}, (1440, 720, 2000)),
    ]:
        output, _ = await ask("video-to-video", {"source": source}, **fields)
        assert (output.width, output.height, output.video_duration_ms) == expected


async def test_speech_follows_its_text_and_music_its_duration(ask):
    output, [short] = await ask("text-to-speech", text="Three small words")
    _, [long] = await ask("text-to-speech", text="Three small words " * 4)
    assert seconds(short) == output.audio_duration_ms / 1000 == pytest.approx(seconds(long) / 4) == pytest.approx(1.2)
    _, tunes = await ask("text-to-audio", durationSeconds=2.3, n=2)
    assert [seconds(tune) for tune in set(tunes)] == [2.3, 2.3]
    assert abs(Decoded(tunes[0]).samples).max() > 0.2


async def test_the_recogniser_hears_what_the_fake_voice_said(ask):
    spoken, [voice] = await ask("text-to-speech", text="Café is open. Come in!")
    heard, _ = await ask("automatic-speech-recognition", {"source": voice}, timestamps="word")
    assert [segment.text for segment in heard.segments] == ["Café is open.", "Come in!"]
    assert [word.text for word in heard.words] == heard.text.split() == ["Café", "is", "open.", "Come", "in!"]
    assert heard.segments[-1].end_second * 1000 == heard.audio_duration_ms == spoken.audio_duration_ms
    _, [tune] = await ask("text-to-audio", durationSeconds=7)
    assert (await ask("automatic-speech-recognition", {"source": tune}))[0].segments[-1].end_second == 7


@pytest.mark.parametrize(
    "fields", [{"size": "big"}, {"size": "9000x9"}, {"aspectRatio": "0:1"}, {"n": 99}, {"duration": -1}]
)
async def test_what_cannot_be_made_is_refused_as_a_provider_would(ask, fields):
    with pytest.raises(ProviderError, match=f"PROVIDER_INVALID_INPUT: (the )?{next(iter(fields))} is"):
        await ask("text-to-video", **fields)


async def test_fake_media_goes_through_ffmpeg(ask, media):
    ops, model = FfmpegOps(media), fake_model("text-to-video")
    clips = [await ask(model, size="64x36", duration=1) for _ in range(2)]
    joined = await ops.concat_videos([output.assets[0].asset_id for output, _ in clips])
    voice, _ = await ask("text-to-speech")
    film = Decoded(
        await media.read((await ops.add_background_audio(joined.asset_id, voice.assets[0].asset_id)).asset_id)
    )
    assert film.packets == [packet for _, [file] in clips for packet in Decoded(file).packets]
    assert (len(film.frames), len(film.beeps())) == (48, 1)


def test_the_fakes_need_no_extra():
    program = """
import asyncio, sys
sys.modules.update(dict.fromkeys(["av", "PIL", "numpy", "imageio_ffmpeg", "jsonschema"]))
from orchestral_adapters.fake import fake_models
from orchestral_core import DispatchContext
from orchestral_core.memory import InMemoryMediaStore
for model in fake_models():
    print(asyncio.run(model.call({"text": "Hi"}, DispatchContext(media=InMemoryMediaStore()))).output["modality"])
"""
    assert len(subprocess.check_output([sys.executable, "-c", program]).split()) == 10
