"""The meta for the whole video, which speaks each sentence, encodes each scene, and joins the clips.

Steps are named by a digest of their content instead of by position. After a document is edited, the new job therefore
reuses every unchanged sentence and scene, even if it has moved.
"""

import asyncio
import hashlib
import itertools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import Field

from orchestral_core import (
    AssetId,
    ExecutionContext,
    InputError,
    MetaEnvelope,
    MetaPattern,
    Omittable,
    VideoAsset,
    WireModel,
    meta,
    needs_extra,
    parallel,
    sum_costs,
)
from orchestral_core.quote import ExpectedCalls
from orchestral_patterns.atomics import TextToSpeechOutput, text_to_speech
from orchestral_patterns.moves import MediaOps, check_media, checked_ops, split_cue, split_evenly, to_srt

from ._scene_meta import NARRATED_SCENE_PATTERN_ID, NarratedSceneInput, NarratedSceneOutput, delayed
from ._scenes import Scene
from ._script import Sentence, lacks_script, scene_sentences

T = TypeVar("T")

NARRATED_SLIDES_PATTERN_ID = "meta_narrated-slides"
MAX_SCENES = 1000
MAX_SENTENCES = 3000
_SUBTITLE_LINE = 60
_OPS = ("probe", "find_faults", "concat_videos", "create_subtitle_asset", "add_subtitles")


class NarratedSlidesInput(WireModel):
    """Scenes, and how to say and set them."""

    scenes: Annotated[list[Scene], Field(min_length=1)]
    language: Annotated[str, Field(pattern="^[a-z]{2,3}$", description="The voice's language, such as en.")] = "en"
    speech_options: dict[str, Any] = Field(default_factory=dict, description="Provider options, such as the voice.")
    font: Annotated[Omittable[AssetId], Field(description="A stored TrueType or OpenType font.")] = None


class NarratedSlidesOutput(MetaEnvelope):
    """An H.264 mp4 with a soft subtitle track."""

    assets: list[VideoAsset]
    seconds: float
    sentences: int
    """How many different sentences are spoken."""
    warnings: list[Annotated[str, Field(max_length=512)]]
    """What the voice or the font had to leave out."""


def create_narrated_slides_meta(ops: MediaOps) -> MetaPattern[NarratedSlidesInput, NarratedSlidesOutput]:
    """Create `meta_narrated-slides`, which turns scenes into a video of slides with speech and subtitles.

    `text-to-speech` and `meta_narrated-scene` must also be registered. Use `read_markdown` to get scenes from a file.
    """
    ops = checked_ops(NARRATED_SLIDES_PATTERN_ID, ops, *_OPS)
    steps = [text_to_speech.pattern_id, NARRATED_SCENE_PATTERN_ID]

    # Not exposed as a tool, because its input refers to stored media by id, which only the application may do.
    @meta(
        NARRATED_SLIDES_PATTERN_ID,
        version=1,
        exposure="no-tool",
        planned_dispatches=lambda _: steps,
        named_steps={"say-*": text_to_speech.pattern_id, "scene-*": NARRATED_SCENE_PATTERN_ID},
        expected_calls=_expected,
    )
    async def narrated_slides(input: NarratedSlidesInput, ctx: ExecutionContext) -> NarratedSlidesOutput:
        """Turn headings, text and pictures into a video of slides that are read aloud, with subtitles."""
        scripts = _scripts_of(input)
        await ctx.require(*steps)
        await ctx.compute("check", partial(_check_media, input, ctx))

        texts = list(dict.fromkeys(sentence.spoken for script in scripts for sentence in script if sentence.spoken))
        speak = [partial(_speak, ctx, ops, text, input.speech_options) for text in texts]
        takes = dict(zip(texts, await _with_progress(ctx, speak, "Speaking", 0.0, 0.5, limit=4), strict=True))

        jobs = [_scene_job(input, scene, script, takes) for scene, script in zip(input.scenes, scripts, strict=True)]
        names = [f"scene-{_digest(job.model_dump_json())}" for job in jobs]
        encode = {name: partial(_encode, ctx, name, job) for name, job in zip(names, jobs, strict=True)}
        encoded = await _with_progress(ctx, list(encode.values()), "Encoding", 0.5, 0.95, limit=2)
        by_name = dict(zip(encode, encoded, strict=True))
        scenes = [by_name[name] for name in names]

        ctx.progress(0.95, "Joining")
        video = await ctx.compute("join", partial(_join, scenes, ops), returns=str)
        return NarratedSlidesOutput(
            assets=[VideoAsset(asset_id=video, modality="video")],
            seconds=sum(scene.seconds for scene in scenes),
            sentences=len(texts),
            warnings=_warnings(itertools.chain(*scripts), scenes, input.language),
            cost=sum_costs(take.cost for take in takes.values()),
            latency_ms=sum(take.latency_ms for take in takes.values()),
        )

    return narrated_slides


