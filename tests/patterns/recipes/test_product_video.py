"""The product video, from its input to the frames and samples of its mp4."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from orchestral_adapters.fake import fake_model, fake_models
from orchestral_adapters.fal import fal_model
from orchestral_core import (
    DispatchResult,
    InputError,
    PatternRegistry,
    Policy,
    ProviderError,
    RegistryError,
    StoreError,
)
from orchestral_patterns import atomic_patterns, recipes
from orchestral_patterns.atomics import TranscriptSegment
from orchestral_patterns.recipes.product_video import MORE_DRAFTS, register_product_video
from orchestral_patterns.recipes.product_video._subtitles import subtitles_for
from tests.adapters.ffmpeg.media_files import Decoded, audio, box_of, lufs, near, saved, true_peak
from tests.adapters.ffmpeg.media_files import video as plain_video
from tests.adapters.mocks.media import picture
from tests.adapters.mocks.queues import FalMock
from tests.adapters.mocks.server import KEY, Reply
from tests.patterns.recipes.harness import (
    MUSIC_HZ,
    OPS,
    PHOTO,
    SCRIPT,
    VOICE_HZ,
    Harness,
    frame_at,
    strength,
    tone,
)
from tests.patterns.recipes.video import assert_plays, watch

REFUSED = ProviderError("flagged as unsafe", kind="refused")


def labels(question):
    return [option["label"] for option in question["options"]]


async def test_it_runs_on_unscripted_fakes_with_no_brief():
    harness = Harness(1, models=fake_models(0.01))
    job = await harness.make(brief="")

    assert {label: asset.get("model") for label, asset in harness.assets.items()} == {
        "final-video": None,
        "subtitles": None,
        "video": "fake:image-to-video",
        "voice": "fake:text-to-speech",
        "music": "fake:text-to-audio",
        **dict.fromkeys(["draft-1", "draft-2", "draft-3"], "fake:image-to-image"),
    }
    assert (job.output["picked"], job.output["scriptModel"]) == ("draft-2", "fake:text-generation")
    assert job.output["cost"] == pytest.approx((await harness.runtime.spend(job.id)).total)
    photo = (await OPS.media.put(PHOTO)).asset_id
    (seen,), (filmed,) = harness.models["image-to-text"].calls, harness.models["image-to-video"].calls
    assert {call.assets[0].asset_id for call in [seen, *harness.models["image-to-image"].calls]} == {photo}
    assert seen.output["text"] in harness.models["text-generation"].calls[0].input["prompt"]
    assert filmed.assets[0].asset_id == harness.assets["draft-2"]["assetId"]
    assert watch(await harness.read()).script == job.output["script"]


async def test_subtitles_are_the_scripts_words_at_the_times_of_the_speech():
    harness = Harness(0, scripts={"automatic-speech-recognition": ["Meet silo fox tea."]})
    await harness.make()

    video = watch(await harness.read())
    assert_plays(video)
    assert video.script == SCRIPT
    for start, end, _ in video.cues:
        assert end - start == pytest.approx(0.4, abs=0.01)
        assert min(strength(video, VOICE_HZ, at, at + 0.04) for at in (start + 0.02, end - 0.06)) > 0.2
        assert max(strength(video, VOICE_HZ, at, at + 0.04) for at in (start - 0.08, end + 0.04)) < 0.02


async def test_music_is_lowered_under_the_voice():
    harness = Harness(0)
    await harness.make()

    video = watch(await harness.read())
    start, end, _ = video.cues[0]
    alone, under = strength(video, MUSIC_HZ, 0.1, start - 0.1), strength(video, MUSIC_HZ, start + 0.1, end)
    assert 0 < 2 * under < alone < strength(video, VOICE_HZ, start + 0.1, end) / 2


@pytest.mark.parametrize(("shape", "size"), [("16:9", (360, 640)), ("9:16", (640, 360)), ("1:1", (360, 360))])
async def test_each_shape_has_its_subtitles_drawn_inside_the_frame(shape, size):
    harness = Harness(0, scripts={"image-to-image": [picture(colour="navy", size=size[::-1])]})
    sentence = "Whole leaves, slowly smoked over pine wood, make a wonderfully warm and mellow cup."
    options = {"motion": "pan-and-zoom", "drafts": 1, "music": False, "narration": [sentence]}
    await harness.make(aspectRatio=shape, subtitles="hard", **options)

    assert harness.models["image-to-image"].calls[0].input["aspectRatio"] == shape
    silent, spoken = (frame_at(await harness.read(), 0.1), frame_at(await harness.read(), 0.6))
    assert spoken.shape == size and silent.max() < 60
    rows, columns = (spoken > 200).nonzero()
    assert size[0] * 0.6 < rows.min() < rows.max() < size[0] * (0.75 if shape == "9:16" else 0.92)
    assert size[1] * 0.05 < columns.min() < columns.max() < size[1] * 0.95


async def test_sentences_are_levelled_and_the_whole_has_the_target_loudness():
    harness = Harness(0, scripts={"text-to-speech": [audio(0.4, pitch=VOICE_HZ, level=level) for level in (0.7, 0.05)]})
    await harness.make()

    film = Decoded(await harness.read())
    loud, quiet = (film.level(start + 0.1, end - 0.1, VOICE_HZ) for start, end, _ in film.cues)
    assert quiet == pytest.approx(loud, rel=0.1)
    assert lufs(film.samples) == pytest.approx(-16, abs=1) and true_peak(film.samples) < -1


async def test_a_logo_an_end_card_styled_captions_and_more_shapes_cost_nothing_more():
    harness = Harness(0, 0, scripts={"image-to-image": [picture(colour="navy")]})
    plain = {"drafts": 1, "motion": "pan-and-zoom", "music": False, "narration": ["Fox Tea."]}
    await harness.make(**plain)
    calls, card = len(harness.models.calls), {"text": "Try it", "seconds": 0.6, "background": "#ffffff"}
    branding = {"subtitles": "hard", "captionStyle": "highlight", "endCard": card, "extraAspectRatios": ["9:16", "1:1"]}
    job = await harness.make(logo=saved(Image.new("RGB", (20, 20), "lime")), **plain, **branding)

    assert len(harness.models.calls) == calls and job.output["seconds"] == pytest.approx(2.5, abs=0.04)
    assert list(harness.assets)[:3] == ["final-video", "final-video-9x16", "subtitles"]
    for label, (width, height) in (("final-video", (360, 360)), ("final-video-9x16", (360, 640))):
        film = Decoded(await harness.read(label))
        speaking, ending = film.at(0.6), film.at(2.2)
        corner, centred = (box_of(frame[:, :, 1] - frame[:, :, 0] > 200) for frame in (speaking, ending))
        assert film.size == (width, height) and corner[0] > width * 0.7 and corner[3] < height * 0.25
        assert box_of(speaking[:, :, 0] - speaking[:, :, 2] > 180)[1] > height * 0.6
        assert centred[0] + centred[2] == pytest.approx(width, abs=4) and near(ending[4, 4], 255)
        assert box_of(ending.max(axis=2) < 60)[1] > centred[3]


@pytest.mark.parametrize(
    ("capability", "reply", "why"),
    [
        ("image-to-image", picture(colour="white"), "blank"),
        ("image-to-video", plain_video(colour="black"), "black"),
        ("image-to-video", plain_video(colour="teal"), "does not move"),
        ("text-to-speech", audio(0.4, level=0), "silent"),
    ],
    ids=["blank", "black", "frozen", "silent"],
)
async def test_a_bad_piece_is_caught_before_anything_is_built_on_it(capability, reply, why):
    harness = Harness(0, False, scripts={capability: [reply]})
    job = await harness.make(drafts=1, music=False, narration=["Fox Tea."])
    assert job.error.code == "OUTPUT_REJECTED" and why in job.error.message
    assert harness.models.calls[-1].capability == capability


async def test_a_short_clip_and_short_music_are_looped_and_no_speech_is_cut():
    harness = Harness(0, scripts={"text-to-audio": [tone(1, MUSIC_HZ)]})
    job = await harness.make(clipSeconds=1)

    video = watch(await harness.read())
    assert job.output["seconds"] == pytest.approx(video.picture_seconds) == pytest.approx(2.6, abs=0.05)
    assert strength(video, VOICE_HZ, 1.5, 1.58) > 0.2 and strength(video, MUSIC_HZ, 2.1, 2.2) > 0.005
    assert job.output["degraded"] == [
        "music: the track of 1.0 s is looped to fill 2.6 s.",
        "video: the clip of 1.0 s is looped to fill 2.6 s.",
    ]


async def test_a_clip_of_another_shape_is_shown_whole():
    harness = Harness(0)
    job = await harness.make(videoOptions={"size": "320x180"}, music=False, subtitles="none")

    frame = frame_at(await harness.read(), 0)
    assert frame.shape == (360, 360) and frame[:70].max() < 20 < frame[90:270].mean()
    assert job.output["degraded"] == ["video: the model made it 320x180, not 1:1, so it does not fill the frame."]
    assert watch(await harness.read()).codecs == ["h264", "aac"] and job.output["skipped"] == []


async def test_letters_that_no_font_has_go_into_a_track():
    harness, sentence = Harness(0), "Tea \U00030001."
    job = await harness.make(narration=[sentence], subtitles="hard", music=False)

    assert watch(await harness.read()).script == [sentence]
    assert job.output["degraded"][0].startswith("subtitles: they are a track")
    assert "scriptModel" not in job.output


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text("abé茶,", min_size=1, max_size=40), min_size=1, max_size=7).map(" ".join))
def test_cues_keep_every_letter_and_the_sentences_times(sentence):
    srt = subtitles_for([TranscriptSegment(start_second=1, end_second=9, text=sentence)], (720, 1280))

    cues = [block.splitlines()[1:] for block in srt.strip().split("\n\n")]
    assert "".join(line for cue in cues for line in cue[1:]).replace(" ", "") == sentence.replace(" ", "")
    assert cues[0][0].startswith("00:00:01,000") and cues[-1][0].endswith("00:00:09,000")


class TestThePick:
    async def test_it_parks_with_the_drafts_and_the_price_of_the_rest(self):
        harness = Harness(ask_user="park")
        job = await harness.make()

        (question,) = job.waiting
        assert labels(question.payload) == ["draft-1", "draft-2", "draft-3", MORE_DRAFTS]
        prices = "Price of the rest: $0.62\nPrice of more drafts: $0.12"
        assert question.payload["body"] == f"Script: {' '.join(SCRIPT)}\n\n{prices}"
        before = (await harness.runtime.spend(job.id)).total
        await harness.runtime.answer(question.id, {"chosen": question.payload["options"][0]["value"]})
        assert (await harness.runtime.wait_job(job.id)).status == "done"
        assert (await harness.runtime.spend(job.id)).total - before == pytest.approx(0.62)

    @pytest.mark.parametrize(
        ("prices", "shown"),
        [
            ({}, "unknown (no price is set for text-to-speech, image-to-video)"),
            ({"fake:image-to-video": 0.125}, "at least $0.125 (no price is set for text-to-speech)"),
            ({"fake": lambda input: 2 if "Move 2" in str(input) else 0}, "$0.00 for draft-1; $2.00 for draft-2"),
        ],
    )
    async def test_the_price_is_never_guessed(self, prices, shown):
        job = await Harness(ask_user="park", policy=Policy(prices=prices)).make(drafts=2, rounds=1, music=False)
        assert job.waiting[0].payload["body"].endswith(f"Price of the rest: {shown}")

    async def test_rounds_are_bounded_and_earlier_drafts_stay_on_offer(self):
        harness = Harness(MORE_DRAFTS, 0)
        job = await harness.make(drafts=2, rounds=2)

        assert labels(harness.asked[1]) == ["draft-1", "draft-2", "draft-3", "draft-4"]
        assert job.output["picked"] == "draft-1"
        assert harness.models["image-to-video"].calls[0].input["prompt"].startswith("Move 1.")

    @pytest.mark.parametrize(("reply", "why"), [(REFUSED, "flagged as unsafe"), (b"<html>", "rejected")])
    async def test_a_lost_draft_is_skipped_and_reported(self, reply, why):
        harness = Harness(0, scripts={"image-to-image": [None, reply]})
        job = await harness.make()

        assert labels(harness.asked[0]) == ["draft-1", "draft-3", MORE_DRAFTS]
        (note,) = job.output["skipped"]
        assert note.startswith("draft-2: ") and why in note and note in harness.asked[0]["body"]
        assert job.output["cost"] == pytest.approx((await harness.runtime.spend(job.id)).total)

    async def test_with_no_draft_at_all_the_job_fails_with_the_refusal(self):
        harness = Harness(scripts={"image-to-image": [REFUSED] * 3})
        assert (await harness.make()).error.code == "PROVIDER_REFUSED"
        assert harness.asked == []

    async def test_a_later_round_that_brings_nothing_new_loses_nothing(self):
        harness = Harness(MORE_DRAFTS, MORE_DRAFTS, 0, scripts={"image-to-image": [picture(), REFUSED, picture()]})
        job = await harness.make(drafts=1)

        assert labels(harness.asked[2]) == ["draft-1"]
        assert job.output["skipped"] == [
            "draft-2: PROVIDER_REFUSED: flagged as unsafe",
            "draft-3: it is the same picture as draft-1.",
        ]

    async def test_no_link_of_a_providers_is_kept_or_used(self):
        stored = await OPS.media.put(picture())
        asset = {"assetId": stored.asset_id, "modality": "image", "url": "https://example.com/expires.png"}
        envelope = {"modality": "image", "cost": 0, "latencyMs": 1, "model": "a:b", "provider": "a"}
        harness = Harness(0, scripts={"image-to-image": [DispatchResult({**envelope, "assets": [asset]})]})
        job = await harness.make(drafts=1)

        assert harness.assets["draft-1"]["assetId"] == stored.asset_id
        assert "expires" not in str([job.output, harness.asked, harness.models["image-to-video"].calls])


class TestFallingShort:
    async def test_pan_and_zoom_is_offered_before_anything_is_paid(self):
        harness = Harness(without=["image-to-video"], ask_user="park")
        job = await harness.make()

        assert "do not move" in job.waiting[0].payload["body"]
        await harness.runtime.answer(job.waiting[0].id, {"confirmed": False})
        job = await harness.runtime.wait_job(job.id)
        assert job.output["assets"] == [] and "declined" in job.output["skipped"][0]
        assert harness.models.calls == []

    async def test_with_no_video_or_music_model_the_result_says_so(self):
        harness = Harness(True, 0, without=["image-to-video", "text-to-audio"])
        job = await harness.make()

        assert "Price of the rest: $0.02" in harness.asked[1]["body"]
        assert job.output["skipped"] == ["music: no model serves text-to-audio."]
        assert [note[:30] for note in job.output["degraded"]] == ["video: pan and zoom stands in "]
        assert (frame_at(await harness.read(), 0) != frame_at(await harness.read(), 2)).any()

    async def test_when_filming_fails_pan_and_zoom_is_offered_then(self):
        harness = Harness(0, True, scripts={"image-to-video": [ProviderError("no credit", kind="unusable")]})
        job = await harness.make()

        assert "no credit" in harness.asked[1]["body"] and "no credit" in job.output["degraded"][0]
        assert await harness.redo("voice") == ["text-to-speech"] * 2
        assert await harness.redo("video") == ["image-to-video"]
        assert harness.job.output["degraded"] == [] and len(harness.asked) == 2

    @pytest.mark.parametrize(("reply", "code"), [(REFUSED, "PROVIDER_REFUSED"), (picture(), "OUTPUT_REJECTED")])
    async def test_declining_it_then_leaves_a_job_that_can_be_resumed(self, reply, code):
        harness = Harness(0, False, scripts={"image-to-video": [reply]})
        assert (await harness.make()).error.code == code
        assert await harness.redo() == ["image-to-video", "text-to-audio", "text-to-speech", "text-to-speech"]

    @pytest.mark.parametrize("capability", ["image-to-image", "image-to-video", "text-to-audio"])
    async def test_what_may_have_been_billed_is_never_passed_over(self, capability):
        harness = Harness(0, scripts={capability: [ProviderError(kind="uncertain")]})
        assert (await harness.make()).error.code == "CALL_OUTCOME_UNKNOWN"

    async def test_paid_music_that_waits_at_its_provider_is_fetched_and_not_skipped(self):
        with FalMock() as fal:
            fal.gives("out.wav")
            fal.always("download", Reply(tone(4, MUSIC_HZ)))
            fal.next("poll", FalMock.no_credit)
            composer = fal_model("acme/music", "text-to-audio", api_key=KEY, base_url=fal.url)
            harness = Harness(0, without=["text-to-audio"], further=[composer])
            async with harness.runtime:
                assert (await harness.make()).error.code == "PROVIDER_UNUSABLE"
                await harness.redo()

        assert harness.assets["music"]["model"] == "fal:acme/music" and len(fal.seen("order")) == 1

    async def test_a_store_that_fails_while_a_clip_is_checked_costs_no_second_clip(self):
        class Flaky:
            is_down = True

            def __getattr__(self, name):
                return getattr(OPS, name)

            async def probe(self, asset_id):
                if self.is_down:
                    raise StoreError("the disk is away")
                return await OPS.probe(asset_id)

        harness = Harness(0, ops=(ops := Flaky()))
        assert (await harness.make()).error.code == "STORE_UNAVAILABLE"
        ops.is_down = False
        assert await harness.redo() == []

    async def test_a_change_of_voice_is_reported(self):
        spare = fake_model("text-to-speech", id="spare:voice", reply=tone(0.4))
        harness = Harness(0, scripts={"text-to-speech": [ProviderError(kind="unusable")]}, further=[spare])
        job = await harness.make()

        assert harness.assets["voice"]["model"] == "fake:text-to-speech, spare:voice"
        assert job.output["degraded"][0].startswith("voice: it changes between sentences")

    @pytest.mark.parametrize("reply", ["Sure!", {"sentences": ["..."]}, {"sentences": ["A long sentence. " * 16]}])
    async def test_an_unusable_script_is_asked_for_again(self, reply):
        job = await Harness(ask_user="park", scripts={"text-generation": [reply]}).make()
        assert SCRIPT[0] in job.waiting[0].payload["body"]


async def test_a_changed_field_reuses_the_steps_that_it_does_not_touch():
    harness = Harness(0, 0)
    await harness.make()
    before = len(harness.models.calls)

    assert (await harness.make(speechOptions={"voice": "ada"})).status == "done"
    assert [call.input["providerOptions"] for call in harness.models.calls[before:]] == [{"voice": "ada"}] * 2


class TestBeforePayment:
    @pytest.mark.parametrize(
        ("options", "input", "code"),
        [
            ({"without": ["text-generation"]}, {}, "NO_MODEL_FOR_CAPABILITY"),
            ({"without": ["image-to-image"]}, {}, "NO_MODEL_FOR_CAPABILITY"),
            ({"without": ["text-to-speech"]}, {}, "NO_MODEL_FOR_CAPABILITY"),
            ({"without": ["image-to-text"]}, {"brief": " "}, "NO_MODEL_FOR_CAPABILITY"),
            ({"ask_user": None}, {}, "ASK_USER_NOT_SUPPORTED"),
            ({"policy": Policy(prices={"fake:text-generation": 0})}, {"budget": 9}, "BUDGET_EXCEEDED"),
            ({}, {"logo": PHOTO.read_bytes()[:9000]}, "MEDIA_UNREADABLE"),
            ({}, {"endCard": {"text": "\U00030001"}}, "SUBTITLE_GLYPH_MISSING"),
            ({}, {"logo": b"%PDF-1.7"}, "MODALITY_MISMATCH"),
            ({}, {"photo": None}, "PHOTO_REQUIRED"),
            ({}, {"photo": b"%PDF-1.7"}, "PHOTO_REQUIRED"),
            ({}, {"photo": PHOTO.read_bytes()[:9000]}, "MEDIA_UNREADABLE"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    async def test_what_is_knowable_fails_first(self, options, input, code):
        harness = Harness(**options)
        assert (await harness.make(**input)).error.code == code
        assert harness.models.calls == []

    @pytest.mark.parametrize("input", [{"aspectRatio": "4:3"}, {"rounds": 99}, {"narration": []}, {"narration": ["!"]}])
    async def test_bad_input_makes_no_job(self, input):
        with pytest.raises(InputError, match="INPUT_VALIDATION_FAILED"):
            await Harness().make(**input)

    def test_a_missing_operation_is_named_at_registration(self):
        with pytest.raises(RegistryError, match="render"):
            register_product_video(PatternRegistry(), {"probe": OPS.probe})

    def test_it_registers_beside_the_atomics_or_from_the_manifest(self, caplog):
        direct, loaded = PatternRegistry(), PatternRegistry()
        for pattern in atomic_patterns():
            direct.register(pattern)
        recipe = register_product_video(direct, OPS, prompts={"script": "Rhyme."})
        loaded.add_from_manifest(recipes.MANIFEST, recipes, OPS, only=[recipe.id, recipes.VOICE_OVER_PATTERN_ID])

        assert all(id in direct for id in recipe.planned_dispatches(None))
        assert loaded.get(recipe.id).version != recipe.version
        assert caplog.records == []
