"""Generate several images for one request, and let a vision model pick the best."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from orchestral_core import (
    ExecutionContext,
    InputError,
    MetaPattern,
    Omittable,
    PatternFn,
    WireModel,
    create_pattern_fn,
    to_json,
    validate,
)
from orchestral_core._internal import describe_issues, issues_of
from orchestral_core.quote import ExpectedCalls

from .._expected import calls
from ..atomics import (
    ImageToImageInput,
    ImageToImageReferences,
    ImageToTextReferences,
    TextToImageInput,
    TextToImageReferences,
    image_to_image,
    image_to_text,
    text_to_image,
)
from ..atomics._base import NonEmpty
from ..moves import (
    LabelledAsset,
    LabelledImage,
    Order,
    Production,
    ProductionOutput,
    label_asset,
    paragraphs,
    prompts_version,
    resolve_prompts,
    shorten,
    tagged,
)
from ._base import pipeline

IMAGE_BEST_OF_N_PATTERN_ID = "meta_image-best-of-n"

IMAGE_BEST_OF_N_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "bestOfNImageJudge": """\
You are a picture editor choosing one image from several attempts at the same request. Reference images, if any, come \
first. They show how people and things must look, and cannot be chosen. The candidates follow.

Examine every candidate before you decide; its position says nothing about its quality. Weigh, in this order:
1. Fidelity to the target: the right subjects, in the right number, doing the right thing in the right place.
2. Likeness to the references: the same faces, hair, build, clothing and products, and a layout that agrees with them.
3. Freedom from flaws: malformed hands or faces, merged objects, garbled lettering, watermarks, borders.
4. Composition and light, only to break a tie.

