"""The atomic patterns that generate text."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from orchestral_core import Alternative, AtomicPattern, DispatchEnvelope, Omittable, WireModel, create_pattern_fn

from ._base import REFERENCES, AtomicInput, Count, Handles, NonEmpty, Slot, SlotModel, atomic

IMAGE_TO_TEXT_PATTERN_ID = "image-to-text"
TEXT_GENERATION_PATTERN_ID = "text-generation"

_System: TypeAlias = Annotated[Omittable[str], Field(description="The model's role and standing instructions.")]
_Format: TypeAlias = Annotated[Literal["text", "json"], Field(description="Whether the reply is prose or JSON.")]
_JsonSchema: TypeAlias = Annotated[Omittable[Any], Field(description="The JSON Schema that a JSON reply must fit.")]


class ImageToTextReferences(SlotModel):
    """The slots of `image-to-text`."""

    source: Annotated[Handles, Slot("image", "The pictures to look at, in order.", "array", required=True)] = None


class ImageToTextInput(AtomicInput):
    """What to say about the `source` pictures."""

    mode: Annotated[
        Literal["caption", "describe", "judge", "extract-style"],
        Field(description="One line, a full account, an assessment, or the visual style alone."),
    ] = "caption"
    max_length: Annotated[int, Field(ge=10, le=2048, description="A soft limit on the reply, in characters.")] = 256
    system: _System = None
    prompt: Annotated[Omittable[str], Field(description="A question or instruction about the pictures.")] = None
    response_format: _Format = "text"
    json_schema: _JsonSchema = None
    references: Annotated[Omittable[ImageToTextReferences], Field(description=REFERENCES)] = None


class ImageToTextOutput(DispatchEnvelope):
    """What the model saw."""

    modality: Literal["text"]
    text: Annotated[str, Field(max_length=16_384)]


def create_image_to_text_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[ImageToTextInput, ImageToTextOutput]:
    """Create the `image-to-text` pattern, which describes or judges images.

    An adapter for it must send every image in the `source` slot, in order.
    """
    return atomic(
        IMAGE_TO_TEXT_PATTERN_ID,
        ImageToTextInput,
        ImageToTextOutput,
        description="Look at images and caption, describe or judge them, or answer a question about them.",
        search_hint="vision: what, who or which thing is shown in this photo, picture or screenshot; tell me what you "
        "see; description, alt text; OCR, read, pull or extract the text or writing in a scan, sign, label, receipt "
        "or chart; identify, recognize, detect, count how many, tag, check, inspect, analyze, interpret, rate, "
        "critique, give feedback or compare; name its style, breed or species; handwriting, diagram, menu",
        namespace="text-gen",
        slots=ImageToTextReferences,
        canvas=True,
        alternatives=alternatives,
    )


class TextGenerationInput(AtomicInput):
    """What to write."""

    prompt: Annotated[NonEmpty, Field(description="The task, with any material that it needs.")]
    system: _System = None
    max_output_tokens: Annotated[int, Field(ge=1, le=128_000, description="The longest reply allowed.")] = 2048
    temperature: Annotated[float, Field(ge=0, le=2, description="Low is predictable, and high is varied.")] = 0.7
    top_p: Omittable[Annotated[float, Field(ge=0, le=1, description="Sample from this much probability.")]] = None
    top_k: Omittable[Annotated[int, Field(ge=1, description="Sample from this many likeliest tokens.")]] = None
    stop_sequences: Annotated[Omittable[list[str]], Field(description="Text at which the reply ends.")] = None
    response_format: _Format = "text"
    json_schema: _JsonSchema = None


class TokenUsage(WireModel):
    """How many tokens a call read and wrote."""

    input_tokens: Count
    output_tokens: Count


class TextGenerationOutput(DispatchEnvelope):
    """What the model wrote."""

    modality: Literal["text"]
    text: Annotated[str, Field(max_length=65_536)]
    usage: Omittable[TokenUsage] = None
    finish_reason: Omittable[Literal["stop", "length", "content_filter", "tool_calls", "other"]] = None


def create_text_generation_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[TextGenerationInput, TextGenerationOutput]:
    """Create the `text-generation` pattern, which writes text or JSON with a language model."""
    return atomic(
        TEXT_GENERATION_PATTERN_ID,
        TextGenerationInput,
        TextGenerationOutput,
        description="Write text or structured JSON with a language model.",
        search_hint="LLM: draft, rewrite, rephrase, reword, shorten, condense, summarize, translate, proofread, "
        "correct grammar, brainstorm, suggest, list, classify or answer; summary, ideas, names, titles, copy, blurb, "
        "description, bio, slogan, tagline, headline, tweet, blog post, story, poem, haiku, lyrics, joke, email, "
        "letter, essay, article, paragraph, outline, toast, recipe, resume, quiz, hashtags or TLDR; English, Spanish, "
        "French, German",
        namespace="text-gen",
        alternatives=alternatives,
    )


image_to_text = create_pattern_fn(IMAGE_TO_TEXT_PATTERN_ID, ImageToTextInput, ImageToTextOutput)
"""Caption, describe or answer a question about the images in the `source` slot, as a step of a meta."""
text_generation = create_pattern_fn(TEXT_GENERATION_PATTERN_ID, TextGenerationInput, TextGenerationOutput)
"""Write text or JSON with a language model, as a step of a meta.

```python
async def slogan(ctx: ExecutionContext) -> str:
    output = await text_generation(ctx, {"prompt": "Write a slogan for Fox Tea."})
    return output.text
```
"""
