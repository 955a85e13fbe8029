"""A narrated explainer video, with an image and a spoken line for each scene."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, Field

from orchestral_core import AskUserFormField, ExecutionContext, MetaPattern, WireModel, parallel

from .._expected import calls, plans, speech
from ..atomics import text_generation, text_to_image, text_to_speech
from ..atomics._base import NonEmpty
from ..moves import (
    ConcatVideos,
    LabelledAsset,
    Order,
    Production,
    ProductionOutput,
    StillToVideo,
    Words,
    final_video,
    preview,
    prompts_version,
    require_ops,
    resolve_prompts,
    shorten,
    tagged,
)
from ._base import Style, pipeline

EXPLAINER_SHORT_PATTERN_ID = "meta_explainer-short"

EXPLAINER_SHORT_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "explainerScenes": """\
You write short explainer videos for curious people who are new to the TOPIC. Write exactly SCENES scenes. Each is one \
still picture under one spoken line, and carries one idea that builds on the last.

type: the first is "hook", a question or surprising fact that makes the topic matter. The last is "cta", the takeaway \
and one thing to do next. Between them use "concept" for a step of the explanation, and "broll" for an example.

narration: one or two plain sentences, 12 to 30 words, in the language of the TOPIC. Prefer a concrete example to a \
term, and state only what you know to be true. A synthetic voice reads every character, so spell out symbols and write \
no directions, lists or emoji.

visual: a prompt for an image model that sees nothing else. Describe one concrete scene or visual metaphor that makes \
the line clear: subject, setting and composition. Image models garble writing, so ask for no words, labels or charts. \
End every visual with the same phrase for medium and palette, taken from the STYLE if one is given.

Reply with JSON alone: {"scenes": [{"type": "hook", "narration": "...", "visual": "..."}]}"""
    }
)

_SceneType: TypeAlias = Literal["hook", "concept", "broll", "cta"]
_ENCODERS = 3


class ExplainerShortInput(WireModel):
    """What to explain."""

    topic: Annotated[NonEmpty, Field(description="The subject, with any facts that must be in it.")]
    style: Style = None
    scene_count: Annotated[int, Field(ge=2, le=8, description="How many scenes.")] = 4
    assemble: Annotated[bool, Field(description="Join the scenes into one video.")] = True


class ExplainerScene(WireModel):
    """A scene, with its narration as it was spoken."""

    type: _SceneType
    narration: Annotated[str, Field(max_length=2048)]


class ExplainerShortOutput(ProductionOutput):
    """Each `scene-<i>-image` and `scene-<i>-vo`, then the `final-video` if assembled. Empty if declined."""

    scenes: list[ExplainerScene]
    assets: list[LabelledAsset]


# Do not rename: the class name is in the JSON schema, which is part of a paid step's input.
class _Scene(BaseModel):
    type: _SceneType
    narration: Words
    visual: Words


class _ScenePlan(BaseModel):
    scenes: Annotated[list[_Scene], Field(min_length=1)]


async def _reviewed(ctx: ExecutionContext, scenes: Sequence[_Scene]) -> list[_Scene]:
    """Ask a person to review the narration, and return the edited scenes. A blank edit keeps the planned line."""
    fields = [
        AskUserFormField(key=f"scene_{i}", label=f"Scene {i + 1} ({scene.type})", type="text", value=scene.narration)
        for i, scene in enumerate(scenes)
    ]
    answer = await ctx.ask_user.form("Review the narration", fields, id="review")
    edits = [answer.get(field.key) for field in fields]
    return [
        scene.model_copy(update={"narration": edit}) if isinstance(edit, str) and edit.strip() else scene
        for scene, edit in zip(scenes, edits, strict=True)
    ]


async def _segments(work: Production, still_to_video: StillToVideo, assets: Sequence[LabelledAsset]) -> list[str]:
    """Encode a clip for each image and voice. After a failure, start no more, but wait for those in progress."""
    failures: list[Exception] = []

    async def segment(index: int, image: LabelledAsset, voice: LabelledAsset) -> str:
        try:
            return "" if failures else await work.edit(f"seg-{index}", still_to_video, image.asset_id, voice.asset_id)
        except Exception as error:
            failures.append(error)
            return ""

    pairs = enumerate(zip(assets[::2], assets[1::2], strict=True))
    segments = await parallel((segment(index, *pair) for index, pair in pairs), limit=_ENCODERS)
    if failures:
        raise failures[0]
    return segments


def create_explainer_short_meta(
    concat_videos: ConcatVideos, still_to_video: StillToVideo, prompts: Mapping[str, str] | None = None
) -> MetaPattern[ExplainerShortInput, ExplainerShortOutput]:
    """Create `meta_explainer-short`, which makes a narrated video about a topic.

    It asks a person to review the narration, and then to confirm, before it pays for images and speech.

    Args:
        concat_videos: The operation that joins the scenes.
        still_to_video: The operation that turns an image and its narration into a clip.
        prompts: Overrides for entries of `EXPLAINER_SHORT_DEFAULT_PROMPTS`.
    """
    require_ops(EXPLAINER_SHORT_PATTERN_ID, concat_videos=concat_videos, still_to_video=still_to_video)
    say = resolve_prompts(EXPLAINER_SHORT_DEFAULT_PROMPTS, prompts)
    steps = (text_generation, text_to_image, text_to_speech)

    async def compose(input: ExplainerShortInput, ctx: ExecutionContext) -> ExplainerShortOutput:
        work = await Production.begin(ctx, *steps, asks=True)

        brief = tagged(topic=input.topic, style=input.style, scenes=input.scene_count)
        plan = await work.plan("plan", _ScenePlan, system=say["explainerScenes"], prompt=brief)
        scenes = await _reviewed(ctx, plan.scenes[: input.scene_count])

        orders = []
        for index, scene in enumerate(scenes):
            orders.append(Order(f"scene-{index}-image", text_to_image, {"prompt": scene.visual}))
            orders.append(Order(f"scene-{index}-vo", text_to_speech, {"text": scene.narration}))
        lines = [preview(scene.narration) for scene in scenes]
        if not await work.gate(f"Draw and narrate the explainer? Scenes: {len(scenes)}", lines, orders):
            return await work.deliver(ExplainerShortOutput, scenes=[], assets=[])

        assets = await parallel(map(work.render, orders))
        if input.assemble:
            segments = await _segments(work, still_to_video, assets)
            assets.append(final_video(await work.edit("concat-scenes", concat_videos, segments)))
        spoken = [ExplainerScene(type=scene.type, narration=shorten(scene.narration, 2048)) for scene in scenes]
        return await work.deliver(ExplainerShortOutput, scenes=spoken, assets=assets)

    return pipeline(
        EXPLAINER_SHORT_PATTERN_ID,
        compose,
        description="Make a short narrated explainer video about a topic, from illustrated scenes. Asks for a review "
        "of the narration before rendering.",
        search_hint="explain, teach, introduce or break down how or why something works, simply, for students, kids "
        "or beginners: educational lesson, course, training, tutorial, how-to, walkthrough, overview, presentation, "
        "mini documentary or faceless slideshow with a voiceover, about a concept or subject",
        steps=steps,
        names={"plan": text_generation, "scene-*-image": text_to_image, "scene-*-vo": text_to_speech},
        expected_calls=lambda input: [
            plans(),
            calls(text_to_image, 1, input.scene_count),
            speech(25, 1, input.scene_count),
        ],
        version=prompts_version(EXPLAINER_SHORT_DEFAULT_PROMPTS, say),
    )
