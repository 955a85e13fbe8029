"""The pipeline itself: plan, gate, portraits, frames, clips, join."""

from collections.abc import Mapping, Sequence

from orchestral_core import ExecutionContext, MetaPattern, create_pattern_fn, parallel

from ...atomics import image_to_image, image_to_video, text_generation, text_to_image
from ...moves import (
    ConcatVideos,
    LabelledAsset,
    Production,
    final_video,
    preview,
    prompts_version,
    require_ops,
    resolve_prompts,
)
from .._base import pipeline
from .planning import break_down
from .prompts import SCRIPT2VIDEO_DEFAULT_PROMPTS
from .schedule import Keyframe, Portraits, Schedule, ShotOrders, draw_up
from .schemas import Script2VideoInput, Script2VideoOutput

SCRIPT2VIDEO_PATTERN_ID = "meta_script2video"


async def _portraits(work: Production, views: Portraits) -> list[LabelledAsset]:
    front = await work.render(views.front)
    return [front, *await parallel(work.render(turn, {"source": front}) for turn in (views.side, views.back))]


async def _frames(
    work: Production, shots: Sequence[ShotOrders], portraits: Sequence[Sequence[LabelledAsset]]
) -> list[list[LabelledAsset]]:
    """Each shot's frames. A shot is drawn as soon as its parent is."""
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


async def _clips(work: Production, schedule: Schedule, frames: Sequence[Sequence[LabelledAsset]]) -> list[str]:
    """The clips in the order of the film, each transition after its shot."""
    takes = []
    for position, (shot, stills) in enumerate(zip(schedule.shots, frames, strict=True)):
        takes.append(work.render(shot.clip, {"startFrame": stills[0], "endFrame": stills[1:]}))
        if position < len(schedule.transitions):
            takes.append(work.render(schedule.transitions[position], {"startFrame": stills[0]}))
    return [clip.asset_id for clip in await parallel(takes)]


def create_script2video_meta(
    concat_videos: ConcatVideos, prompts: Mapping[str, str] | None = None
) -> MetaPattern[Script2VideoInput, Script2VideoOutput]:
    """The `meta_script2video` pattern."""
    require_ops(SCRIPT2VIDEO_PATTERN_ID, concat_videos=concat_videos)
    say = resolve_prompts(SCRIPT2VIDEO_DEFAULT_PROMPTS, prompts)
    steps = (text_generation, text_to_image, image_to_image, image_to_video)

    async def compose(input: Script2VideoInput, ctx: ExecutionContext) -> Script2VideoOutput:
        work = await Production.begin(ctx, *steps, asks=input.confirm_before_render)
        plan = await break_down(work, say, input)
        schedule = draw_up(plan, say, input)

        if input.confirm_before_render:
            counts = (
                f"Portraits: {len(schedule.portraits)}, frames: {len(schedule.frames)}, clips: {len(schedule.clips)}"
            )
            lines = [preview(shot.visual_desc) for shot in plan.shots]
            orders = schedule.portraits + schedule.frames + schedule.clips
            if not await work.gate(f"Film the scene? {counts}", lines, orders):
                return await work.deliver(Script2VideoOutput, assets=[], shot_count=0)

        portraits = await parallel(_portraits(work, views) for views in schedule.characters)
        frames = await _frames(work, schedule.shots, portraits)
        clips = await _clips(work, schedule, frames)
        video = await work.edit("concat-final-video", concat_videos, clips)
        return await work.deliver(Script2VideoOutput, assets=[final_video(video)], shot_count=len(plan.shots))

    return pipeline(
        SCRIPT2VIDEO_PATTERN_ID,
        Script2VideoInput,
        Script2VideoOutput,
        compose,
        description="Turn a scene's script into a finished multi-shot video with consistent characters. Asks before "
        "rendering.",
        search_hint="film, shoot or produce my screenplay, story or dialogue as a whole short film, movie, episode, "
        "trailer, drama, skit or cinematic narrative, with actors and several or multiple shots, cuts or camera "
        "angles",
        steps=steps,
        exposure_mode="always-load",
        version=prompts_version(SCRIPT2VIDEO_DEFAULT_PROMPTS, say),
    )


script2video = create_pattern_fn(SCRIPT2VIDEO_PATTERN_ID, Script2VideoInput, Script2VideoOutput)
"""Film a script, as a step."""
