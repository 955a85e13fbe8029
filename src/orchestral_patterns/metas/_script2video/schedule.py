"""Every render that a breakdown calls for, written out before the gate so that it can be counted and priced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ...atomics import image_to_image, image_to_video, text_to_image
from ...moves import Order, paragraphs, style_tag, tagged
from .planning import Breakdown
from .schemas import Character, Script2VideoInput


@dataclass(frozen=True)
class Portraits:
    """A character's portraits. The side and the back are edits of the front."""

    front: Order
    side: Order
    back: Order


@dataclass(frozen=True)
class Keyframe:
    """A still, with the positions in the cast of those whose portraits go with it."""

    order: Order
    characters: Sequence[int] = ()


@dataclass(frozen=True)
class ShotOrders:
    """A shot: its first frame and perhaps its last, the shot that they are redrawn from, and its clip."""

    frames: Sequence[Keyframe]
    parent: int | None
    clip: Order


@dataclass(frozen=True)
class Schedule:
    characters: Sequence[Portraits]
    shots: Sequence[ShotOrders]
    transitions: Sequence[Order]

    @property
    def portraits(self) -> list[Order]:
        return [order for views in self.characters for order in (views.front, views.side, views.back)]

    @property
    def frames(self) -> list[Order]:
        return [frame.order for shot in self.shots for frame in shot.frames]

    @property
    def clips(self) -> list[Order]:
        return [*(shot.clip for shot in self.shots), *self.transitions]


def draw_up(plan: Breakdown, say: Mapping[str, str], input: Script2VideoInput) -> Schedule:
    style = style_tag(input.style)
    cuts = pairwise(plan.shots if input.transition_mode == "between-shots" else ())
    transitions = [
        paragraphs(say["i2vShotTransition"], tagged(first_shot=first.visual_desc, second_shot=second.visual_desc))
        for first, second in cuts
    ]
    return Schedule(
        characters=[_portraits(position, character, say, style) for position, character in enumerate(plan.cast)],
        shots=[_shot_orders(position, plan, say, style) for position in range(len(plan.shots))],
        transitions=[
            Order(f"transition-{position}", image_to_video, {"prompt": prompt + style})
            for position, prompt in enumerate(transitions)
        ],
    )


def _portraits(position: int, character: Character, say: Mapping[str, str], style: str) -> Portraits:
    name = f"The character: {character.identifier_in_scene}"
    look = paragraphs(say["portraitFront"], name, character.static_features, character.dynamic_features)
    return Portraits(
        Order(f"portrait-{position}-front", text_to_image, {"prompt": look + style}),
        Order(f"portrait-{position}-side", image_to_image, {"prompt": paragraphs(say["portraitSide"], name)}),
        Order(f"portrait-{position}-back", image_to_image, {"prompt": paragraphs(say["portraitBack"], name)}),
    )


def _shot_orders(position: int, plan: Breakdown, say: Mapping[str, str], style: str) -> ShotOrders:
    keyframes, parent = plan.keyframes[position], plan.parents[position]
    in_cast = {character.idx: place for place, character in enumerate(plan.cast)}

    def frame(which: str, description: str, visible: Sequence[int]) -> Keyframe:
        step_id, view = f"frame-{position}-{which}", f"The frame: {description}"
        if parent is not None:
            prompt = paragraphs(say["cinematicShotFraming"], view, parent.hint)
            return Keyframe(Order(step_id, image_to_image, {"prompt": prompt + style}))
        characters = [in_cast[idx] for idx in visible if idx in in_cast]
        legend = "\n".join(
            f"Images {3 * n + 1} to {3 * n + 3} show {plan.cast[character].identifier_in_scene}: front, side and back."
            for n, character in enumerate(characters)
        )
        prompt = paragraphs(say["cinematicShotFraming"], legend, view)
        return Keyframe(Order(step_id, text_to_image, {"prompt": prompt + style}), characters)

    frames = [frame("first", keyframes.ff_desc, keyframes.ff_vis_char_idxs)]
    if keyframes.variation_type != "small":
        frames.append(frame("last", keyframes.lf_desc, keyframes.lf_vis_char_idxs))
    action = tagged(motion=keyframes.motion_desc, sound=plan.shots[position].audio_desc)
    clip = Order(f"clip-{position}", image_to_video, {"prompt": paragraphs(say["i2vShotSingle"], action)})
    return ShotOrders(frames, parent.position if parent else None, clip)
