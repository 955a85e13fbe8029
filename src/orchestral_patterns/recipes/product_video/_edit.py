"""The free, local editing, which fits picture and music to the voice with one timeline for each aspect ratio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestral_core import InputError, WireModel
from orchestral_core.timeline import Captions, Clip, MusicTrack, Overlay, Timeline, Title, Transition, VoiceTrack
from orchestral_patterns.atomics import TranscriptSegment
from orchestral_patterns.moves import MediaOps

from ._schemas import AspectRatio, MadeAsset, ProductVideoInput
from ._subtitles import subtitles_for
from ._voice_over import VoiceOverOutput

_MOST_CROP = 1.2
"""A clip is cropped if its aspect ratio is within this factor of the target's. More could cut into the product."""
_UNNOTICED_SECONDS = 1
_CROSSFADE = 0.4


class FinalCut(WireModel):
    assets: list[MadeAsset]
    seconds: float
    degraded: list[str]


@dataclass
class Editor:
    """Edits each aspect ratio of the video from the same paid assets, and notes any compromises in `degraded`."""

    ops: MediaOps
    input: ProductVideoInput
    logo: str | None
    degraded: list[str] = field(default_factory=list)

    async def check(self, photo: str) -> None:
        """Render one tiny frame, to verify before any payment that the photo, logo and end card are usable."""
        card = self.input.end_card
        trial = Timeline(
            clips=[Clip(source=photo, seconds=0.04)],
            overlays=[Overlay(source=self.logo)] if self.logo else [],
            titles=[Title(text=card.text)] if card and card.text else [],
            width=64,
            height=64,
        )
        try:
            await self.ops.render(trial)
        except InputError as error:
            part = {"clips": "photo", "overlays": "logo", "titles": "endCard.text"}[error.details["path"][0]]
            raise InputError(f"{part}: {error.message.split(': ', 2)[2]}", code=error.code) from error

    async def cut(self, picture: MadeAsset, voice: VoiceOverOutput, music: MadeAsset | None) -> FinalCut:
        """Edit the final videos. `picture` is the generated clip, or the still draft to pan and zoom over."""
        ops, input = self.ops, self.input
        spoken = (await ops.probe(voice.assets[0].asset_id)).duration
        seconds = spoken + (input.end_card.seconds if input.end_card else 0)
        if music is not None and (length := (await ops.probe(music.asset_id)).duration) < seconds:
            self.degraded.append(f"music: the track of {length:.1f} s is looped to fill {seconds:.1f} s.")
        subtitles = None
        if input.subtitles != "none":
            subtitles = await ops.create_subtitle_asset(subtitles_for(voice.cues, input.size))

        videos = []
        for shape in dict.fromkeys([input.aspect_ratio, *(input.extra_aspect_ratios or ())]):
            timeline = self._branded(await self._clips(picture, spoken, shape), spoken, shape).model_copy(
                update={
                    "voices": [VoiceTrack(source=voice.assets[0].asset_id)],
                    "music": [MusicTrack(source=music.asset_id)] if music else [],
                }
            )
            video = await self._render(timeline, voice.cues, subtitles.asset_id if subtitles else None)
            label = "final-video" if shape == input.aspect_ratio else f"final-video-{shape.replace(':', 'x')}"
            videos.append(MadeAsset(asset_id=video, modality="video", label=label))
        parts = [MadeAsset(asset_id=subtitles.asset_id, modality="document", label="subtitles")] if subtitles else []
        made = await ops.probe(videos[0].asset_id)
        return FinalCut(assets=[*videos, *parts], seconds=made.duration, degraded=list(dict.fromkeys(self.degraded)))

    async def _clips(self, picture: MadeAsset, seconds: float, shape: AspectRatio) -> list[Clip]:
        (width, height), found = self.input.size_of(shape), await self.ops.probe(picture.asset_id)
        ratio = (found.width or 1) * height / ((found.height or 1) * width)
        fits, was_ordered = 1 / _MOST_CROP <= ratio <= _MOST_CROP, shape == self.input.aspect_ratio
        if was_ordered and not fits:
            made = f"{found.width}x{found.height}, not {shape}"
            self.degraded.append(f"{picture.label}: the model made it {made}, so it does not fill the frame.")
        if picture.modality == "image":
            return [Clip(source=picture.asset_id, seconds=seconds, fit="blur", zoom=True)]
        repeats = 0
        if seconds - found.duration > _UNNOTICED_SECONDS:
            self.degraded.append(f"video: the clip of {found.duration:.1f} s is looped to fill {seconds:.1f} s.")
            repeats = math.floor((seconds - 2 * _CROSSFADE) / max(found.duration, 0.5))
        clip = Clip(source=picture.asset_id, fit="crop" if fits else "pad" if was_ordered else "blur", volume=0)
        lengths = [max(found.duration, 0.5)] * repeats
        return [clip.model_copy(update={"seconds": length}) for length in (*lengths, seconds - sum(lengths))]

    def _branded(self, clips: Sequence[Clip], seconds: float, shape: AspectRatio) -> Timeline:
        """Return a timeline of the clips with the logo in a corner, followed by the end card."""
        card, (width, height) = self.input.end_card, self.input.size_of(shape)
        overlays = [Overlay(source=self.logo, until=seconds if card else None)] if self.logo else []
        if card is None:
            return Timeline(clips=list(clips), overlays=overlays, width=width, height=height)
        ending = Clip(
            background=card.background, seconds=card.seconds + _CROSSFADE, transition=Transition(seconds=_CROSSFADE)
        )
        if self.logo:
            place, size = ("top", 0.24) if card.text else ("center", 0.5)
            overlays.append(
                Overlay.model_validate({"source": self.logo, "position": place, "size": size, "at": seconds})
            )
        line = min(0.1, 0.68 / math.sqrt(len(card.text) or 1))  # long text must not reach the logo
        titles = [Title(text=card.text, color=card.color, size=line, at=seconds)] if card.text else []
        return Timeline(clips=[*clips, ending], overlays=overlays, titles=titles, width=width, height=height)

    async def _render(self, timeline: Timeline, cues: list[TranscriptSegment], subtitles: str | None) -> str:
        async def with_captions(captions: Captions | None) -> str:
            return (await self.ops.render(timeline.model_copy(update={"captions": captions}))).asset_id

        if self.input.subtitles == "hard":
            try:
                return await with_captions(Captions(cues=cues, style=self.input.caption_style or "plain"))
            except InputError as error:
                if error.code != "SUBTITLE_GLYPH_MISSING":
                    raise
                self.degraded.append(f"subtitles: they are a track, and not drawn in. {error.message}")
        return await with_captions(Captions(source=subtitles, mode="soft") if subtitles else None)
