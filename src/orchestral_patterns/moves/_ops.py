"""The types of the media operations that an application provides to a meta.

The catalog's factories take the operations individually, and the recipes take them as one `MediaOps` object. Each
operation takes asset ids and never modifies its inputs. Those that create media return a new stored asset, as an object
with `asset_id` or as JSON with `assetId`.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Literal, Protocol, TypeAlias, cast

from pydantic.alias_generators import to_snake

from orchestral_core import AssetKind, AssetLike, RegistryError
from orchestral_core.timeline import Timeline

ConcatVideos: TypeAlias = Callable[[list[str]], Awaitable[Any]]
"""An operation that joins clips in order, even if their sizes and frame rates differ."""

StillToVideo: TypeAlias = Callable[[str, str], Awaitable[Any]]
"""An operation that makes a clip from an image and an audio track, lasting as long as the audio."""

CreateSubtitleAsset: TypeAlias = Callable[[str], Awaitable[Any]]
"""An operation that stores the text of a SubRip document as an asset."""

RecordSessionAsset: TypeAlias = Callable[[str, str, AssetKind], Awaitable[Any]]
"""An operation that adds an asset to a session, and returns an object or a mapping with its `handle`."""


class AddBackgroundAudio(Protocol):
    """An operation that mixes an audio track into a clip, or replaces the clip's sound with it.

    If the track is longer than the clip, `extend=True` holds the last frame until it ends. Otherwise the track is cut.
    """

    def __call__(
        self, video: str, audio: str, /, *, mode: Literal["mix", "replace"] = ..., extend: bool = ...
    ) -> Awaitable[Any]: ...


class AddSubtitles(Protocol):
    """An operation that adds subtitles as a selectable track (`soft`), or burns them into the picture (`hard`)."""

    def __call__(self, video: str, subtitles: str, /, *, mode: Literal["soft", "hard"] = ...) -> Awaitable[Any]: ...


class ProbeResult(Protocol):
    """The result of `MediaOps.probe`."""

    @property
    def duration(self) -> float: ...
    @property
    def width(self) -> int | None: ...
    @property
    def height(self) -> int | None: ...
    @property
    def has_audio(self) -> bool: ...


class MediaOps(Protocol):
    """The media operations that the recipes use. `orchestral_adapters.ffmpeg.FfmpegOps` implements them.

    Times are in seconds.
    """

    def probe(self, asset_id: str, /) -> Awaitable[ProbeResult]: ...
    def find_faults(self, asset_id: str, /) -> Awaitable[Sequence[str]]: ...
    def render(self, timeline: Timeline, /) -> Awaitable[AssetLike]: ...
    def concat_audio(
        self, ids: Sequence[str], /, *, gap: float, lead: float, tail: float, loudness: float
    ) -> Awaitable[AssetLike]: ...
    def concat_videos(self, ids: Sequence[str], /) -> Awaitable[AssetLike]: ...
    def still_to_video(self, image: str, audio: str, /, *, size: tuple[int, int]) -> Awaitable[AssetLike]: ...
    def create_subtitle_asset(self, srt: str, /) -> Awaitable[AssetLike]: ...
    def add_subtitles(self, video: str, subtitles: str, /, mode: Literal["soft", "hard"]) -> Awaitable[AssetLike]: ...


def checked_ops(pattern_id: str, ops: MediaOps, *names: str) -> MediaOps:
    """Return `ops` as an object, converting it if a manifest loader passed a mapping.

    Raises:
        RegistryError: If any of the operations in `names` is missing.
    """
    given = SimpleNamespace(**{to_snake(name): op for name, op in ops.items()}) if isinstance(ops, Mapping) else ops
    require_ops(pattern_id, **{name: getattr(given, name, None) for name in names})
    return cast(MediaOps, given)


def require_ops(pattern_id: str, **ops: object) -> None:
    """Raise `RegistryError` if any of the keyword arguments is not callable.

    Call it in a meta's factory, so that a missing operation is found before a job has paid for anything.
    """
    if missing := [name for name, op in ops.items() if not callable(op)]:
        message = (
            f"{pattern_id} needs {', '.join(missing)}. Pass an async function for each, such as those of FfmpegOps."
        )
        raise RegistryError(message, code="HOST_OPERATION_MISSING", details={"missing": missing})
