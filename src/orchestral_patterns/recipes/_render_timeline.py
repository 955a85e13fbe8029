"""Renders a timeline as a pattern, so that a plan, an agent or an HTTP client can edit media. It calls no model."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field

from orchestral_core import (
    Asset,
    AssetNeed,
    ExecutionContext,
    InputError,
    MetaEnvelope,
    MetaPattern,
    ResolvedAssetRef,
    WireModel,
    meta,
    to_json,
)
from orchestral_core.timeline import Timeline, timeline_error
from orchestral_patterns.moves import LabelledAsset, MediaOps, Production, checked_ops, label_asset

RENDER_TIMELINE_PATTERN_ID = "meta_render-timeline"

_SLOTS = [
    AssetNeed(slot="videos", modality="video", cardinality="array", description="Named videos[0], videos[1]..."),
    AssetNeed(slot="images", modality="image", cardinality="array", description="Named images[0], images[1]..."),
    AssetNeed(slot="sounds", modality="audio", cardinality="array", description="Named sounds[0], sounds[1]..."),
    AssetNeed(slot="subtitles", modality="document", cardinality="array", description="Named subtitles[0]."),
]
_SOURCE = re.compile(r"([a-z]+)\[([0-9]{1,6})\]")


class RenderTimelineInput(WireModel):
    """An edit of the media in the slots."""

    timeline: Annotated[Timeline, Field(description="Each source in it names a place in a slot, such as videos[0].")]


class RenderTimelineOutput(MetaEnvelope):
    """The `final-video`, or the `final-audio` of a timeline with no clips."""

    assets: list[LabelledAsset]
    seconds: float


def create_render_timeline_meta(ops: MediaOps) -> MetaPattern[RenderTimelineInput, RenderTimelineOutput]:
    """Create `meta_render-timeline`, which renders a `Timeline` to a video or audio file at no cost.

    Each `source` in the timeline names an asset in one of the pattern's slots, such as `videos[0]`. `ops` provides the
    media operations, and is usually `FfmpegOps`.
    """
    ops = checked_ops(RENDER_TIMELINE_PATTERN_ID, ops, "probe", "render")

    async def render(input: RenderTimelineInput, ctx: ExecutionContext) -> tuple[Asset, float]:
        given = ctx.assets or await ctx.resolve_references(to_json(getattr(input, "references", None) or {}), _SLOTS)
        try:
            made = await ops.render(input.timeline.map_sources(partial(_asset_id, given)))
        except InputError as error:
            if "path" not in error.details:
                raise
            problem = error.message.split(": ", 2)[2]
            raise timeline_error(("timeline", *error.details["path"]), problem, error.code) from error
        return Asset(asset_id=made.asset_id, modality=made.modality), (await ops.probe(made.asset_id)).duration

    @meta(
        RENDER_TIMELINE_PATTERN_ID,
        asset_needs=_SLOTS,
        namespace="meta-pipelines",
        search_hint="edit, join, trim, crop or assemble existing clips; add a logo, title, captions, voice or music",
        planned_dispatches=lambda _: [],
        expected_calls=lambda _: [],
    )
    async def render_timeline(input: RenderTimelineInput, ctx: ExecutionContext) -> RenderTimelineOutput:
        """Edit existing clips, pictures and sounds into one video or sound file, at no cost."""
        work = await Production.begin(ctx)
        made, seconds = await ctx.compute("render", partial(render, input, ctx), returns=tuple[Asset, float])
        result = label_asset(made, made.modality, f"final-{made.modality}")
        return await work.deliver(RenderTimelineOutput, assets=[result], seconds=seconds, cost=0)

    return render_timeline


def _asset_id(given: Sequence[ResolvedAssetRef], source: str, path: tuple[str | int, ...]) -> str:
    """Resolve a source such as `videos[0]`. Raw ids are not accepted, because only slot assets are authorized."""
    named = _SOURCE.fullmatch(source)
    in_slot = [asset.asset_id for asset in given if named and asset.slot == named[1]]
    if named is None or int(named[2]) >= len(in_slot):
        held = ", ".join(f"{sum(asset.slot == need.slot for asset in given)} in {need.slot}" for need in _SLOTS)
        raise timeline_error(
            path, f"it does not name an asset. Use a slot and an index, such as videos[0]. There are {held}."
        )
    return in_slot[int(named[2])]
