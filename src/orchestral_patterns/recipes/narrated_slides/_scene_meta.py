"""One scene, from its text and its speech to its clips. It is a pattern so that jobs share the result."""

import asyncio
import io
import wave
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from orchestral_core import (
    AssetId,
    ExecutionContext,
    MediaStore,
    MetaPattern,
    Omittable,
    VideoAsset,
    WireModel,
    meta,
    needs_extra,
)

from ._ops import SlideOps, as_object
from ._scenes import Scene
from ._subtitles import Cue

if TYPE_CHECKING:
    from ._cards import Card

NARRATED_SCENE_PATTERN_ID = "meta_narrated-scene"

LOOK = 1
"""The version of both patterns. Raise it when the same input should give another video."""

# In seconds.
_LEAD, _GAP, _TAIL = 0.4, 0.4, 0.7
_TAIL_AFTER_CODE = 2.0
_SILENT_SLIDE = 3


class NarratedSceneInput(WireModel):
    scene: Scene
    speech: dict[str, AssetId]
    """The audio for each spoken sentence."""
    language: str
    font: Omittable[AssetId] = None


class NarratedSceneOutput(WireModel):
    assets: list[VideoAsset]
    """A clip for each slide."""
    seconds: float
    cues: list[Cue]
    missing_letters: Annotated[str, Field(max_length=8)]


def create_narrated_scene_meta(ops: SlideOps) -> MetaPattern[NarratedSceneInput, NarratedSceneOutput]:
    """The step of `meta_narrated-slides` that draws and encodes one scene."""
    ops = as_object(ops)

    @meta(NARRATED_SCENE_PATTERN_ID, version=LOOK, exposure="no-tool", planned_dispatches=lambda _: [])
    async def narrated_scene(input: NarratedSceneInput, ctx: ExecutionContext) -> NarratedSceneOutput:
        """Draw one scene of narrated slides, and lay its speech under it."""
        return await ctx.compute("encode", partial(_encode, input, ops, ctx.media), returns=NarratedSceneOutput)

    return narrated_scene


async def _encode(input: NarratedSceneInput, ops: SlideOps, media: MediaStore) -> NarratedSceneOutput:
    with needs_extra("ffmpeg"):
        from ._cards import draw_scene
        from ._pictures import FRAME

    pictures = {asset_id: await media.read(asset_id) for asset_id in input.scene.picture_ids}
    font = await media.read(input.font) if input.font else None
    cards, missing = await asyncio.to_thread(draw_scene, input.scene, pictures, font, input.language)

    made = NarratedSceneOutput(assets=[], seconds=0, cues=[], missing_letters="".join(sorted(missing)[:8]))
    for card in cards:
        track, cues = await _sound_of(card, input.speech, ops, media)
        clip = await ops.still_to_video((await media.put(card.png)).asset_id, track, size=FRAME)
        made.assets.append(VideoAsset(asset_id=clip.asset_id, modality="video"))
        made.cues += [cue.later(made.seconds) for cue in cues]
        made.seconds += (await ops.probe(clip.asset_id)).duration
    return made


async def _sound_of(card: "Card", speech: dict[str, str], ops: SlideOps, media: MediaStore) -> tuple[str, list[Cue]]:
    sentences = [sentence for sentence in card.sentences if sentence.spoken]
    if not sentences:
        return (await media.put(_silence(_SILENT_SLIDE))).asset_id, []
    takes = [speech[sentence.spoken] for sentence in sentences]
    cues, start = [], _LEAD
    for sentence, take in zip(sentences, takes, strict=True):
        cues.append(Cue(start=start, end=start + (await ops.probe(take)).duration, text=sentence.script))
        start = cues[-1].end + _GAP
    track = await ops.concat_audio(takes, gap=_GAP, lead=_LEAD, tail=_TAIL_AFTER_CODE if card.has_code else _TAIL)
    return track.asset_id, cues


def _silence(seconds: int, rate: int = 8000) -> bytes:
    wav = io.BytesIO()
    with wave.open(wav, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(bytes(2 * rate * seconds))
    return wav.getvalue()
