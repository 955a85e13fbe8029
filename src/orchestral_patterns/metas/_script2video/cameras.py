"""Which shot's first frame each shot is redrawn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ...moves import UnusableReply
from .._shots import Shot
from .schemas import Camera, CameraTree

_BEYOND = "This view reaches beyond the source image: extend the setting to match it."


@dataclass(frozen=True)
class Parent:
    """A shot, by its position, and what a frame that is redrawn from it must add."""

    position: int
    hint: str | None


def parents_of(shots: Sequence[Shot], tree: CameraTree) -> list[Parent | None]:
    """Each shot's parent. Raises `UnusableReply` unless the cameras in use form a forest."""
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
    # A model may give two shots one number. Then the latest earlier one is meant.
    parent = max((other for other in named if other < position), default=named[-1])
    if camera.missing_info and camera.missing_info.strip():
        return Parent(parent, f"Add what the source image lacks: {camera.missing_info}")
    return Parent(parent, _BEYOND if camera.is_parent_fully_covers_child is False else None)
