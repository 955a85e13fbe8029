"""The media operations that a host gives to a meta.

The catalog's factories take them one by one, and the recipes as one `MediaOps`. Each takes asset ids and leaves its
inputs untouched. Those that make media return a new stored asset: an object with `asset_id`, or JSON with `assetId`.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Literal, Protocol, TypeAlias, cast

from pydantic.alias_generators import to_snake

from orchestral_core import AssetKind, AssetLike, RegistryError
from orchestral_core.timeline import Timeline

ConcatVideos: TypeAlias = Callable[[list[str]], Awaitable[Any]]
"""Joins clips in order, whatever their sizes and rates."""

StillToVideo: TypeAlias = Callable[[str, str], Awaitable[Any]]
"""Holds a picture for the length of a sound."""

CreateSubtitleAsset: TypeAlias = Callable[[str], Awaitable[Any]]
"""Stores a SubRip document."""

RecordSessionAsset: TypeAlias = Callable[[str, str, AssetKind], Awaitable[Any]]
"""Enters an asset in a session's ledger, and returns something with its `handle`."""


class AddBackgroundAudio(Protocol):
    """Lays a track under a clip's sound, or in its place. `extend` holds the last frame until it ends, or cuts it."""

    def __call__(
        self, video: str, audio: str, /, *, mode: Literal["mix", "replace"] = ..., extend: bool = ...
    ) -> Awaitable[Any]: ...


class AddSubtitles(Protocol):
    """Adds subtitles as a selectable track (`soft`), or draws them into the picture (`hard`)."""

    def __call__(self, video: str, subtitles: str, /, *, mode: Literal["soft", "hard"] = ...) -> Awaitable[Any]: ...


class ProbeResult(Protocol):
    """What `MediaOps.probe` found."""

    @property
    def duration(self) -> float: ...
    @property
    def width(self) -> int | None: ...
    @property
    def height(self) -> int | None: ...
    @property
    def has_audio(self) -> bool: ...


class MediaOps(Protocol):
    """What `orchestral_adapters.ffmpeg.FfmpegOps` offers. Times are in seconds."""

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
    """The operations as an object, which a manifest's loader may give as a mapping. A missing one is refused now."""
    given = SimpleNamespace(**{to_snake(name): op for name, op in ops.items()}) if isinstance(ops, Mapping) else ops
    require_ops(pattern_id, **{name: getattr(given, name, None) for name in names})
    return cast(MediaOps, given)


def require_ops(pattern_id: str, **ops: object) -> None:
    """Refuse to build a meta that would find an operation missing after it has paid."""
    if missing := [name for name, op in ops.items() if not callable(op)]:
        message = f"{pattern_id} needs {', '.join(missing)}. Pass an async function for each, such as FfmpegOps has."
        raise RegistryError(message, code="HOST_OPERATION_MISSING", details={"missing": missing})
