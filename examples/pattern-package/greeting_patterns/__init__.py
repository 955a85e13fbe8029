"""A pattern package with one meta. Install this folder, then `load_package(registry, "greetings", ops)`."""

from typing import Protocol

from pydantic import BaseModel

from orchestral_core import ExecutionContext, MetaPattern, WireModel, meta, parallel
from orchestral_patterns import text_generation, text_to_image, text_to_speech
from orchestral_patterns.moves import (
    LabelledVideo,
    Order,
    Production,
    ProductionOutput,
    StillToVideo,
    Words,
    final_video,
    tagged,
)

WRITER = """\
You write greeting cards. For the OCCASION, give one warm sentence to be read aloud, and a prompt for a picture with no
lettering. Reply with JSON alone: {"greeting": "...", "picture": "..."}"""


class Ops(Protocol):
    @property
    def still_to_video(self) -> StillToVideo: ...


class Occasion(WireModel):
    occasion: str


class Card(ProductionOutput):
    assets: list[LabelledVideo]


class Idea(BaseModel):
    greeting: Words
    picture: Words


def create_greeting_card(ops: Ops) -> MetaPattern[Occasion, Card]:
    @meta("meta_greeting-card", version=1)
    async def greeting_card(input: Occasion, ctx: ExecutionContext) -> Card:
        """Make a video card: one picture, with a greeting read over it."""
        work = await Production.begin(ctx, text_generation, text_to_image, text_to_speech)
        idea = await work.plan("idea", Idea, system=WRITER, prompt=tagged(occasion=input.occasion))
        picture, voice = await parallel(
            work.render(Order("picture", text_to_image, {"prompt": idea.picture})),
            work.render(Order("voice", text_to_speech, {"text": idea.greeting})),
        )
        video = await work.edit("card", ops.still_to_video, picture.asset_id, voice.asset_id)
        return await work.deliver(Card, assets=[final_video(video)])

    return greeting_card
