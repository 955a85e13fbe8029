"""The pipeline: plan, ask for confirmation, render portraits, frames and clips, then join the clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestral_core import ExecutionContext, MetaPattern, create_pattern_fn, parallel
from orchestral_core.quote import ExpectedCalls

from ..._expected import calls, plans
from ...atomics import image_to_image, image_to_video, text_generation, text_to_image
from ...moves import (
    ConcatVideos,
    LabelledAsset,
    Order,
    Production,
    final_video,
    paragraphs,
    preview,
    prompts_version,
    require_ops,
    resolve_prompts,
    style_tag,
    tagged,
)
from .._base import pipeline
from .planning import Breakdown, Character, Script2VideoInput, Script2VideoOutput, break_down
from .prompts import SCRIPT2VIDEO_DEFAULT_PROMPTS

SCRIPT2VIDEO_PATTERN_ID = "meta_script2video"
_USUAL_CAST = 4
"""The largest cast that an estimate assumes before the script has been read."""


@dataclass(frozen=True)
class Keyframe:
    """A still to render, and the cast positions of the characters whose portraits are its references."""

    order: Order
    characters: Sequence[int] = ()


@dataclass(frozen=True)
class ShotOrders:
    """The calls for one shot: its first and optional last frame, the shot they are based on, and its clips."""

    frames: Sequence[Keyframe]
    parent: int | None
    clip: Order
    transition: Order | None
    """The transition to the next shot, if transitions are generated."""


def _portrait_orders(position: int, character: Character, say: Mapping[str, str], style: str) -> list[Order]:
    """Return the calls for a character's front view, and for the side and back views, which are edits of it."""
    name = f"The character: {character.identifier_in_scene}"
    look = paragraphs(say["portraitFront"], name, character.static_features, character.dynamic_features)
    return [
        Order(f"portrait-{position}-front", text_to_image, {"prompt": look + style}),
        Order(f"portrait-{position}-side", image_to_image, {"prompt": paragraphs(say["portraitSide"], name)}),
        Order(f"portrait-{position}-back", image_to_image, {"prompt": paragraphs(say["portraitBack"], name)}),
    ]


def _shot_orders(position: int, plan: Breakdown, say: Mapping[str, str], style: str, films_cuts: bool) -> ShotOrders:
    shot, keyframes, parent = plan.shots[position], plan.keyframes[position], plan.parents[position]
    in_cast = {character.idx: place for place, character in enumerate(plan.cast)}

    def frame(which: str, description: str, visible: Sequence[int]) -> Keyframe:
        step_id, view = f"frame-{position}-{which}", f"The frame: {description}"
        if parent is not None:
            prompt = paragraphs(say["cinematicShotFraming"], view, parent.hint)
            return Keyframe(Order(step_id, image_to_image, {"prompt": prompt + style}))
        characters = [in_cast[idx] for idx in visible if idx in in_cast]
        legend = "\n".join(
            f"Images {3 * n + 1} to {3 * n + 3} show {plan.cast[character].identifier_in_scene}: front, side and back."
            for n, character in enumerate(characters)
        )
        prompt = paragraphs(say["cinematicShotFraming"], legend, view)
        return Keyframe(Order(step_id, text_to_image, {"prompt": prompt + style}), characters)

    frames = [frame("first", keyframes.ff_desc, keyframes.ff_vis_char_idxs)]
    if keyframes.variation_type != "small":
        frames.append(frame("last", keyframes.lf_desc, keyframes.lf_vis_char_idxs))
    action = tagged(motion=keyframes.motion_desc, sound=shot.audio_desc)
    clip = Order(f"clip-{position}", image_to_video, {"prompt": paragraphs(say["i2vShotSingle"], action)})
    transition = None
    if films_cuts and position + 1 < len(plan.shots):
        cut = tagged(first_shot=shot.visual_desc, second_shot=plan.shots[position + 1].visual_desc)
        prompt = paragraphs(say["i2vShotTransition"], cut)
        transition = Order(f"transition-{position}", image_to_video, {"prompt": prompt + style})
    return ShotOrders(frames, parent.position if parent else None, clip, transition)


async def _portraits(work: Production, views: Sequence[Order]) -> list[LabelledAsset]:
    front = await work.render(views[0])
    return [front, *await parallel(work.render(turn, {"source": front}) for turn in views[1:])]


async def _frames(
    work: Production, shots: Sequence[ShotOrders], portraits: Sequence[Sequence[LabelledAsset]]
) -> list[list[LabelledAsset]]:
    """Render each shot's frames. A shot starts as soon as its parent's frames are ready."""
    drawn: list[list[LabelledAsset]] = [[] for _ in shots]

    async def draw(frame: Keyframe, parent: int | None) -> LabelledAsset:
        if parent is not None:
            return await work.render(frame.order, {"source": drawn[parent][0]})
        views = [view for character in frame.characters for view in portraits[character]]
        return await work.render(frame.order, {"reference": views})

    async def shot_then_children(position: int) -> None:
        shot = shots[position]
        drawn[position] = await parallel(draw(frame, shot.parent) for frame in shot.frames)
        await children_of(position)

    async def children_of(parent: int | None) -> None:
        await parallel(shot_then_children(child) for child, shot in enumerate(shots) if shot.parent == parent)

    await children_of(None)
    return drawn


