"""Describes a video or audio edit as data.

`FfmpegOps.render` and the `meta_render-timeline` pattern turn a `Timeline` into a file. All times are in seconds.
`start` and `end` are positions in a source, while `at` and `until` are positions in the result.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, ConfigDict, Field

from ._assets.transcript import TranscriptSegment
from ._base.errors import InputError
from ._base.schema import Omittable, WireModel

__all__ = [
    "AudioFormat",
    "CaptionStyle",
    "Captions",
    "Clip",
    "MusicTrack",
    "Overlay",
    "Timeline",
    "Title",
    "Transition",
    "VoiceTrack",
    "timeline_error",
]

AudioFormat: TypeAlias = Literal["mp3", "m4a", "opus", "flac", "wav"]
"""The audio file formats that can be written."""

CaptionStyle: TypeAlias = Literal["plain", "boxed", "highlight", "word"]
"""How captions look: outlined text, text on a dark box, lines with the spoken word highlighted, or one large word."""

_Source = Annotated[
    str,
    Field(min_length=1, max_length=128, description="The media to use."),
    BeforeValidator(lambda source: getattr(source, "asset_id", source)),
]
_Time = Annotated[float, Field(ge=0, le=1e6)]
_Length = Annotated[float, Field(gt=0, le=1e6)]
_Color = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
_Volume = Annotated[float, Field(ge=0, le=10, description="A factor. 0 is silent.")]
_Speed = Annotated[float, Field(ge=0.25, le=4, description="A factor. The pitch is kept.")]
_At = Annotated[_Time, Field(description="When it begins, in the result.")]
_Until = Annotated[Omittable[_Length], Field(description="When it ends, in the result. By default with the result.")]
_Side = Annotated[int, Field(ge=2, le=8192, multiple_of=2)]
_Row = Literal["top", "center", "bottom"]


class _Strict(WireModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Trimmed(_Strict):
    start: Annotated[_Time, Field(description="Where to begin, in the source.")] = 0
    end: Annotated[Omittable[_Length], Field(description="Where to stop, in the source.")] = None
    volume: _Volume = 1


class Transition(_Strict):
    """How a clip begins. A `crossfade` overlaps the clip before it; a `fade` goes through black, with no overlap."""

    kind: Literal["cut", "crossfade", "fade"] = "crossfade"
    seconds: Annotated[float, Field(gt=0, le=10)] = 0.5


class Clip(_Trimmed):
    """A video, a still picture, or with no `source` a plain background."""

    source: Omittable[_Source] = None
    seconds: Annotated[
        Omittable[_Length], Field(description="How long it is shown. A still needs it. A video is cut or held to it.")
    ] = None
    speed: _Speed = 1
    fit: Annotated[
        Literal["pad", "crop", "blur"], Field(description="For another shape: add bars, crop, or fill with a blur.")
    ] = "pad"
    zoom: Annotated[bool, Field(description="Move slowly into the picture.")] = False
    background: Annotated[Omittable[_Color], Field(description="Behind bars and clear parts, as #rrggbb.")] = None
    transition: Omittable[Transition] = None
    keep_subtitles: Annotated[bool, Field(description="Carry its subtitle tracks into the result.")] = True


class Overlay(_Strict):
    """A picture, such as a logo, or a silent video over the clips. It keeps its transparency."""

    source: _Source
    position: Literal[
        "top-left", "top", "top-right", "left", "center", "right", "bottom-left", "bottom", "bottom-right"
    ] = "top-right"
    size: Annotated[float, Field(gt=0, le=1, description="The share of the frame's sides that it fits in.")] = 0.15
    margin: Annotated[
        Omittable[Annotated[float, Field(ge=0, le=0.5)]],
        Field(description="From the edges, as a share of the short side. By default it is inside the safe area."),
    ] = None
    opacity: Annotated[float, Field(ge=0, le=1)] = 1
    at: _At = 0
    until: _Until = None


class Title(_Strict):
    """Plain text over the picture, wrapped and if need be made smaller to fit the safe area."""

    text: Annotated[str, Field(min_length=1, max_length=500)]
    position: _Row = "center"
    size: Annotated[float, Field(ge=0.02, le=0.5, description="A line's height, as a share of the short side.")] = 0.12
    color: _Color = "#ffffff"
    at: _At = 0
    until: _Until = None


class VoiceTrack(_Trimmed):
    """A piece of speech. It is levelled against the other pieces, and never cut off: the picture is held for it."""

    source: _Source
    at: Annotated[Omittable[_Time], Field(description="When it begins. By default after the piece before it.")] = None
    gap: Annotated[_Time, Field(description="The pause before it, if it has no `at`.")] = 0
    speed: _Speed = 1


class MusicTrack(_Trimmed):
    """Music under the rest. It fades out where it is cut."""

    source: _Source
    at: _At = 0
    until: _Until = None
    loop: Annotated[bool, Field(description="Repeat it if it is too short.")] = True
    duck: Annotated[bool, Field(description="Keep it under the voices and the clips' own sound.")] = True


class Captions(_Strict):
    """Captions from one of `cues`, `words` and `source`. Their times are times in the result."""

    cues: Annotated[Omittable[list[TranscriptSegment]], Field(description="Timed sentences, as plain text.")] = None
    words: Annotated[Omittable[Sequence[TranscriptSegment]], Field(description="Timed words, as plain text.")] = None
    source: Annotated[Omittable[_Source], Field(description="A SubRip, WebVTT or ASS file.")] = None
    mode: Annotated[Literal["hard", "soft"], Field(description="Drawn into the picture, or as a track.")] = "hard"
    style: CaptionStyle = "plain"
    position: _Row = "bottom"
    color: _Color = "#ffffff"
    highlight_color: _Color = "#ffd60a"


class Timeline(_Strict):
    """Clips in a row, with what is drawn over them and heard under them. With no clips, the result is sound alone."""

    clips: Annotated[list[Clip], Field(max_length=2000)] = []  # noqa: RUF012
    overlays: Annotated[list[Overlay], Field(max_length=32)] = []  # noqa: RUF012
    titles: Annotated[list[Title], Field(max_length=2000)] = []  # noqa: RUF012
    voices: Annotated[list[VoiceTrack], Field(max_length=5000)] = []  # noqa: RUF012
    music: Annotated[list[MusicTrack], Field(max_length=32)] = []  # noqa: RUF012
    captions: Omittable[Captions] = None
    width: Annotated[Omittable[_Side], Field(description="With `height`. By default the size of the videos.")] = None
    height: Omittable[_Side] = None
    fps: Omittable[Annotated[float, Field(ge=1, le=120)]] = None
    tail: Annotated[_Time, Field(description="The least time between the last voice and the end.")] = 0
    fade_out: Annotated[_Time, Field(description="The length of a fade to black and silence at the end.")] = 0
    loudness: Annotated[
        Annotated[float, Field(ge=-40, le=-9)] | None, Field(description="The target in LUFS, or null for none.")
    ] = -16
    audio_format: Annotated[AudioFormat, Field(description="The file type, if there are no clips.")] = "mp3"

    def map_sources(self, replace: Callable[[str, tuple[str | int, ...]], str]) -> Self:
        """Return a copy with each `source` replaced by `replace(source, path)`, where `path` locates the field."""

        def mapped(part: Any, *path: str | int) -> Any:
            is_sourced = part is not None and part.source is not None
            return part.model_copy(update={"source": replace(part.source, (*path, "source"))}) if is_sourced else part

        lists = {
            name: [mapped(part, name, index) for index, part in enumerate(getattr(self, name))]
            for name in ("clips", "overlays", "voices", "music")
        }
        return self.model_copy(update={**lists, "captions": mapped(self.captions, "captions")})


def timeline_error(path: tuple[str | int, ...], problem: str, code: str = "TIMELINE_INVALID") -> InputError:
    """Build the error for a field that cannot be rendered. Its path starts the message, and is in `details["path"]`."""
    return InputError(f"{'.'.join(map(str, path)) or 'timeline'}: {problem}", code=code, details={"path": list(path)})
