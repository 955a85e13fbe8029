"""From the script to a breakdown that says everything there is to render."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestral_core import parallel

from ...moves import Production, tagged
from .._shots import ROOM_FOR_SHOTS, Shot, ShotList, refuse_over_cap
from .cameras import Parent, parents_of
from .schemas import CameraTree, Cast, Character, Keyframes, Script2VideoInput


@dataclass(frozen=True)
class Breakdown:
    """The visible cast and, by position, each shot with its keyframes and its parent."""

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