async def _clips(work: Production, shots: Sequence[ShotOrders], frames: Sequence[Sequence[LabelledAsset]]) -> list[str]:
    """Render the clips, and return their ids in playback order, with each transition after its shot."""
    takes = []
    for shot, stills in zip(shots, frames, strict=True):
        takes.append(work.render(shot.clip, {"startFrame": stills[0], "endFrame": stills[1:]}))
        if shot.transition is not None:
            takes.append(work.render(shot.transition, {"startFrame": stills[0]}))
    return [clip.asset_id for clip in await parallel(takes)]


def _expected(input: Script2VideoInput) -> list[ExpectedCalls]:
    """Any frame after the first shot may be a new image or an edit, so the upper bound counts it as both."""
    shots, reads_cast = input.max_shots, input.characters is None
    visible = sum(character.is_visible for character in input.characters or ())
    most = _USUAL_CAST if reads_cast else visible
    return [
        plans(reads_cast + 3, reads_cast + 2 + shots),
        calls(text_to_image, visible + 1, most + 2 * shots),
        calls(image_to_image, 2 * visible, 2 * most + 2 * (shots - 1)),
        calls(image_to_video, 1, 2 * shots - 1 if input.transition_mode == "between-shots" else shots),
    ]


def create_script2video_meta(
    concat_videos: ConcatVideos, prompts: Mapping[str, str] | None = None
) -> MetaPattern[Script2VideoInput, Script2VideoOutput]:
    """Create `meta_script2video`, which turns a scene's script into a video with consistent characters.

    By default it asks for confirmation before it pays for images and clips.

    Args:
        concat_videos: The operation that joins the clips.
        prompts: Overrides for entries of `SCRIPT2VIDEO_DEFAULT_PROMPTS`.
    """
    require_ops(SCRIPT2VIDEO_PATTERN_ID, concat_videos=concat_videos)
    say = resolve_prompts(SCRIPT2VIDEO_DEFAULT_PROMPTS, prompts)
    steps = (text_generation, text_to_image, image_to_image, image_to_video)

    async def compose(input: Script2VideoInput, ctx: ExecutionContext) -> Script2VideoOutput:
        work = await Production.begin(ctx, *steps, asks=input.confirm_before_render)
        plan = await break_down(work, say, input)

        # Build every call before asking for confirmation, so that the question can count and price them.
        style, films_cuts = style_tag(input.style), input.transition_mode == "between-shots"
        cast = [_portrait_orders(position, character, say, style) for position, character in enumerate(plan.cast)]
        shots = [_shot_orders(position, plan, say, style, films_cuts) for position in range(len(plan.shots))]

        if input.confirm_before_render:
            views = [order for character in cast for order in character]
            stills = [frame.order for shot in shots for frame in shot.frames]
            takes = [shot.clip for shot in shots] + [shot.transition for shot in shots if shot.transition]
            counts = f"Portraits: {len(views)}, frames: {len(stills)}, clips: {len(takes)}"
            lines = [preview(shot.visual_desc) for shot in plan.shots]
            if not await work.gate(f"Film the scene? {counts}", lines, views + stills + takes):
                return await work.deliver(Script2VideoOutput, assets=[], shot_count=0)

        portraits = await parallel(_portraits(work, character) for character in cast)
        frames = await _frames(work, shots, portraits)
        clips = await _clips(work, shots, frames)
        video = await work.edit("concat-final-video", concat_videos, clips)
        return await work.deliver(Script2VideoOutput, assets=[final_video(video)], shot_count=len(plan.shots))

    return pipeline(
        SCRIPT2VIDEO_PATTERN_ID,
        compose,
        description="Turn a scene's script into a finished multi-shot video with consistent characters. Asks before "
        "rendering.",
        search_hint="film, shoot or produce my screenplay, story or dialogue as a whole short film, movie, episode, "
        "trailer, drama, skit or cinematic narrative, with actors and several or multiple shots, cuts or camera "
        "angles",
        steps=steps,
        names={
            **dict.fromkeys(("characters", "shots", "keyframes-*", "cameras"), text_generation),
            "portrait-*-front": text_to_image,
            "portrait-*-side": image_to_image,
            "portrait-*-back": image_to_image,
            "frame-*": None,
            "clip-*": image_to_video,
            "transition-*": image_to_video,
        },
        expected_calls=_expected,
        exposure_mode="always-load",
        version=prompts_version(SCRIPT2VIDEO_DEFAULT_PROMPTS, say),
    )


script2video = create_pattern_fn(SCRIPT2VIDEO_PATTERN_ID, Script2VideoInput, Script2VideoOutput)
"""Turn a scene's script into a video, as a step of a meta."""
