"""The default prompts. Image and video models take no system text, so theirs start the step's prompt instead."""

from collections.abc import Mapping
from types import MappingProxyType

from ...moves import paragraphs
from .._shots import SHOT_REPLY, SHOT_RULES

_CHARACTERS = """\
You are a casting director. List the characters in the SCRIPT, one entry for each real individual: merge names, \
nicknames and roles that mean the same one, and leave out crowds, passers-by and people who are only mentioned. If \
there is nobody, give an empty list.

idx: from 0, in order of appearance.
identifierInScene: the name that the script uses most, or a short role such as "Barista".
staticFeatures: what an artist needs to draw the body: species if not human, age, build, skin, face, hair and marks.
dynamicFeatures: clothes with their colours and materials, accessories, and anything carried.
isVisible: false for someone who is only heard, such as a narrator or a caller. Their features may be empty.

Keep every detail that the script gives. Where it is silent, invent ones that suit the story, and make the characters \
easy to tell apart by outline and colour. Describe only what can be seen: no personality, history or relationships.

Reply with JSON alone: {"characters": [{"idx": 0, "identifierInScene": "...", "staticFeatures": "...", \
"dynamicFeatures": "...", "isVisible": true}]}"""

_KEYFRAMES = """\
You are a cinematographer. A video model will film the SHOT from a still of its first frame, and perhaps one of its \
last. Describe both stills and the movement between them, adding no people or events.

ff_desc, lf_desc: the first and the last frame, each complete in itself and motionless, like a photograph: shot size \
and angle, place and light, and each person's position, pose, gaze and expression. Write "half out of the chair", \
not "stands up". The last frame is where the movement leaves things.
ff_vis_char_idxs, lf_vis_char_idxs: the idx in CHARACTERS of everyone visible in that frame, and nobody else.
motion_desc: the camera's movement, then the subjects'. The video model knows no names, so call people by what shows, \
such as "the woman in the red coat".
variation_type: "small" for expressions, gestures, speech and slight camera movement, which is most shots. "medium" \
if somebody enters, leaves or turns to face the camera. "large" if the composition changes altogether. Anything but \
"small" costs another image, so choose it only when the first frame cannot imply the last.

Reply with JSON alone: {"ff_desc": "...", "ff_vis_char_idxs": [0], "lf_desc": "...", "lf_vis_char_idxs": [0], \
"motion_desc": "...", "variation_type": "small"}"""

_CAMERAS = """\
You are a continuity supervisor. To keep the set and the cast the same across cuts, each camera's frames can be \
redrawn from the first frame of a parent shot. Give exactly one entry for each camera in CAMERAS.

cam_idx: the camera's number, as given.
parent_shot_idx: the number of an earlier shot, by another camera, whose opening view best contains this camera's: \
usually a wider one of the same place and people, and the most recent if several serve. It is null for the camera of \
the opening shot, and for one that shows a new place. Parents never form a circle.
parent_cam_idx: the camera of that shot, or null.
reason: one short sentence.
is_parent_fully_covers_child: true if all that this camera sees is in the parent's view, false if not, and null \
without a parent.
missing_info: what must be drawn that the parent does not show, such as a face seen only from behind. Otherwise null.

Reply with JSON alone: {"camera_parent_items": [{"cam_idx": 0, "parent_cam_idx": null, "parent_shot_idx": null, \
"reason": "...", "is_parent_fully_covers_child": null, "missing_info": null}]}"""

_UNCHANGED = (
    "Keep the face, hair, build, clothes, colours and art style exactly. One full-length figure in the same neutral "
    "pose, on the same blank background, with no lettering."
)

SCRIPT2VIDEO_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "characterExtraction": _CHARACTERS,
        "storyboardDesign": paragraphs(
            SHOT_RULES, "A shot may show a place or a thing, with nobody in it.", SHOT_REPLY
        ),
        "shotVisualDecomposition": _KEYFRAMES,
        "cameraTreeConstruction": _CAMERAS,
        "portraitFront": "A character reference: one figure, full length from head to feet, facing the camera with a "
        "neutral expression and arms relaxed. Soft, even light on a blank white background. No scenery or lettering.",
        "portraitSide": f"Show the character in the source image in exact side profile. {_UNCHANGED}",
        "portraitBack": f"Show the character in the source image from directly behind, face hidden. {_UNCHANGED}",
        "cinematicShotFraming": "One widescreen 16:9 film still, framed exactly as described below. From any attached "
        "images take only how the people and the place look, never their pose, framing or blank background. Each "
        "person appears once. No panels, borders, subtitles or lettering.",
        "i2vShotSingle": "One unbroken shot that begins on the start frame and, if there is an end frame, comes to "
        "rest on it. Faces, clothes, set and light stay as they are. Natural movement at real speed, with no cuts "
        "and no subtitles.",
        "i2vShotTransition": "Begin on the start frame as the first shot, then make one straight cut to the second "
        "shot. No dissolve, wipe or morph. The cast, light and colour grade are the same on both sides of the cut.",
    }
)
