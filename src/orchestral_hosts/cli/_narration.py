"""Implements `orchestral narrate` by connecting the recipe to Piper, ffmpeg and a state folder."""

import asyncio
import time
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_adapters.local import fetch_voice, piper_model
from orchestral_core import JobFailed, JobSpec, ModelCapability, OrchestralError, validate
from orchestral_patterns import TEXT_TO_SPEECH_PATTERN_ID, create_text_to_speech_pattern
from orchestral_patterns.recipes.narrated_slides import (
    NARRATED_SCENE_PATTERN_ID,
    NARRATED_SLIDES_PATTERN_ID,
    NarratedSlidesInput,
    NarratedSlidesOutput,
    Scene,
    create_narrated_scene_meta,
    create_narrated_slides_meta,
    read_markdown,
)
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

from .._files import save_asset
from ._progress import ShowProgress


@dataclass(frozen=True)
class Report:
    summary: str
    warnings: list[str]


@dataclass(frozen=True)
class Narration:
    file: Path
    output: Path
    voice: str
    speed: float
    font: Path | None
    root: Path | None
    state: Path
    keep: timedelta | None
    """How long finished work is kept in `state`, or `None` to keep it forever."""
    show: ShowProgress
    _new_steps: Counter[str | None] = field(default_factory=Counter)

    def run(self) -> Report:
        speech = piper_model(self.voice, speed=self.speed)
        scenes, font = asyncio.run(self._read())
        self.show(None, "Fetching the voice")
        voice = fetch_voice(self.voice)  # outside the loop, so that Ctrl-C ends a download at once
        # A job's key depends on its input and not on its model, so the input has to identify the voice.
        options = {"voice": voice.digest, "speed": self.speed}
        input = NarratedSlidesInput(scenes=scenes, language=voice.language, speech_options=options, font=font)
        return asyncio.run(self._narrate(input, speech))

    async def _read(self) -> tuple[list[Scene], str | None]:
        media = DirectoryMediaStore(self.state / "media")
        scenes = await read_markdown(self.file, media, root=self.root)
        return scenes, (await media.put(self.font)).asset_id if self.font else None

    async def _narrate(self, input: NarratedSlidesInput, speech: ModelCapability) -> Report:
        media = DirectoryMediaStore(self.state / "media")
        ops = FfmpegOps(media)
        patterns = create_text_to_speech_pattern(), create_narrated_slides_meta(ops), create_narrated_scene_meta(ops)
        async with (
            aclosing(SqliteJobStore(self.state / "jobs.db")) as store,
            InlineRuntime(store=store, media=media, models=[speech], patterns=patterns, take_over=False) as runtime,
        ):
            try:
                video = await self._make(runtime, input, fresh=False)
            except OrchestralError as error:
                if error.code not in ("ASSET_NOT_FOUND", "ASSET_DAMAGED"):
                    raise
                video = await self._make(runtime, input, fresh=True)  # something has cleaned the cache folder
            if self.keep is not None:
                await runtime.prune(self.keep, unnamed_media=True)
        minutes, seconds = divmod(round(video.seconds), 60)
        return Report(
            f"Wrote {self.output} ({minutes}:{seconds:02}). "
            f"Spoke {self._new_steps[TEXT_TO_SPEECH_PATTERN_ID]} of {video.sentences} sentences, "
            f"and encoded {self._new_steps[NARRATED_SCENE_PATTERN_ID]} of {len(input.scenes)} scenes.",
            video.warnings,
        )

    async def _make(self, runtime: InlineRuntime, input: NarratedSlidesInput, *, fresh: bool) -> NarratedSlidesOutput:
        began = time.time_ns() // 1_000_000
        job = await runtime.start_job(JobSpec(pattern_id=NARRATED_SLIDES_PATTERN_ID, input=input, fresh=fresh))
        async for event in runtime.events(job.id):  # this replays the events of any earlier run first
            if event.type == "job:progress":
                self.show(event.fraction, event.message or "")
            elif event.type == "job:step" and not event.reused and (event.at or 0) >= began:
                self._new_steps[event.pattern_id] += 1
        job = await runtime.wait_job(job.id)
        if job.status != "done":
            raise JobFailed(job)
        video: NarratedSlidesOutput = validate(NarratedSlidesOutput, job.output)
        await save_asset(runtime.media, video.assets[0].asset_id, self.output)
        return video
