"""The recipe on real ffmpeg, with a voice that hums."""

import io
import subprocess
import sys
import wave
import zlib

import numpy as np
import pytest
from PIL import Image

from orchestral_adapters.fake import fake_model
from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import JobFailed, PatternRegistry, ProviderError, resolve_exposure
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns import create_text_to_speech_pattern, recipes
from orchestral_patterns.recipes.narrated_slides import Code, NarratedSlidesInput, Paragraph, Picture, Scene
from orchestral_runtime import InlineRuntime
from tests.adapters.ffmpeg.media_files import RATE, Decoded, audio, lufs
from tests.patterns.recipes.video import FRAME, assert_plays, watch


def hum(input, ctx):
    pitch = 200 + zlib.crc32(f"{input.text} {ctx.provider_options}".encode()) % 1000
    wav = io.BytesIO()
    with wave.open(wav, "wb") as file:
        file.setparams((1, 2, 22050, 0, "NONE", ""))
        times = np.arange(5000 + 50 * len(input.text)) / 22050
        file.writeframes((np.sin(2 * np.pi * pitch * times) * 16000).astype("<i2").tobytes())
    return wav.getvalue()


class CountingOps(FfmpegOps):
    encodes = 0

    async def still_to_video(self, *arguments, size):
        self.encodes += 1
        return await super().still_to_video(*arguments, size=(size[0] // 8, size[1] // 8))  # quicker to encode


class SlidesHarness:
    def __init__(self):
        self.media, self.voice = InMemoryMediaStore(), fake_model("text-to-speech", reply=hum, cost=0.25)
        self.ops, registry = CountingOps(self.media), PatternRegistry()
        registry.register(create_text_to_speech_pattern())
        registry.add_from_manifest(recipes.MANIFEST, recipes, self.ops)
        self.runtime = InlineRuntime(media=self.media, models=[self.voice], registry=registry)

    async def make(self, *scenes, **options):
        """What this job had to say, and how many slides it had to encode."""
        calls, encodes = len(self.voice.calls), self.ops.encodes
        input = NarratedSlidesInput(scenes=list(scenes), **options)
        self.output = await self.runtime.run(recipes.create_narrated_slides_meta(self.ops), input)
        return sorted(call.input["text"] for call in self.voice.calls[calls:]), self.ops.encodes - encodes

    async def video(self):
        return watch(await self.media.read(self.output.assets[0].asset_id))


@pytest.fixture
async def harness():
    harness = SlidesHarness()
    async with harness.runtime:
        yield harness


def scene(heading, text):
    return Scene(heading=heading, blocks=[Paragraph(text=text)])


async def test_subtitles_are_the_scripts_words_and_start_with_the_sound(harness):
    listing, twice = Scene(blocks=[Code(text="ls")]), scene("Café", "Use {braces} & <b>tags</b>, `x = 1` or 你好.")
    said, encodes = await harness.make(scene("One", "First. Second."), twice, listing, twice)
    video = await harness.video()

    assert_plays(video)
    assert video.script == ["One", "First.", "Second.", *["Café", "Use {braces} & <b>tags</b>, or 你好."] * 2]
    for start, end, _ in video.cues:
        assert video.loudness(start - 0.3, start - FRAME) < 0.02 < video.loudness(start, start + FRAME)
        assert video.loudness(end + FRAME, end + 0.3) < 0.02 < video.loudness(end - FRAME, end)
    assert (len(said), encodes, harness.output.cost) == (5, 3, 1.25)
    assert harness.output.seconds == pytest.approx(video.picture_seconds)
    assert [warning[:12] for warning in harness.output.warnings] == ["A voice for ", "The font lac"]


async def test_sentences_are_levelled_across_scenes_and_silence_is_rejected(harness):
    harness.voice.script.extend([audio(1, level=0.6), audio(1, level=0.03), audio(1, level=0)])
    await harness.make(Scene(heading="Loud"), Scene(heading="Quiet"))
    film = Decoded(await harness.media.read(harness.output.assets[0].asset_id))
    spoken = [film.samples[round(start * RATE) : round(end * RATE)] for start, end, _ in film.cues]
    assert list(map(lufs, spoken)) == pytest.approx([-16, -16], abs=0.5)
    with pytest.raises(JobFailed, match="it is silent"):
        await harness.make(Scene(heading="Mute"))


async def test_a_long_sentence_is_subtitled_in_parts(harness):
    sentence = "A sentence can go on, " * 11 + "and on."
    assert (await harness.make(scene("", sentence)))[0] == [sentence]
    script = (await harness.video()).script
    assert " ".join(script) == sentence and max(map(len, script)) <= 120


async def test_only_what_changed_is_spoken_and_encoded(harness):
    first, last = scene("A", "One. Two."), scene("B", "Three.")
    assert await harness.make(first, last) == (["A", "B", "One.", "Three.", "Two."], 2)
    assert await harness.make(first, last) == ([], 0)
    assert await harness.make(scene("A", "One. Edited."), last) == (["Edited."], 1)
    assert await harness.make(scene("A", "Inserted. One. Two."), last) == (["Inserted."], 1)
    assert await harness.make(scene("A", "Two."), last) == ([], 1)
    assert await harness.make(last, scene("C", "One."), first) == (["C"], 1)
    assert (await harness.video()).script == ["B", "Three.", "C", "One.", "A", "One.", "Two."]


async def test_another_voice_or_picture_gives_another_video(harness):
    made = set()
    for voice, colour, work in [("ada", "red", (["A"], 1)), ("bob", "red", (["A"], 1)), ("bob", "blue", ([], 1))]:
        png = io.BytesIO()
        Image.new("RGB", (99, 99), colour).save(png, "PNG")
        picture = Picture(asset_id=(await harness.media.put(png.getvalue())).asset_id)
        assert await harness.make(Scene(heading="A", blocks=[picture]), speech_options={"voice": voice}) == work
        made.add(harness.output.assets[0].asset_id)
    assert len(made) == 3


async def test_after_a_failure_only_the_failed_sentence_is_spoken(harness):
    harness.voice.script.extend([hum, hum, ProviderError("no", kind="refused")])
    with pytest.raises(JobFailed):
        await harness.make(scene("A", "One. Two."))
    assert await harness.make(scene("A", "One. Two.")) == ([harness.voice.calls[2].input["text"]], 1)


@pytest.mark.parametrize(
    ("scenes", "code"),
    [
        ([Scene(blocks=[Code(text="ls")])], "NOTHING_TO_NARRATE"),
        ([scene("Title", "你好。世界。")], "NOTHING_TO_NARRATE"),
        ([scene("A", "Yes sir. " * 3000)], "DOCUMENT_TOO_LARGE"),
        ([Scene(heading="A", blocks=[Picture(asset_id="absent")])], "ASSET_NOT_FOUND"),
    ],
)
async def test_bad_input_is_refused_before_any_speech(harness, scenes, code):
    with pytest.raises(JobFailed) as caught:
        await harness.make(*scenes)
    assert (caught.value.code, harness.voice.calls) == (code, [])


def test_the_recipes_load_quietly_and_only_the_host_may_name_media(caplog):
    registry = SlidesHarness().runtime.registry
    assert caplog.messages == []
    for id in (recipes.NARRATED_SLIDES_PATTERN_ID, recipes.NARRATED_SCENE_PATTERN_ID):
        assert resolve_exposure(registry.get(id).exposure) == resolve_exposure("no-tool")


def test_importing_the_recipes_needs_no_extra():
    script = "import sys, orchestral_patterns.recipes; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"PIL", "markdown_it", "sentencex", "resvg_py"} & set(imported)
