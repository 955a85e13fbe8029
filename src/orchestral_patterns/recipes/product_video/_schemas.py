"""The input and output models of the product video recipe."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, Field

from orchestral_core import Asset, MetaEnvelope, Omittable, WireModel
from orchestral_core.timeline import CaptionStyle

_SIDES = {"360p": (640, 360), "720p": (1280, 720), "1080p": (1920, 1080)}


def _speakable(text: str) -> str:
    if not any(character.isalnum() for character in text):
        raise ValueError("a sentence needs words to say")
    return " ".join(text.split())


Sentence: TypeAlias = Annotated[str, Field(min_length=1, max_length=300), AfterValidator(_speakable)]
Sentences: TypeAlias = Annotated[list[Sentence], Field(min_length=1, max_length=40)]
Note: TypeAlias = Annotated[str, Field(max_length=512)]
ModelName: TypeAlias = Annotated[str, Field(max_length=512)]
AspectRatio: TypeAlias = Literal["16:9", "9:16", "1:1"]
_Color: TypeAlias = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]


class EndCard(WireModel):
    """A plain card after the narration, with the logo if there is one."""

    text: Annotated[str, Field(max_length=200, description="Such as a call to act and an address.")] = ""
    seconds: Annotated[float, Field(ge=0.5, le=10)] = 2.5
    background: _Color = "#ffffff"
    color: Annotated[_Color, Field(description="Of the text.")] = "#111111"


class ProductVideoInput(WireModel):
    """What to say of the product in `photo`, and the kind of video to make."""

    brief: Annotated[
        str,
        Field(max_length=8000, description="The product, its audience and its claims. If empty, the photo is read."),
    ] = ""
    aspect_ratio: Annotated[AspectRatio, Field(description="The video's shape.")] = "16:9"
    resolution: Annotated[Literal["360p", "720p", "1080p"], Field(description="The short side, in pixels.")] = "720p"
    seconds: Annotated[int, Field(ge=5, le=60, description="About how long the script should run.")] = 15
    narration: Annotated[Omittable[Sentences], Field(description="Your own sentences, in place of a script.")] = None
    language: Omittable[Annotated[str, Field(max_length=64, description="The script's; else the brief's.")]] = None
    style: Omittable[Annotated[str, Field(max_length=1000, description="The look and mood to aim for.")]] = None
    drafts: Annotated[int, Field(ge=1, le=6, description="How many drafts a round draws.")] = 3
    rounds: Annotated[int, Field(ge=1, le=5, description="The most rounds of drafts.")] = 3
    motion: Annotated[
        Literal["model", "pan-and-zoom"], Field(description="Film the pick with a video model, or move over it free.")
    ] = "model"
    clip_seconds: Omittable[Annotated[int, Field(ge=1, le=60, description="The clip to order; else the model's.")]] = (
        None
    )
    music: Annotated[bool, Field(description="Lay music under the voice, if a model makes it.")] = True
    subtitles: Annotated[
        Literal["hard", "soft", "none"], Field(description="Drawn into the picture, as a track, or left out.")
    ] = "hard"
    caption_style: Annotated[Omittable[CaptionStyle], Field(description="Of hard subtitles; else plain.")] = None
    end_card: Omittable[EndCard] = None
    extra_aspect_ratios: Omittable[
        Annotated[list[AspectRatio], Field(max_length=3, description="Further shapes, edited from the same pieces.")]
    ] = None
    image_options: dict[str, Any] = Field(default_factory=dict, description="Provider options for the drafts.")
    video_options: dict[str, Any] = Field(default_factory=dict, description="Provider options for the clip.")
    speech_options: dict[str, Any] = Field(default_factory=dict, description="Provider options, such as the voice.")

    @property
    def size(self) -> tuple[int, int]:
        """The video's width and height."""
        return self.size_of(self.aspect_ratio)

    def size_of(self, aspect_ratio: AspectRatio) -> tuple[int, int]:
        """Return the video's width and height for an aspect ratio."""
        long, short = _SIDES[self.resolution]
        return {"16:9": (long, short), "9:16": (short, long), "1:1": (short, short)}[aspect_ratio]


class MadeAsset(Asset):
    """An asset, its part in the result, and the model that made it. What was edited locally has no model."""

    label: Annotated[str, Field(max_length=64)]
    model: Omittable[ModelName] = None


class ProductVideoOutput(MetaEnvelope):
    """The `final-video`, then its parts. If pan and zoom was declined at the start, only `skipped` has anything."""

    assets: list[MadeAsset] = Field(default_factory=list)
    picked: Omittable[Annotated[str, Field(max_length=64)]] = None
    """The label of the draft that the customer chose."""
    script: list[Sentence] = Field(default_factory=list)
    script_model: Omittable[ModelName] = None
    seconds: float = 0
    skipped: list[Note]
    """Notes on what is missing from the result, and why. Each starts with the name of its step."""
    degraded: list[Note]
    """Notes on each fallback that was used, and what it loses."""
