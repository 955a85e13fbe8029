"""The output format of a video, and pure functions that build the filters and encoder settings to produce it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from ._limits import MAX_SIDE
from ._probe import MediaFile, VideoInfo

_LOWEST_RATE, _HIGHEST_RATE = Fraction(23), Fraction(60)
_ZOOM = 0.10
_TONE_MAP = "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,zscale=t=bt709:m=bt709:r=tv"


@dataclass(frozen=True)
class Canvas:
    """The size, frame rate and color matrix of an output video."""

    width: int
    height: int
    rate: Fraction
    matrix: str | None = "bt709"
    """`None` leaves the colors untagged, as they were in the source."""

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def frames_for(self, seconds: Fraction) -> int:
        """Return the fewest frames that last at least this long."""
        return max(1, math.ceil(seconds * self.rate - Fraction(1, 1000)))

    @property
    def safe_margins(self) -> tuple[int, int, int]:
        """The pixels to keep clear at the sides, top and bottom. Phone apps cover much of a portrait video."""
        side, top, bottom = (0.12, 0.14, 0.25) if self.height > 1.3 * self.width else (0.08, 0.08, 0.08)
        return math.ceil(self.width * side), math.ceil(self.height * top), math.ceil(self.height * bottom)

    @property
    def clock(self) -> list[str]:
        """Filters that set each frame's timestamp to its frame number."""
        return [f"settb={1 / self.rate}", "setpts=N"]

    def retime(self, start: Fraction, speed: Fraction) -> list[str]:
        """Return filters that play a video from `start` at `speed`, converted to this frame rate."""
        shift = ["settb=AVTB", f"setpts=(PTS-{float(start):.6f}/TB)/{float(speed):.8f}"] if start or speed != 1 else []
        return [*shift, f"fps={self.rate}:start_time=0:eof_action=pass"]

    @property
    def tags(self) -> str:
        colours = "bt709" if self.matrix else "unknown"
        return f"setparams=range=tv:colorspace={self.matrix or 'unknown'}:color_primaries={colours}:color_trc={colours}"

    @property
    def encoder(self) -> list[str]:
        """The encoder arguments.

        Files with the same canvas can be spliced, and cut at any frame, as B-frames are off.
        """
        return [
            *("-r", str(self.rate), "-c:v", "libx264", "-preset", "veryfast", "-crf", "20", "-bf", "0"),
            *("-x264-params", "stitchable=1:chromaloc=0"),
            *("-threads", "2"),  # the output depends on the thread count, so it must not vary by machine
            *("-map_metadata", "-1", "-map_chapters", "-1"),
        ]


@dataclass
class FilterGraph:
    """The inputs and the filter graph of one ffmpeg command. Its methods take and return labels such as `[v3]`."""

    inputs: list[Sequence[str]] = field(default_factory=list)
    chains: list[str] = field(default_factory=list)

    def input(self, arguments: Sequence[str], stream: int = 0) -> str:
        self.inputs.append(arguments)
        return f"[{len(self.inputs) - 1}:{stream}]"

    def chain(self, labels: str, *filters: str) -> str:
        output = f"[v{len(self.chains)}]"
        self.chains.append(f"{labels}{','.join(filters) or 'null'}{output}")
        return output

    def split(self, label: str) -> tuple[str, str]:
        one, other = f"[v{len(self.chains)}]", f"[w{len(self.chains)}]"
        self.chains.append(f"{label}split{one}{other}")
        return one, other

    def arguments(self, output: str) -> list[str]:
        inputs = (word for arguments in self.inputs for word in arguments)
        return [*inputs, "-filter_complex", ";".join(self.chains), "-map", output]


def canvas_for(clips: Sequence[MediaFile], seconds: Sequence[Fraction] = ()) -> Canvas:
    """Choose a canvas for the clips: the longest-shown aspect ratio at its largest size, and the highest frame rate.

    `seconds` is how long each clip is shown. By default, each is shown in full.
    """
    pictures = [clip.need_picture() for clip in clips]
    screen_time = Counter[float]()
    for picture, shown in zip(pictures, seconds or [clip.duration for clip in clips], strict=True):
        screen_time[_shape(picture)] += round(shown * 10)
    [(shape, _)] = screen_time.most_common(1)
    lead = max((picture for picture in pictures if _shape(picture) == shape), key=lambda picture: picture.height)
    shrink = min(Fraction(1), Fraction(MAX_SIDE, max(lead.width, lead.height)))
    width, height = (2 * math.ceil(side * shrink / 2) for side in (lead.width, lead.height))
    matrix = "bt709" if lead.hdr or lead.matrix == "bt2020" else lead.matrix
    return Canvas(width, height, playable_rate(max(picture.rate for picture in pictures)), matrix)


def playable_rate(rate: Fraction) -> Fraction:
    """Return the rate, multiplied or divided by a whole number so that it allows precise cuts and plays everywhere."""
    factor = Fraction(1, math.ceil(rate / _HIGHEST_RATE)) if rate > _LOWEST_RATE else math.ceil(_LOWEST_RATE / rate)
    return (rate * factor).limit_denominator(1001)


