"""A storyboard for a scene, in which each character is drawn from reference images."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from orchestral_core import (
    ExecutionContext,
    InputError,
    MetaPattern,
    Omittable,
    OrchestralError,
    OutputError,
    OwnershipLost,
    StoreError,
    WireModel,
    to_json_schema,
)
from orchestral_core._internal import to_job_error

from .._expected import calls, plans
from ..atomics import ImageToImageReferences, image_to_image, image_to_text, text_generation
from ..atomics._base import NonEmpty
from ..moves import (
    LabelledAsset,
    LabelledImage,
    Order,
    Production,
    ProductionOutput,
    label_asset,
    paragraphs,
    preview,
    prompts_version,
    resolve_prompts,
    shorten,
    tagged,
)
from ._base import Confirm, MaxShots, Requirement, pipeline
from ._best_of_n import image_best_of_n
from ._shots import AS_XML, ROOM_FOR_SHOTS, SHOT_REPLY, SHOT_RULES, Shot, ShotList, read_xml_shots, refuse_over_cap

STORYBOARD_PATTERN_ID = "meta_storyboard"

_ALWAYS_SOMEONE = (
    "Panels are drawn from pictures of the characters, so every shot, a wide one too, must show at least one of them."
)
STORYBOARD_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {"storyboardDesign": paragraphs(SHOT_RULES, _ALWAYS_SOMEONE, SHOT_REPLY)}
)

_DRAW = (
    "Draw this as one new storyboard frame, with no lettering or borders. Take each character's face, hair, build and "
    "clothes from the source images, and nothing of their pose or background."
)
_NAME = re.compile(r"<([^<>]+)>")

# A second attempt cannot fix these errors, or would repeat a call that may have been billed.
_NO_SECOND_TRY = frozenset({"BUDGET_EXCEEDED", "SPEND_LIMIT_EXCEEDED", "CALL_OUTCOME_UNKNOWN", "CANCELLED"})

_Cast: TypeAlias = Mapping[str, Sequence[str]]


class StoryboardCharacter(WireModel):
    """Somebody who may appear."""

    name: Annotated[NonEmpty, Field(description="The name that the scene uses.")]
    refs: Annotated[list[str], Field(min_length=1, description="Handles of pictures of them.")]


class StoryboardInput(WireModel):
    """The scene, and pictures of its cast."""

    scene: Annotated[NonEmpty, Field(description="What happens, in prose or as a script.")]
    characters: Annotated[list[StoryboardCharacter], Field(min_length=1, description="Names, with image handles.")]
    user_requirement: Requirement = None
    best_of_n: Omittable[Annotated[int, Field(ge=2, le=8, description="Draw each panel this often; keep one.")]] = None
    max_shots: MaxShots = 12
    confirm_before_render: Confirm = True


class StoryboardPanel(WireModel):
    """One planned shot."""

    shot_index: Annotated[int, Field(ge=0)]
    visual_desc: Annotated[str, Field(max_length=4096)]
    audio_desc: Annotated[str, Field(max_length=2048)]
    cam_idx: int
    character_names: list[Annotated[str, Field(max_length=128)]]


class StoryboardOutput(ProductionOutput):
    """The plan and, unless it was declined, the pictures, labelled `panel-<i>`."""

    panels: list[StoryboardPanel]
    assets: list[LabelledImage]


@dataclass(frozen=True)
class _Drawing:
    """A shot, and the reference images that it is drawn from."""

    index: int
    shot: Shot
    cast: _Cast

    @property
    def panel(self) -> StoryboardPanel:
        return StoryboardPanel(
            shot_index=self.index,
            visual_desc=shorten(self.shot.visual_desc, 4096),
            audio_desc=shorten(self.shot.audio_desc, 2048),
            cam_idx=self.shot.cam_idx,
            character_names=[shorten(name, 128) for name in self.cast],
        )

    def order(self, best_of: int | None = None) -> Order:
        sources = [handle for handles in self.cast.values() for handle in handles]
        shown = [name for name, handles in self.cast.items() for _ in handles]
        legend = "\n".join(f"Source image {number} shows {name}." for number, name in enumerate(shown, 1))
        prompt = paragraphs(self.shot.visual_desc, _DRAW, legend)
        edit = {"prompt": prompt, "references": {"source": sources}}
        if best_of is None:
            return Order(f"panel-{self.index}", image_to_image, edit)
        contest = {"innerPatternId": "image-to-image", "innerInput": edit, "n": best_of, "targetDescription": prompt}
        references = {"referenceHandles": sources, "refDescriptions": shown}
        return Order(f"panel-{self.index}", image_best_of_n, contest | references)

    def calls(self, best_of: int | None) -> list[Order]:
        """Return the model calls that `order` leads to, so that the confirmation can price them."""
        edit = self.order()
        judge = Order("judge", image_to_text, {"mode": "judge", "prompt": edit.input["prompt"]})
        return [edit] if best_of is None else [*[edit] * best_of, judge]


async def _checked_cast(input: StoryboardInput, ctx: ExecutionContext) -> _Cast:
    cast = {member.name.strip(): [ref for ref in member.refs if ref.strip()] for member in input.characters}
    for name, handles in cast.items():
        if not _NAME.fullmatch(f"<{name}>"):
            raise InputError(f"a shot cannot name the character {name!r}. Use a name without angle brackets.")
        await ctx.resolve_references({"source": handles}, ImageToImageReferences.asset_needs())
    return cast


def _drawings(shots: Sequence[Shot], cast: _Cast, cap: int) -> list[_Drawing]:
    refuse_over_cap(shots, cap, "STORYBOARD_SHOT_CAP_EXCEEDED")
    drawings = []
    for index, shot in enumerate(shots):
        names = [name for tag in _NAME.findall(shot.visual_desc) if (name := tag.strip())]
        if unknown := [name for name in names if name not in cast]:
            message = f"shot {index} shows {unknown[0]!r}, who is not in characters. Add them, or submit again."
            raise OutputError(message, code="STORYBOARD_UNKNOWN_CHARACTER")
        if not names:
            message = f"shot {index} shows no character, so there is no picture to draw it from. Submit again."
            raise OutputError(message, code="STORYBOARD_NO_SOURCE")
        drawings.append(_Drawing(index, shot, {name: cast[name] for name in names}))
    return drawings


def _is_final(error: Exception) -> bool:
    if isinstance(error, StoreError | OwnershipLost):
        return True
    return isinstance(error, OrchestralError) and (
        error.code in _NO_SECOND_TRY or error.code.startswith("STORYBOARD_") or error.details.get("kind") == "refused"
    )


def _schema_for(cast: _Cast) -> dict[str, Any]:
    """Return the plan's JSON schema, with examples that show how to name these characters."""
    schema = to_json_schema(ShotList)
    examples = [f"Medium shot at eye level. <{name}> stands left of centre, facing right." for name in list(cast)[:2]]
    schema["$defs"]["Shot"]["properties"]["visual_desc"]["examples"] = examples
    return schema


