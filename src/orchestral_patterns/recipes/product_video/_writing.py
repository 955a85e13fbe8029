"""Writes the script and the art direction. They are separate steps, so a new script does not need new pictures."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated

from pydantic import BaseModel, Field

from orchestral_core import Asset, OutputError
from orchestral_patterns.atomics import ImageToTextOutput, image_to_text
from orchestral_patterns.moves import Order, Production, UnusableReply, Words, tagged

from ._schemas import ProductVideoInput, Sentences

PRODUCT_VIDEO_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "describe": """\
Say what product this photo shows, for a copywriter who cannot see it: what it is, its colour and material, and any \
name or words printed on it, spelled exactly. State only what is visible.""",
        "script": """\
You write the narration of a short product video. Open with what the viewer gains, name the product early, and end \
with one easy call to act. Write in the LANGUAGE if one is given, and else in the language of the BRIEF.

Speech with its pauses runs at 2.2 words a second, so write about 2.2 times SECONDS words, and no more. Keep each \
sentence under 14 words. Spell names as the BRIEF does. Claim only what the BRIEF supports: invent no prices, figures, \
awards or health effects. A synthetic voice reads every character, and the same words are the subtitles, so write no \
directions, speaker names, emoji or hashtags.

Reply with JSON alone, one sentence to an item: {"sentences": ["..."]}""",
        "scenes": """\
You are the art director of a short product video. Propose COUNT scenes that differ clearly in place, light and \
colour, the strongest first. Follow the STYLE if one is given. Write in English.

A setting goes to an image model with a photo of the product. In one or two sentences, describe only the surface, \
background, props and light, with no people and no writing. A motion goes to a video model with that picture, for a \
clip of a few seconds that may be looped: one slow camera move and one small movement in the scene, with no cuts.

Then describe instrumental music that suits all the scenes: genre, instruments, tempo and mood, with no artist's name.

Reply with JSON alone: {"scenes": [{"setting": "...", "motion": "..."}], "music": "..."}""",
        "draftGuidance": """\
Make an advertising photograph of the product in this photo. Keep the product exactly as it is: its shape, colours, \
label and lettering. Show it whole and near the centre, and leave the bottom fifth calm. Add no text or logo.""",
        "motionGuidance": "The product keeps its shape and its lettering, and stays in view. No cuts and no text.",
        "musicGuidance": "Instrumental, with no vocals, at an even level, to lie under a speaking voice.",
    }
)
"""The recipe's default prompts by name. The `prompts` argument can override any of them."""

_MOST_CHARACTERS_A_SECOND = 50
"""About three times the rate of normal speech."""


# These models' titles and docstrings are in their JSON schemas, which are part of a paid step's input. Changing them
# would make stored jobs pay again.
class _VoiceScript(BaseModel, title="_Script"):
    sentences: Sentences


class Scene(BaseModel):
    setting: Words
    motion: Words


class Direction(BaseModel):
    scenes: Annotated[list[Scene], Field(min_length=1)]
    music: Words


async def describe(work: Production, say: Mapping[str, str], photo: Asset) -> str:
    def read(seen: ImageToTextOutput) -> str:
        if not seen.text.strip():
            raise OutputError(
                "the model's description of the photo is empty. Provide a brief instead.", code="REPLY_UNUSABLE"
            )
        return seen.text

    order = Order("describe", image_to_text, {"mode": "describe", "prompt": say["describe"], "maxLength": 600})
    return await work.run(order, read, {"source": photo})


async def write_script(
    work: Production, say: Mapping[str, str], input: ProductVideoInput, brief: str
) -> tuple[list[str], str | None]:
    """Return the script's sentences, and the model that wrote them."""
    if input.narration is not None:
        return input.narration, None

    def verify(script: _VoiceScript) -> None:
        if sum(map(len, script.sentences)) > input.seconds * _MOST_CHARACTERS_A_SECOND:
            raise UnusableReply(f"the script is far too long for {input.seconds} seconds")

    prompt = tagged(brief=brief, seconds=input.seconds, language=input.language)
    script = await work.plan("script", _VoiceScript, system=say["script"], prompt=prompt, verify=verify)
    return script.sentences, work.last_model


async def direct(work: Production, say: Mapping[str, str], input: ProductVideoInput, brief: str) -> Direction:
    """Plan the scenes for all rounds at once, so that later drafts differ from earlier ones."""
    prompt = tagged(brief=brief, style=input.style, count=input.drafts * input.rounds)
    return await work.plan("scenes", Direction, system=say["scenes"], prompt=prompt)