Reply with JSON alone: {"reason": "...", "best_image_index": 0}. In one or two sentences, the reason names what you \
saw that decided it. The index counts candidates only, from 0."""
    }
)


class ImageBestOfNInput(WireModel):
    """What to draw, how often, and what the judge should look for."""

    inner_pattern_id: Annotated[
        Literal["text-to-image", "image-to-image"], Field(description="The pattern that makes each candidate.")
    ]
    inner_input: Annotated[Any, Field(description="That pattern's input, the same for every candidate.")]
    n: Annotated[int, Field(ge=2, le=8, description="How many candidates to pay for.")]
    target_description: Annotated[NonEmpty, Field(description="What the winner should show.")]
    reference_handles: Annotated[Omittable[list[str]], Field(description="Pictures to compare with.")] = None
    ref_descriptions: Annotated[Omittable[list[str]], Field(description="What each of those shows.")] = None


class ImageBestOfNOutput(ProductionOutput):
    """Every candidate in order. One is labelled `winner`, and the others `candidate`."""

    latency_ms: Annotated[int, Field(ge=0)]
    assets: list[LabelledImage]
    reason: Annotated[str, Field(max_length=2048)]


class _Judgement(BaseModel, title="_Verdict"):  # the title is part of the paid step's input
    # `reason` comes first, so that a model that follows the schema's order reasons before it chooses.
    reason: str
    best_image_index: Annotated[int, Field(ge=0)]


def _steps(input: ImageBestOfNInput) -> tuple[PatternFn[Any, Any], PatternFn[Any, Any]]:
    return text_to_image if input.inner_pattern_id == "text-to-image" else image_to_image, image_to_text


def _expected(input: ImageBestOfNInput) -> list[ExpectedCalls]:
    candidates = ExpectedCalls(input.inner_pattern_id, input.inner_input, input.n, input.n)
    return [candidates, calls(image_to_text, mode="judge")]


async def _check_request(input: ImageBestOfNInput, ctx: ExecutionContext) -> None:
    draws = input.inner_pattern_id == "text-to-image"
    try:
        inner = validate(TextToImageInput if draws else ImageToImageInput, input.inner_input)
    except ValueError as error:
        issues = issues_of(error)
        for issue in issues:
            issue["path"].insert(0, "innerInput")
        message = f"the input for {input.inner_pattern_id} is invalid: {describe_issues(issues)}"
        raise InputError(message, details={"issues": issues}) from None
    if inner.references or not draws:
        slots = TextToImageReferences if draws else ImageToImageReferences
        await ctx.resolve_references(to_json(inner.references or {}), slots.asset_needs())
    if input.reference_handles:
        await ctx.resolve_references({"source": input.reference_handles}, ImageToTextReferences.asset_needs())


async def _judge(
    work: Production, system: str, input: ImageBestOfNInput, candidates: list[LabelledAsset]
) -> _Judgement:
    def among_the_candidates(verdict: _Judgement) -> None:
        if verdict.best_image_index >= len(candidates):
            raise ValueError(f"best_image_index must be from 0 to {len(candidates) - 1}")

    notes = dict(enumerate(input.ref_descriptions or ()))
    references = {index: handle for index, handle in enumerate(input.reference_handles or ()) if handle.strip()}
    legend = [f"Reference {index}: {notes[index]}" if index in notes else f"Reference {index}" for index in references]
    legend += [f"Candidate {index}" for index in range(len(candidates))]
    options: dict[str, Any] = {"mode": "judge", "maxLength": 1024}
    if references:
        options["references"] = {"source": list(references.values())}
    return await work.plan(
        "judge",
        _Judgement,
        system=system,
        prompt=paragraphs("The images, in order:\n" + "\n".join(legend), tagged(target=input.target_description)),
        verify=among_the_candidates,
        step=image_to_text,
        options=options,
        assets={"source": candidates},
    )


def create_image_best_of_n_meta(
    prompts: Mapping[str, str] | None = None,
) -> MetaPattern[ImageBestOfNInput, ImageBestOfNOutput]:
    """Create `meta_image-best-of-n`, which generates several images and has a vision model pick the best.

    `prompts` overrides entries of `IMAGE_BEST_OF_N_DEFAULT_PROMPTS`.
    """
    say = resolve_prompts(IMAGE_BEST_OF_N_DEFAULT_PROMPTS, prompts)

    async def compose(input: ImageBestOfNInput, ctx: ExecutionContext) -> ImageBestOfNOutput:
        draw, judge = _steps(input)
        work = await Production.begin(ctx, draw, judge)
        await _check_request(input, ctx)

        orders = [Order(f"candidate-{index}", draw, input.inner_input) for index in range(input.n)]
        candidates = list((await work.drafts(orders)).values())
        if len(candidates) == 1:
            verdict = _Judgement(best_image_index=0, reason="Every other candidate was refused.")
        else:
            verdict = await _judge(work, say["bestOfNImageJudge"], input, candidates)

        return await work.deliver(
            ImageBestOfNOutput,
            assets=[
                label_asset(candidate, "image", "winner" if index == verdict.best_image_index else "candidate")
                for index, candidate in enumerate(candidates)
            ],
            reason=shorten(verdict.reason, 2048),
            latency_ms=max(work.latency_ms(order.step_id) for order in orders) + work.latency_ms("judge"),
        )

    return pipeline(
        IMAGE_BEST_OF_N_PATTERN_ID,
        compose,
        description="Generate or edit an image several times and have a vision model pick the best candidate.",
        search_hint="best of N: try a few, multiple or many versions, variations, options, alternatives, takes or "
        "attempts, then judge, compare, score or rank them and automatically choose, select or keep the winner, the "
        "top, strongest or nicest one; highest quality",
        steps=_steps,
        names={"candidate-*": None, "judge": image_to_text},
        expected_calls=_expected,
        version=prompts_version(IMAGE_BEST_OF_N_DEFAULT_PROMPTS, say),
    )


image_best_of_n = create_pattern_fn(IMAGE_BEST_OF_N_PATTERN_ID, ImageBestOfNInput, ImageBestOfNOutput)
"""Generate several images and have a vision model pick the best, as a step of a meta."""
