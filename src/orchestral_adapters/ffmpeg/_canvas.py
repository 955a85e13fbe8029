"""The format of a result, and the filters and encoder settings that bring a picture to it. Pure functions."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from ._limits import MAX_SIDE
from ._probe import Clip, VideoInfo

_LOWEST_RATE, _HIGHEST_RATE = Fraction(23), Fraction(60)
_TONE_MAP = "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,zscale=t=bt709:m=bt709:r=tv"


@dataclass(frozen=True)
class Canvas:
    """The size, frame rate and colour matrix of a result."""

    width: int
    height: int
    rate: Fraction
    matrix: str | None = "bt709"
    """`None` leaves the colours untagged, as their source did."""

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def frames_for(self, seconds: Fraction) -> int:
        """The fewest frames that last that long."""
        return max(1, math.ceil(seconds * self.rate - Fraction(1, 1000)))


def canvas_for(clips: Sequence[Clip]) -> Canvas:
    """The shape that is on screen longest, at the largest size that it comes in, and the highest frame rate."""
    pictures = [clip.need_picture() for clip in clips]
    screen_time = Counter[float]()
    for clip, picture in zip(clips, pictures, strict=True):
        screen_time[_shape(picture)] += round(clip.duration * 10)
    [(shape, _)] = screen_time.most_common(1)
    lead = max((picture for picture in pictures if _shape(picture) == shape), key=lambda picture: picture.height)
    shrink = min(Fraction(1), Fraction(MAX_SIDE, max(lead.width, lead.height)))
    width, height = (2 * math.ceil(side * shrink / 2) for side in (lead.width, lead.height))
    matrix = "bt709" if lead.hdr or lead.matrix == "bt2020" else lead.matrix
    return Canvas(width, height, playable_rate(max(picture.rate for picture in pictures)), matrix)


def playable_rate(rate: Fraction) -> Fraction:
    """The rate, or a whole multiple or part of it that is fine enough to cut by and that every player shows."""
    factor = Fraction(1, math.ceil(rate / _HIGHEST_RATE)) if rate > _LOWEST_RATE else math.ceil(_LOWEST_RATE / rate)
    return (rate * factor).limit_denominator(1001)


def fit_filters(picture: VideoInfo, canvas: Canvas, *, crop: bool = False) -> list[str]:
    """Bring a picture to the canvas without stretching it, and hold its last frame for ever."""
    filters = []
    if picture.alpha:
        filters.append("format=rgba,premultiply=inplace=1,format=rgb0")  # or hidden colours would show
    if picture.hdr:
        filters.append(_TONE_MAP)
    width, height = canvas.size
    scale = (max if crop else min)(Fraction(width, picture.width), Fraction(height, picture.height))
    if crop:  # first, since a sliver that is scaled to cover the canvas would be huge
        kept = (float(width / scale / picture.width), float(height / scale / picture.height))
        filters.append("crop=min(iw\\,ceil(iw*{:.6f})+1):min(ih\\,ceil(ih*{:.6f})+1)".format(*kept))
    else:
        width, height = (max(2, 2 * round(side * scale / 2)) for side in (picture.width, picture.height))
    made = canvas.matrix or _usual_matrix(canvas.height)
    given = "bt709" if picture.hdr else picture.matrix or (_usual_matrix(picture.height) if canvas.matrix else made)
    filters.append(f"scale={width}:{height}:in_color_matrix={given}:out_color_matrix={made}:out_range=tv")
    filters += ["format=yuv420p", f"pad={canvas.width}:{canvas.height}:-1:-1", "setsar=1"]
    return [*filters, f"fps={canvas.rate}:start_time=0:eof_action=pass", "tpad=stop=-1:stop_mode=clone"]


def encoder(canvas: Canvas, filters: Sequence[str], frames: int) -> list[str]:
    """Output arguments. Files made for one canvas can be spliced, and cut after any frame: there are no B-frames."""
    colours = "bt709" if canvas.matrix else "unknown"
    tags = f"setparams=range=tv:colorspace={canvas.matrix or 'unknown'}:color_primaries={colours}:color_trc={colours}"
    return [
        *("-vf", ",".join([*filters, f"trim=end_frame={frames}", tags]), "-r", str(canvas.rate)),
        *("-c:v", "libx264", "-preset", "veryfast", "-crf", "20", "-bf", "0"),
        *("-x264-params", "stitchable=1:chromaloc=0"),
        *("-threads", "2"),  # the bytes depend on the number, so it must not follow the machine
        *("-map_metadata", "-1", "-map_chapters", "-1"),
    ]


def _shape(picture: VideoInfo) -> float:
    return round(picture.width / picture.height, 1)


def _usual_matrix(height: int) -> str:
    """What players assume of a picture without a tag."""
    return "bt709" if height >= 720 else "smpte170m"
