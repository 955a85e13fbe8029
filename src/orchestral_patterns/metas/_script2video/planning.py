"""Breaks a script down into a cast, shots, and the parent shot that each shot's frames are based on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from orchestral_core import Omittable, WireModel, parallel

from ...atomics._base import NonEmpty
from ...moves import LabelledVideo, Production, ProductionOutput, UnusableReply, tagged
from .._base import Confirm, MaxShots, Requirement, Style
from .._shots import ROOM_FOR_SHOTS, Shot, ShotList, refuse_over_cap

_BEYOND = "This view reaches beyond the source image: extend the setting to match it."


class Character(WireModel):
    """Somebody in the script."""

    idx: int
    identifier_in_scene: Annotated[str, Field(description="The name that the script uses.")]
    static_features: Annotated[str, Field(description="Age, build, face and hair.")]
    dynamic_features: Annotated[str, Field(description="Clothes, and what they carry.")]
    is_visible: Annotated[bool, Field(description="False for a voice that is never seen.")]


class Script2VideoInput(WireModel):
    """The scene to film."""

    scene_script: Annotated[NonEmpty, Field(description="One scene, with its action and dialogue.")]
    style: Style = None
    user_requirement: Requirement = None
    characters: Annotated[
        Omittable[list[Character]], Field(description="The cast. If omitted, it is read from the script.")
    ] = None
    max_shots: MaxShots = 12
    transition_mode: Annotated[
        Literal["none", "between-shots"], Field(description="Whether to film a further clip between shots.")
    ] = "none"
    confirm_before_render: Confirm = True


class Script2VideoOutput(ProductionOutput):
    """The `final-video`. If the plan was declined there is none, and `shotCount` is 0."""

    assets: list[LabelledVideo]
    shot_count: Annotated[int, Field(ge=0)]


class Cast(BaseModel):
    characters: list[Character]


class Keyframes(BaseModel):
    ff_desc: str
    ff_vis_char_idxs: list[int]
    lf_desc: str
    lf_vis_char_idxs: list[int]
    motion_desc: str
    variation_type: Literal["large", "medium", "small"]


class Camera(BaseModel):
    cam_idx: int
    parent_cam_idx: int | None
    parent_shot_idx: int | None
    reason: str | None = None
    is_parent_fully_covers_child: bool | None
    missing_info: str | None = None


class CameraTree(BaseModel):
    camera_parent_items: list[Camera]


@dataclass(frozen=True)
class Parent:
    """The position of a parent shot, and a hint about what a frame based on it must add."""

    position: int
    hint: str | None


def parents_of(shots: Sequence[Shot], tree: CameraTree) -> list[Parent | None]:
    """Return each shot's parent. Raises `UnusableReply` if the camera tree is incomplete or has a cycle."""
    counts = Counter(camera.cam_idx for camera in tree.camera_parent_items)
    if repeated := [index for index, count in counts.items() if count > 1]:
        message = f"the cameras {repeated} have several entries, and each needs exactly one."
        raise UnusableReply(message, code="SCRIPT2VIDEO_CAMERA_TREE_DUPLICATE")
    cameras = {camera.cam_idx: camera for camera in tree.camera_parent_items}
    if missing := sorted({shot.cam_idx for shot in shots} - cameras.keys()):
        message = f"the cameras {missing} have no entry, and each needs exactly one."
        raise UnusableReply(message, code="SCRIPT2VIDEO_CAMERA_TREE_INCOMPLETE")

    parents = [_parent(shots, position, cameras[shot.cam_idx]) for position, shot in enumerate(shots)]
    try:
        TopologicalSorter({child: [parent.position] for child, parent in enumerate(parents) if parent}).prepare()
    except CycleError as error:
        circle = sorted({shots[position].idx for position in error.args[1]})
        message = f"the shots {circle} are their own ancestors. The camera of one of them needs a null parent."
        raise UnusableReply(message, code="SCRIPT2VIDEO_CAMERA_TREE_CIRCULAR") from None
    return parents


def _parent(shots: Sequence[Shot], position: int, camera: Camera) -> Parent | None:
    if camera.parent_shot_idx is None:
        return None
    named = [other for other, shot in enumerate(shots) if shot.idx == camera.parent_shot_idx]
    if not named:
        message = f"camera {camera.cam_idx} has the parent shot {camera.parent_shot_idx}, which does not exist."
        raise UnusableReply(message, code="SCRIPT2VIDEO_CAMERA_TREE_UNKNOWN_PARENT")
    # A model may give two shots the same number. Assume that it means the closest earlier one.
    parent = max((other for other in named if other < position), default=named[-1])
    if camera.missing_info and camera.missing_info.strip():
        return Parent(parent, f"Add what the source image lacks: {camera.missing_info}")
    return Parent(parent, _BEYOND if camera.is_parent_fully_covers_child is False else None)


@dataclass(frozen=True)
class Breakdown:
    """The visible cast, and parallel lists of the shots, their keyframes and their parents."""

    cast: Sequence[Character]
    shots: Sequence[Shot]
    keyframes: Sequence[Keyframes]
    parents: Sequence[Parent | None]


async def break_down(work: Production, say: Mapping[str, str], input: Script2VideoInput) -> Breakdown:
    characters = input.characters
    if characters is None:
        script = tagged(script=input.scene_script)
        characters = (await work.plan("characters", Cast, system=say["characterExtraction"], prompt=script)).characters
    cast = [character for character in characters if character.is_visible]

    brief = tagged(
        scene=input.scene_script,
        characters="\n".join(map(_introduce, characters)),
        requirement=input.user_requirement,
        max_shots=input.max_shots,
    )
    design = await work.plan(
        "shots",
        ShotList,
        system=say["storyboardDesign"],
        prompt=brief,
        verify=lambda plan: refuse_over_cap(plan.storyboard, input.max_shots, "SCRIPT2VIDEO_SHOT_CAP_EXCEEDED"),
        options=ROOM_FOR_SHOTS,
    )
    shots = design.storyboard

    dressed = "\n".join(f"{_introduce(character)} Wearing: {character.dynamic_features}" for character in cast)
    keyframes, tree = await parallel(
        parallel(
            work.plan(
                f"keyframes-{position}",
                Keyframes,
                system=say["shotVisualDecomposition"],
                prompt=tagged(shot=shot.visual_desc, characters=dressed or "Nobody."),
            )
            for position, shot in enumerate(shots)
        ),
        work.plan(
            "cameras",
            CameraTree,
            system=say["cameraTreeConstruction"],
            prompt=tagged(cameras=_by_camera(shots)),
            verify=lambda tree: parents_of(shots, tree),
        ),
    )
    return Breakdown(cast, shots, keyframes, parents_of(shots, tree))


def _introduce(character: Character) -> str:
    return f"idx {character.idx}, <{character.identifier_in_scene}>: {character.static_features}"


def _by_camera(shots: Sequence[Shot]) -> str:
    lines = []
    for camera in sorted({shot.cam_idx for shot in shots}):
        lines.append(f"Camera {camera}")
        lines += [f"  Shot {shot.idx}: {shot.visual_desc}" for shot in shots if shot.cam_idx == camera]
    return "\n".join(lines)
