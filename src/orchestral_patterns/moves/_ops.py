"""The media operations that a host gives to a meta.

Each takes asset ids and leaves its inputs untouched. All but the last return a new stored asset: an object with
`asset_id`, or JSON with `assetId`.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol, TypeAlias

from orchestral_core import AssetKind, RegistryError

ConcatVideos: TypeAlias = Callable[[list[str]], Awaitable[Any]]
"""Joins clips in order, whatever their sizes and rates."""

StillToVideo: TypeAlias = Callable[[str, str], Awaitable[Any]]
"""Holds a picture for the length of a sound."""

CreateSubtitleAsset: TypeAlias = Callable[[str], Awaitable[Any]]
"""Stores a SubRip document."""

RecordSessionAsset: TypeAlias = Callable[[str, str, AssetKind], Awaitable[Any]]
"""Enters an asset in a session's ledger, and returns something with its `handle`."""


class AddBackgroundAudio(Protocol):
    """Lays a track under a clip's sound, or in its place. With `extend`, the last frame is held until it ends."""

    def __call__(
        self, video: str, audio: str, /, *, mode: Literal["mix", "replace"] = ..., extend: bool = ...
    ) -> Awaitable[Any]: ...


class AddSubtitles(Protocol):
    """Adds subtitles as a selectable track (`soft`), or draws them into the picture (`hard`)."""

    def __call__(self, video: str, subtitles: str, /, *, mode: Literal["soft", "hard"] = ...) -> Awaitable[Any]: ...


def require_ops(pattern_id: str, **ops: object) -> None:
    """Refuse to build a meta that would find an operation missing after it has paid."""
    if missing := [name for name, op in ops.items() if not callable(op)]:
        message = f"{pattern_id} needs {', '.join(missing)}. Pass an async function for each, such as FfmpegOps has."
        raise RegistryError(message, code="HOST_OPERATION_MISSING", details={"missing": missing})