async def _decompose(work: Production, system: str, input: StoryboardInput, cast: _Cast) -> list[_Drawing]:
    """Ask for the plan as JSON. If that fails, try once more with XML tags, which weak models get right more often."""
    cap = input.max_shots
    brief = tagged(scene=input.scene, characters="\n".join(cast), requirement=input.user_requirement, max_shots=cap)
    draw_up = partial(_drawings, cast=cast, cap=cap)
    try:
        plan = await work.plan(
            "decompose-json",
            ShotList,
            system=system,
            prompt=brief,
            verify=lambda plan: draw_up(plan.storyboard),
            tries=1,
            options={"jsonSchema": _schema_for(cast), **ROOM_FOR_SHOTS},
        )
        return draw_up(plan.storyboard)
    except Exception as error:
        if _is_final(error):
            raise
    request = {"system": system, "prompt": paragraphs(brief, AS_XML), "responseFormat": "text", **ROOM_FOR_SHOTS}
    try:
        second_try = Order("decompose-xml", text_generation, request)
        return await work.run(second_try, lambda reply: draw_up(read_xml_shots(reply.text)))
    except Exception as error:
        if _is_final(error):
            raise
        message = (
            f"planning the shots failed twice ({to_job_error(error).message}). Submit again, or use another model."
        )
        raise OutputError(message, code="STORYBOARD_DECOMPOSE_FAILED") from error


