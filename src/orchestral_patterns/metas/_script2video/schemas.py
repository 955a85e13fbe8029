"""The input and the output, and the shapes of the plans between them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from orchestral_core import Omittable, WireModel

from ...atomics._base import NonEmpty
from ...moves import LabelledVideo, ProductionOutput
from .._base import Confirm, MaxShots, Requirement, Style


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
