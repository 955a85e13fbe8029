"""Encodes one scene from its text and speech. It is a separate pattern so that jobs can share the result."""

import asyncio
import io
import wave
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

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
from orchestral_patterns.atomics import TranscriptSegment
from orchestral_patterns.moves import MediaOps, checked_ops

from ._scenes import Scene

if TYPE_CHECKING:
    from ._cards import Card

NARRATED_SCENE_PATTERN_ID = "meta_narrated-scene"

_VERSION = 2
"""Increase this when the same input should produce a different clip. Stored scenes are then encoded again for free."""

# In seconds.
_LEAD, _GAP, _TAIL = 0.4, 0.4, 0.7
_TAIL_AFTER_CODE = 2.0
_SILENT_SLIDE = 3

_LOUDNESS = -16
"""The target in LUFS for every sentence, so that separately encoded scenes are equally loud."""


class NarratedSceneInput(WireModel):
    scene: Scene
    speech: dict[str, AssetId]
    """The audio for each spoken sentence."""
    language: str
    font: Omittable[AssetId] = None


def _upgraded(cue: Any) -> Any:
    """Release 0.1.0 stored a cue's times as `start` and `end`."""
    is_old = isinstance(cue, dict) and "start" in cue
    return {"startSecond": cue["start"], "endSecond": cue["end"], "text": cue["text"]} if is_old else cue


def delayed(cue: TranscriptSegment, seconds: float) -> TranscriptSegment:
    return cue.model_copy(update={"start_second": cue.start_second + seconds, "end_second": cue.end_second + seconds})


class NarratedSceneOutput(WireModel):
    assets: list[VideoAsset]
    """A clip for each slide."""
    seconds: float
    cues: list[Annotated[TranscriptSegment, BeforeValidator(_upgraded)]]
    missing_letters: Annotated[str, Field(max_length=8)]


def create_narrated_scene_meta(ops: MediaOps) -> MetaPattern[NarratedSceneInput, NarratedSceneOutput]:
    """Create `meta_narrated-scene`, the step of `meta_narrated-slides` that draws and encodes one scene."""
    ops = checked_ops(NARRATED_SCENE_PATTERN_ID, ops, "probe", "concat_audio", "still_to_video")

    @meta(
        NARRATED_SCENE_PATTERN_ID,
        version=_VERSION,
        exposure="no-tool",
        planned_dispatches=lambda _: [],
        expected_calls=lambda _: [],
    )
    async def narrated_scene(input: NarratedSceneInput, ctx: ExecutionContext) -> NarratedSceneOutput:
        """Draw one scene of narrated slides, and lay its speech under it."""
        return await ctx.compute("encode", partial(_encode, input, ops, ctx.media), returns=NarratedSceneOutput)

    return narrated_scene


async def _encode(input: NarratedSceneInput, ops: MediaOps, media: MediaStore) -> NarratedSceneOutput:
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
        made.cues += [delayed(cue, made.seconds) for cue in cues]
        made.seconds += (await ops.probe(clip.asset_id)).duration
    return made


async def _sound_of(
    card: "Card", speech: dict[str, str], ops: MediaOps, media: MediaStore
) -> tuple[str, list[TranscriptSegment]]:
    sentences = [sentence for sentence in card.sentences if sentence.spoken]
    if not sentences:
        return (await media.put(_silence(_SILENT_SLIDE))).asset_id, []
    takes = [speech[sentence.spoken] for sentence in sentences]
    cues, start = [], _LEAD
    for sentence, take in zip(sentences, takes, strict=True):
        end = start + (await ops.probe(take)).duration
        cues.append(TranscriptSegment(start_second=start, end_second=end, text=sentence.script))
        start = end + _GAP
    tail = _TAIL_AFTER_CODE if card.has_code else _TAIL
    track = await ops.concat_audio(takes, gap=_GAP, lead=_LEAD, tail=tail, loudness=_LOUDNESS)
    return track.asset_id, cues


def _silence(seconds: int, rate: int = 8000) -> bytes:
    wav = io.BytesIO()
    with wave.open(wav, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(bytes(2 * rate * seconds))
    return wav.getvalue()