async def _draw(work: Production, order: Order) -> list[LabelledAsset]:
    def keep(output: Any) -> list[LabelledAsset]:
        kept = [asset for asset in output.assets if order.step is image_to_image or asset.label == "winner"]
        if not kept:
            message = f"the model returned no picture for {order.step_id}. Submit again, or use another model."
            raise OutputError(message, code="STORYBOARD_EMPTY_PANEL")
        return [label_asset(asset, "image", order.step_id) for asset in kept]

    return await work.run(order, keep)


def create_storyboard_meta(prompts: Mapping[str, str] | None = None) -> MetaPattern[StoryboardInput, StoryboardOutput]:
    """Create `meta_storyboard`, which splits a scene into shots and draws a panel for each.

    An input with `bestOfN` also needs `meta_image-best-of-n` to be registered. `prompts` overrides entries of
    `STORYBOARD_DEFAULT_PROMPTS`.
    """
    say = resolve_prompts(STORYBOARD_DEFAULT_PROMPTS, prompts)

    async def compose(input: StoryboardInput, ctx: ExecutionContext) -> StoryboardOutput:
        best_of = input.best_of_n
        needs = (image_best_of_n, image_to_text) if best_of else ()
        work = await Production.begin(ctx, text_generation, image_to_image, *needs, asks=input.confirm_before_render)
        cast = await _checked_cast(input, ctx)

        drawings = await _decompose(work, say["storyboardDesign"], input, cast)
        panels = [drawing.panel for drawing in drawings]

        if input.confirm_before_render:
            shots = len(drawings)
            counts = f"Shots: {shots}, images: {shots * (best_of or 1)}, judge calls: {shots if best_of else 0}"
            lines = [preview(panel.visual_desc) for panel in panels]
            calls = [call for drawing in drawings for call in drawing.calls(best_of)]
            if not await work.gate(f"Draw the storyboard? {counts}", lines, calls):
                return await work.deliver(StoryboardOutput, panels=panels, assets=[])

        drawn = await work.each([drawing.order(best_of) for drawing in drawings], partial(_draw, work))
        assets = [asset for kept in drawn.values() for asset in kept]
        return await work.deliver(StoryboardOutput, panels=panels, assets=assets)

    return pipeline(
        STORYBOARD_PATTERN_ID,
        compose,
        description="Break a scene into shots and draw a storyboard panel for each, keeping characters true to their "
        "reference images. Asks before drawing.",
        search_hint="shot list, previz, comic strip or page, manga, picture book, or a sequence of still frames or "
        "panels for a story; sketch, plan, map out or visualize a scene shot by shot before filming, with the same "
        "consistent characters throughout",
        steps=(text_generation, image_to_image, image_best_of_n),
        names={"decompose-json": text_generation, "decompose-xml": text_generation, "panel-*": None},
        expected_calls=lambda input: [
            plans(),
            calls(image_to_image, input.best_of_n or 1, (input.best_of_n or 1) * input.max_shots),
            *([calls(image_to_text, 1, input.max_shots, mode="judge")] if input.best_of_n else []),
        ],
        version=prompts_version(STORYBOARD_DEFAULT_PROMPTS, say),
    )
