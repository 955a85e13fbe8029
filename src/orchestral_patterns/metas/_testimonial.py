"""A selfie-style testimonial video, with a script, a voice, a presenter and subtitles."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated

from pydantic import BaseModel, Field

from orchestral_core import ExecutionContext, MetaPattern, Omittable, OrchestralError, WireModel, parallel

from .._expected import calls, plans, speech
from ..atomics import (
    AutomaticSpeechRecognitionOutput,
    automatic_speech_recognition,
    image_to_video,
    text_generation,
    text_to_image,
    text_to_speech,
)
from ..atomics._base import NonEmpty
from ..moves import (
    AddBackgroundAudio,
    AddSubtitles,
    ConcatVideos,
    CreateSubtitleAsset,
    LabelledAsset,
    Order,
    Production,
    ProductionOutput,
    Words,
    final_video,
    paragraphs,
    prompts_version,
    require_ops,
    resolve_prompts,
    split_cue,
    tagged,
    to_srt,
)
from ._base import pipeline

UGC_TESTIMONIAL_PATTERN_ID = "meta_ugc-testimonial"

UGC_TESTIMONIAL_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "ugcScript": """\
You write short vertical videos in which an ordinary person recommends a product to their phone's camera.

The script is in the first person, in the voice of the PERSONA if one is given, and in the language of the PRODUCT \
text. Open on a specific, everyday problem, with no greeting. Then say what they tried, what changed, and end with one \
easy call to act. Use short sentences and contractions, as people talk. Speech runs at 2.5 words a second, so write \
about 2.5 times SECONDS words, and no more. Claim only what the PRODUCT text supports: invent no prices, figures or \
health effects. A synthetic voice reads every character, so write no directions, speaker names, emoji or hashtags.

Then give SHOTS camera notes, in the script's order. Each goes alone to a video model, which animates the same selfie \
of the speaker holding the product for about five seconds. So each is one sentence with one gesture or expression and \
one slight handheld movement, in the same place, with no cuts.

Reply with JSON alone: {"script": "...", "shots": [{"motion": "..."}]}""",
        "ugcHeroGuidance": """\
An unpolished upright 9:16 selfie from a phone's front camera, at arm's length. They look into the lens as if in \
mid-sentence, and hold the product beside their face, fully visible. Window light, a lived-in room, real skin texture \
and slightly loose framing. No studio lighting, retouching, captions or app interface.""",
    }
)

_TRANSCRIBE = Order("transcript", automatic_speech_recognition, {"timestamps": "segment"})
_LONGEST_CUE = 120
"""In characters. A longer cue would cover the speaker's face."""


class UgcTestimonialInput(WireModel):
    """The product, and who recommends it."""

    product: Annotated[NonEmpty, Field(description="What the product is, and what may be claimed for it.")]
    persona: Annotated[Omittable[str], Field(description="Who speaks, such as 'a nurse in her thirties'.")] = None
    target_seconds: Annotated[int, Field(ge=5, le=60, description="About how long the script should run.")] = 20
    shots: Omittable[Annotated[int, Field(ge=1, le=6, description="The most clips; by default one per 5 s.")]] = None
    subtitles: Annotated[bool, Field(description="Draw subtitles in. It needs speech recognition.")] = True


class UgcTestimonialOutput(ProductionOutput):
    """The `hero` and the `voiceover`; then, unless the script was declined, each `shot-<i>` and the `final-video`."""

    assets: list[LabelledAsset]


class _CameraNote(BaseModel):
    motion: Words


class _Script(BaseModel):
    script: Words
    shots: Annotated[list[_CameraNote], Field(min_length=1)]


def _shot_count(input: UgcTestimonialInput) -> int:
    return input.shots or min(6, math.ceil(input.target_seconds / 5))


def _srt_of(heard: AutomaticSpeechRecognitionOutput) -> str:
    return to_srt(part for segment in heard.segments or () for part in split_cue(segment, _LONGEST_CUE))


