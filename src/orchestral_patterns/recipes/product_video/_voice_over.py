"""Speaks sentences as one audio track. It is a separate pattern so that `redo` can name all of them at once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import Field

from orchestral_core import ExecutionContext, MetaPattern, Usd, WireModel, meta, parallel
from orchestral_core.quote import ExpectedCalls
from orchestral_patterns.atomics import TranscriptSegment, text_to_speech
from orchestral_patterns.moves import MediaOps, Order, Production, checked_ops, shorten

from ._generating import as_notes, generate, with_options
from ._schemas import MadeAsset, Note, Sentences

VOICE_OVER_PATTERN_ID = "meta_voice-over"

# In seconds.
_LEAD, _GAP, _TAIL = 0.5, 0.3, 1.0
_LOUDNESS = -20
"""The target in LUFS for every sentence. It leaves headroom for peaks, and the final edit sets the overall level."""


class VoiceOverInput(WireModel):
    sentences: Sentences
    speech_options: dict[str, Any] = Field(default_factory=dict)

    @property
    def orders(self) -> list[Order]:
        return [
            Order(f"line-{number}", text_to_speech, with_options({"text": sentence}, self.speech_options))
            for number, sentence in enumerate(self.sentences, 1)
        ]

    def expected_calls(self) -> list[ExpectedCalls]:
        return [ExpectedCalls(order.step.pattern_id, order.input) for order in self.orders]


class VoiceOverOutput(WireModel):
    assets: list[MadeAsset]
    cues: list[TranscriptSegment]
    """Each sentence as it was written, with its start and end times."""
    degraded: list[Note]
    cost: Usd | None


def create_voice_over_meta(ops: MediaOps) -> MetaPattern[VoiceOverInput, VoiceOverOutput]:
    """Create `meta_voice-over`, which is the `voice` step of `meta_product-video`.

    It speaks one sentence at a time, so it knows the exact subtitle times without a transcriber.
    """
    ops = checked_ops(VOICE_OVER_PATTERN_ID, ops, "probe", "find_faults", "concat_audio")

    @meta(
        VOICE_OVER_PATTERN_ID,
        exposure="no-tool",
        planned_dispatches=lambda _: [text_to_speech.pattern_id],
        named_steps={"line-*": text_to_speech.pattern_id},
        expected_calls=VoiceOverInput.expected_calls,
    )
    async def voice_over(input: VoiceOverInput, ctx: ExecutionContext) -> VoiceOverOutput:
        """Speak sentences as one track, and time each of them."""
        work = Production(ctx)
        takes = await parallel((generate(work, ops, order) for order in input.orders), limit=2)
        join = partial(_join, ops, input.sentences, takes)
        track, cues = await ctx.compute("join", join, returns=tuple[str, list[TranscriptSegment]])
        speakers = sorted({take.model or "" for take in takes})
        named = shorten(", ".join(speakers), 512)
        return VoiceOverOutput(
            assets=[MadeAsset(asset_id=track, modality="audio", label="voice", model=named)],
            cues=cues,
            degraded=as_notes([f"voice: it changes between sentences, for {named} spoke."] if speakers[1:] else []),
            cost=work.cost,
        )

    return voice_over


async def _join(
    ops: MediaOps, sentences: Sequence[str], takes: Sequence[MadeAsset]
) -> tuple[str, list[TranscriptSegment]]:
    cues, start = [], _LEAD
    for sentence, take in zip(sentences, takes, strict=True):
        end = start + (await ops.probe(take.asset_id)).duration
        cues.append(TranscriptSegment(start_second=start, end_second=end, text=sentence))
        start = end + _GAP
    track = await ops.concat_audio(
        [take.asset_id for take in takes], gap=_GAP, lead=_LEAD, tail=_TAIL, loudness=_LOUDNESS
    )
    return track.asset_id, cues