def _expected(input: NarratedSlidesInput) -> list[ExpectedCalls]:
    texts = dict.fromkeys(sentence.spoken for script in _scripts_of(input) for sentence in script if sentence.spoken)
    return [ExpectedCalls(text_to_speech.pattern_id, {"text": text}) for text in texts]


def _scripts_of(input: NarratedSlidesInput) -> list[list[Sentence]]:
    too_long = f"the limit is {MAX_SCENES:,} scenes and {MAX_SENTENCES:,} sentences. Split the document."
    if len(input.scenes) > MAX_SCENES:
        raise InputError(too_long, code="DOCUMENT_TOO_LARGE")
    scripts: list[list[Sentence]] = []
    sentences: list[Sentence] = []
    for scene in input.scenes:
        scripts.append(scene_sentences(scene, input.language))
        sentences += scripts[-1]
        if len(sentences) > MAX_SENTENCES:
            raise InputError(too_long, code="DOCUMENT_TOO_LARGE")
    unspoken = sum(lacks_script(sentence, input.language) and not sentence.spoken for sentence in sentences)
    spoken = sum(bool(sentence.spoken) for sentence in sentences)
    if unspoken > spoken:
        message = f"a voice for {input.language!r} cannot read most of this text. Choose a voice for its language."
        raise InputError(message, code="NOTHING_TO_NARRATE")
    if not spoken:
        raise InputError("there is nothing to read aloud. Add a heading or a paragraph.", code="NOTHING_TO_NARRATE")
    return scripts


async def _check_media(input: NarratedSlidesInput, ctx: ExecutionContext) -> None:
    """Fail before any speech is paid for if an extra is missing, or a picture or the font is unusable."""
    with needs_extra("ffmpeg"):
        from ._pictures import open_picture
        from ._type import Typeface

    for asset_id in {asset_id for scene in input.scenes for asset_id in scene.picture_ids}:
        await asyncio.to_thread(open_picture, await ctx.media.read(asset_id), asset_id)
    Typeface(await ctx.media.read(input.font) if input.font else None)


def _speak(ctx: ExecutionContext, ops: MediaOps, text: str, options: dict[str, Any]) -> Awaitable[TextToSpeechOutput]:
    name, check = f"say-{_digest(text)}", check_media(ops)
    return text_to_speech(ctx, {"text": text}, step_id=name, identity="id", provider_options=options, check=check)


def _scene_job(
    input: NarratedSlidesInput, scene: Scene, script: Sequence[Sentence], takes: dict[str, TextToSpeechOutput]
) -> NarratedSceneInput:
    speech = {sentence.spoken: takes[sentence.spoken].assets[0].asset_id for sentence in script if sentence.spoken}
    return NarratedSceneInput(scene=scene, speech=speech, language=input.language, font=input.font)


def _encode(ctx: ExecutionContext, name: str, job: NarratedSceneInput) -> Awaitable[NarratedSceneOutput]:
    return ctx.step(NARRATED_SCENE_PATTERN_ID, job, returns=NarratedSceneOutput, step_id=name, identity="id")


async def _join(scenes: Sequence[NarratedSceneOutput], ops: MediaOps) -> str:
    starts = itertools.accumulate((scene.seconds for scene in scenes), initial=0.0)
    cues = [delayed(cue, start) for scene, start in zip(scenes, starts, strict=False) for cue in scene.cues]
    video = await ops.concat_videos([clip.asset_id for scene in scenes for clip in scene.assets])
    parts = (part for cue in cues for part in split_cue(cue, 2 * _SUBTITLE_LINE))
    wrapped = (
        part.model_copy(update={"text": "\n".join(split_evenly(part.text, _SUBTITLE_LINE + 10))}) for part in parts
    )
    subtitles = await ops.create_subtitle_asset(to_srt(wrapped))
    return (await ops.add_subtitles(video.asset_id, subtitles.asset_id, mode="soft")).asset_id


async def _with_progress(
    ctx: ExecutionContext, tasks: Sequence[Callable[[], Awaitable[T]]], doing: str, start: float, end: float, limit: int
) -> list[T]:
    finished = itertools.count(1)

    async def run(task: Callable[[], Awaitable[T]]) -> T:
        result, count = await task(), next(finished)
        ctx.progress(start + (end - start) * count / len(tasks), f"{doing} {count}/{len(tasks)}")
        return result

    ctx.progress(start, f"{doing} 0/{len(tasks)}")
    return await parallel((partial(run, task) for task in tasks), limit=limit)


def _warnings(sentences: Iterable[Sentence], scenes: Sequence[NarratedSceneOutput], language: str) -> list[str]:
    warnings = []
    if foreign := next((sentence for sentence in sentences if lacks_script(sentence, language)), None):
        warnings.append(f"A voice for {language!r} left out words in another script, first in: {foreign.script[:60]}")
    if letters := "".join(dict.fromkeys("".join(scene.missing_letters for scene in scenes))):
        warnings.append(f"The font lacks letters such as {letters[:8]}, so the slides leave them out. Choose another.")
    return warnings


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
