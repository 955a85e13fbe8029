"""Splits a scene into shots, which is the first step of both the storyboard and script2video."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from orchestral_core import OutputError

from ..moves import UnusableReply, without_reasoning

SHOT_RULES = """\
You are a film director cutting one SCENE into shots. Use as few as tell it well, and never more than MAX_SHOTS. Cover \
the scene from start to end, add no events, and follow the REQUIREMENT if one is given. Establish the place with a \
wide shot, then move closer as the feeling rises. Keep each person on the same side of the frame from shot to shot. A \
shot is one unbroken action of about five seconds, with at most one line of dialogue.

idx: the shot's position, from 0. is_last: true only for the final shot.
cam_idx: the camera set-up, from 0. Reuse a number whenever position, angle and framing are the same.
visual_desc: what is seen, for an artist who has read neither the scene nor the other shots: shot size and angle, \
place and light, where each person is and which way they face, and what they do. Show feelings as expressions and \
gestures. Never write "as before" or "the same room".
audio_desc: sound effects, and dialogue as speaker, tone and exact words. Leave it empty for silence.

In visual_desc, write each visible character's name in angle brackets, as <Name>, spelled exactly as in CHARACTERS. \
Use angle brackets for nothing else, and do not name anyone who is out of frame."""

SHOT_REPLY = """\
Unless another format is asked for, reply with JSON alone:
{"storyboard": [{"idx": 0, "is_last": false, "cam_idx": 0, "visual_desc": "...", "audio_desc": "..."}]}"""

ROOM_FOR_SHOTS = {"maxOutputTokens": 8192}

AS_XML = """\
Do not answer in JSON. Write one element like this for each shot, with nothing escaped:
<shot><idx>0</idx><is_last>false</is_last><cam_idx>0</cam_idx>\
<visual_desc>...</visual_desc><audio_desc>...</audio_desc></shot>"""


class Shot(BaseModel):
    """One shot of a scene."""

    idx: int
    is_last: bool
    cam_idx: int
    visual_desc: str
    audio_desc: str


class ShotList(BaseModel):
    storyboard: Annotated[list[Shot], Field(min_length=1)]


def refuse_over_cap(shots: Sequence[Shot], cap: int, code: str) -> None:
    """Raise if the plan has too many shots. Truncating it instead would drop the end of the scene."""
    if len(shots) > cap:
        message = f"the plan has {len(shots)} shots, and maxShots is {cap}. Raise it, or shorten the scene."
        raise OutputError(message, code=code, details={"shots": len(shots), "maxShots": cap})


def read_xml_shots(text: str) -> list[Shot]:
    """Parse the `<shot>` elements of a reply. An XML parser would reject the `<Name>` tags inside them."""
    elements = [piece.partition("<shot>") for piece in without_reasoning(text).split("</shot>")[:-1]]
    shots = [
        Shot(
            idx=_number(shot, "idx"),
            is_last=_field(shot, "is_last") == "true",
            cam_idx=_number(shot, "cam_idx"),
            visual_desc=_field(shot, "visual_desc"),
            audio_desc=_field(shot, "audio_desc"),
        )
        for _, opened, shot in elements
        if opened
    ]
    if not shots:
        raise UnusableReply("the reply has no <shot> element.")
    return shots


def _field(shot: str, name: str) -> str:
    text, closed, _ = shot.partition(f"<{name}>")[2].partition(f"</{name}>")
    return text.strip() if closed else ""


def _number(shot: str, name: str) -> int:
    try:
        number = float(_field(shot, name) or 0)
    except ValueError:
        number = None
    if number is None or not number.is_integer():
        raise UnusableReply(f"a shot's <{name}> is not a whole number.")
    return int(number)
