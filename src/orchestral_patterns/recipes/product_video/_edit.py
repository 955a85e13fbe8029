"""The free, local part: fitting picture and music to the voice, as one mp4."""

import math
from dataclasses import dataclass, field

from orchestral_core import InputError, WireModel
from orchestral_patterns.moves import MediaOps

from ._schemas import MadeAsset, ProductVideoInput
from ._subtitles import subtitles_for
from ._voice_over import VoiceOverOutput

_MOST_CROP = 1.2
"""Up to this ratio between two shapes a clip is cropped. Beyond it, the crop could cut into the product."""
_UNNOTICED_SECONDS = 1


class FinalCut(WireModel):
    assets: list[MadeAsset]
    seconds: float
    degraded: list[str]


@dataclass
class Editor:
    ops: MediaOps
    input: ProductVideoInput
    degraded: list[str] = field(default_factory=list)

    async def cut(self, picture: MadeAsset, voice: VoiceOverOutput, music: MadeAsset | None) -> FinalCut:
        """`picture` is the clip, or the draft to move over."""
        ops, track = self.ops, voice.assets[0].asset_id
        seconds = (await ops.probe(track)).duration
        video = await self._fitted(picture, seconds)
        video = (await ops.add_background_audio(video, track, mode="replace", extend=True)).asset_id
        if music is not None:
            video = (await ops.add_background_audio(video, await self._lasting(music, seconds), mode="duck")).asset_id
        parts = []
        if self.input.subtitles != "none":
            srt = await ops.create_subtitle_asset(subtitles_for(voice.cues, self.input.size))
            video = await self._subtitled(video, srt.asset_id)
            parts.append(MadeAsset(asset_id=srt.asset_id, modality=srt.modality, label="subtitles"))
        final = MadeAsset(asset_id=video, modality="video", label="final-video")
        return FinalCut(assets=[final, *parts], seconds=(await ops.probe(video)).duration, degraded=self.degraded)

    async def _fitted(self, picture: MadeAsset, seconds: float) -> str:
        size, found = self.input.size, await self.ops.probe(picture.asset_id)
        ratio = (found.width or 1) * size[1] / ((found.height or 1) * size[0])
        fits = 1 / _MOST_CROP <= ratio <= _MOST_CROP
        if not fits:
            shape = f"{found.width}x{found.height}, not {self.input.aspect_ratio}"
            self.degraded.append(f"{picture.label}: the model made it {shape}, so it does not fill the frame.")
        if picture.modality == "image":
            return (await self.ops.pan_and_zoom(picture.asset_id, seconds, size=size)).asset_id
        if seconds - found.duration > _UNNOTICED_SECONDS:
            self.degraded.append(f"video: the clip of {found.duration:.1f} s is looped to fill {seconds:.1f} s.")
        fitted = await self.ops.fit_video(picture.asset_id, size=size, seconds=seconds, shape="crop" if fits else "pad")
        return fitted.asset_id

    async def _lasting(self, music: MadeAsset, seconds: float) -> str:
        length = (await self.ops.probe(music.asset_id)).duration
        if length >= seconds:
            return music.asset_id
        self.degraded.append(f"music: the track of {length:.1f} s is looped to fill {seconds:.1f} s.")
        return (await self.ops.concat_audio([music.asset_id] * math.ceil(seconds / max(length, 1)))).asset_id

    async def _subtitled(self, video: str, srt: str) -> str:
        if self.input.subtitles == "hard":
            try:
                return (await self.ops.add_subtitles(video, srt, mode="hard")).asset_id
            except InputError as error:
                if error.code != "SUBTITLE_GLYPH_MISSING":
                    raise
                self.degraded.append(f"subtitles: they are a track, and not drawn in. {error.message}")
        return (await self.ops.add_subtitles(video, srt, mode="soft")).asset_id