def fit_video(
    graph: FilterGraph,
    source: str,
    video: VideoInfo,
    canvas: Canvas,
    start: Fraction,
    speed: Fraction,
    fit: str,
    background: str | None,
) -> str:
    """Convert a video to the canvas's size, frame rate and colors, without stretching it."""
    # Order the filters so that dropped frames are never scaled, and repeated frames are scaled only once. In ffmpeg 5.1
    # an overlay loses the last frame's duration, so it cannot come before the timing.
    timing = canvas.retime(start, speed)
    is_timed_first = start or video.rate * speed > canvas.rate or video.alpha or fit == "blur"
    picture = graph.chain(source, *timing) if is_timed_first else source
    red, green, blue = bytes.fromhex((background or "#000000")[1:])
    if video.alpha:  # otherwise the colors of transparent pixels would show
        behind, picture = graph.split(graph.chain(picture, "format=rgba"))
        behind = graph.chain(behind, f"lutrgb=r={red}:g={green}:b={blue}:a=255")
        picture = graph.chain(behind + picture, "overlay=format=rgb", "format=rgb0")
    if video.hdr:
        picture = graph.chain(picture, _TONE_MAP)
    given = "bt709" if video.hdr else video.matrix or _usual_matrix(video.height if canvas.matrix else canvas.height)

    def scaled(width: int, height: int) -> list[str]:
        colours = to_canvas_colours(canvas).removeprefix("scale=")
        return [f"scale={width}:{height}:in_color_matrix={given}:{colours}", "format=yuv420p", "setsar=1"]

    across, down = Fraction(canvas.width, video.width), Fraction(canvas.height, video.height)
    width, height = (max(2, 2 * round(side * min(across, down) / 2)) for side in video.size)
    # Crop first, because a very thin video scaled to cover the canvas would be huge.
    kept = (float(scale / max(across, down)) for scale in (across, down))
    crop = "crop=min(iw\\,ceil(iw*{:.6f})+1):min(ih\\,ceil(ih*{:.6f})+1)".format(*kept)
    if (width, height) == canvas.size:
        picture = graph.chain(picture, *scaled(width, height))
    elif fit == "crop":
        picture = graph.chain(picture, crop, *scaled(*canvas.size))
    elif fit == "blur":
        behind, picture = graph.split(picture)
        small = (max(2, side // 16 * 2) for side in canvas.size)
        blur = [f"gblur=sigma={max(canvas.size) / 200:.2f}", f"scale={canvas.width}:{canvas.height}:flags=bilinear"]
        behind = graph.chain(behind, crop, *scaled(*small), *blur, "setsar=1")
        picture = graph.chain(behind + graph.chain(picture, *scaled(width, height)), "overlay=(W-w)/2:(H-h)/2")
    else:
        bars = f"pad={canvas.width}:{canvas.height}:-1:-1:0x{red:02x}{green:02x}{blue:02x}"
        picture = graph.chain(picture, *scaled(width, height), bars)
    return picture if is_timed_first else graph.chain(picture, *timing)


def as_shown(video: VideoInfo) -> list[str]:
    """Return filters that convert a frame to RGB with square pixels, keeping its transparency."""
    given = "bt709" if video.hdr else video.matrix or _usual_matrix(video.height)
    scale = f"scale={video.width}:{video.height}:in_color_matrix={given}:flags=bicubic+accurate_rnd+full_chroma_int"
    return [*[_TONE_MAP] * video.hdr, scale, f"format={'rgba' if video.alpha else 'rgb24'}", "setsar=1"]


def to_canvas_colours(canvas: Canvas) -> str:
    return f"scale=out_color_matrix={canvas.matrix or _usual_matrix(canvas.height)}:out_range=tv"


def repeat_still(canvas: Canvas) -> list[str]:
    """Return filters that convert a still's single frame, and then repeat it."""
    convert = [f"{to_canvas_colours(canvas)}:flags=bicubic+accurate_rnd", "format=yuv420p", "setsar=1"]
    return [*convert, "loop=loop=-1:size=1", *canvas.clock]


def zoom_filter(frames: int, skip: int) -> str:
    """Return a slow zoom with a slight pan. `perspective` interpolates, whereas `zoompan` rounds and so jitters."""
    lost = f"{_ZOOM}*(on+{skip})/{frames}"
    left, right, top, bottom = f"W*0.6*{lost}", f"W-W*0.4*{lost}", f"H*0.4*{lost}", f"H-H*0.6*{lost}"
    corners = ":".join([left, top, right, top, left, bottom, right, bottom])
    return f"perspective={corners}:interpolation=cubic:eval=frame"


def _shape(picture: VideoInfo) -> float:
    return round(picture.width / picture.height, 1)


def _usual_matrix(height: int) -> str:
    """Return the color matrix that players assume for an untagged video."""
    return "bt709" if height >= 720 else "smpte170m"