def create_ugc_testimonial_meta(
    concat_videos: ConcatVideos,
    add_background_audio: AddBackgroundAudio,
    add_subtitles: AddSubtitles,
    create_subtitle_asset: CreateSubtitleAsset,
    prompts: Mapping[str, str] | None = None,
) -> MetaPattern[UgcTestimonialInput, UgcTestimonialOutput]:
    """Create `meta_ugc-testimonial`, which makes a selfie-style video of a person recommending a product.

    It asks for confirmation of the script before it pays for the clips.

    Args:
        concat_videos: The operation that joins the clips.
        add_background_audio: The operation that adds the voice.
        add_subtitles: The operation that adds the subtitles.
        create_subtitle_asset: The operation that stores the subtitles.
        prompts: Overrides for entries of `UGC_TESTIMONIAL_DEFAULT_PROMPTS`.
    """
    require_ops(
        UGC_TESTIMONIAL_PATTERN_ID,
        concat_videos=concat_videos,
        add_background_audio=add_background_audio,
        add_subtitles=add_subtitles,
        create_subtitle_asset=create_subtitle_asset,
    )
    say = resolve_prompts(UGC_TESTIMONIAL_DEFAULT_PROMPTS, prompts)
    always = (text_generation, text_to_speech, text_to_image, image_to_video)

    async def burned_or_soft(work: Production, video: str, subtitles: str) -> str:
        try:
            return await work.edit("burn-subs", add_subtitles, video, subtitles, mode="hard")
        except OrchestralError as error:
            if error.code != "SUBTITLE_GLYPH_MISSING":
                raise
            work.skipped.append(f"subtitles: they are a track, and not drawn in. {error.message}")
        return await work.edit("soft-subs", add_subtitles, video, subtitles, mode="soft")

    async def subtitled(work: Production, video: str, voice: LabelledAsset) -> str:
        """Add subtitles if possible. The video is already paid for, so an unusable transcript does not fail the job."""
        srt = await work.optional(_TRANSCRIBE, lambda order: work.run(order, _srt_of, {"source": voice}))
        if not srt:
            work.skipped.append("subtitles: the transcriber returned no timed words")
            return video
        try:
            return await burned_or_soft(work, video, await work.edit("subtitle-asset", create_subtitle_asset, srt))
        except OrchestralError as error:
            if error.code != "SUBTITLES_INVALID":
                raise
            work.skipped.append(f"subtitles: {error.message}")
            return video

    async def compose(input: UgcTestimonialInput, ctx: ExecutionContext) -> UgcTestimonialOutput:
        needs = [automatic_speech_recognition] if input.subtitles else []
        work = await Production.begin(ctx, *always, *needs, asks=True)

        count = _shot_count(input)
        brief = tagged(product=input.product, persona=input.persona, seconds=input.target_seconds, shots=count)
        plan = await work.plan("plan", _Script, system=say["ugcScript"], prompt=brief)

        speaker = input.persona or "An ordinary, friendly adult."
        selfie = paragraphs(speaker, say["ugcHeroGuidance"], f"The product: {input.product}")
        voice, hero = await parallel(
            work.render(Order("voiceover", text_to_speech, {"text": plan.script})),
            work.render(Order("hero", text_to_image, {"prompt": selfie})),
        )

        orders = [
            Order(f"shot-{i}", image_to_video, {"prompt": note.motion}) for i, note in enumerate(plan.shots[:count])
        ]
        listening = [_TRANSCRIBE] if input.subtitles else []
        if not await work.gate(f"Film this script? Shots: {len(orders)}", [plan.script], orders + listening):
            return await work.deliver(UgcTestimonialOutput, assets=[hero, voice])

        shots = await parallel(work.render(order, {"startFrame": hero}) for order in orders)
        video = await work.edit("concat-shots", concat_videos, [shot.asset_id for shot in shots])
        video = await work.edit("mux-vo", add_background_audio, video, voice.asset_id, mode="replace", extend=True)
        if input.subtitles:
            video = await subtitled(work, video, voice)
        return await work.deliver(UgcTestimonialOutput, assets=[hero, voice, *shots, final_video(video)])

    return pipeline(
        UGC_TESTIMONIAL_PATTERN_ID,
        compose,
        description="Make a selfie-style testimonial video in which a person recommends a product, with a voice and "
        "subtitles. Asks before filming.",
        search_hint="UGC, user-generated content: a real, authentic or happy customer, creator, spokesperson or "
        "influencer talking to camera, raving about, praising or vouching for what they love; review, recommendation, "
        "endorsement, unboxing, vlog or talking head for TikTok, Reels or social media",
        steps=(*always, automatic_speech_recognition),
        names={
            "plan": text_generation,
            "voiceover": text_to_speech,
            "hero": text_to_image,
            "shot-*": image_to_video,
            "transcript": automatic_speech_recognition,
        },
        expected_calls=lambda input: [
            plans(),
            speech(round(2.5 * input.target_seconds)),
            calls(text_to_image),
            calls(image_to_video, 1, _shot_count(input)),
            calls(automatic_speech_recognition, int(input.subtitles)),
        ],
        version=prompts_version(UGC_TESTIMONIAL_DEFAULT_PROMPTS, say),
    )
