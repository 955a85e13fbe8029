"""The media operations that narrated slides ask of their host."""

from collections.abc import Awaitable, Mapping, Sequence
from types import SimpleNamespace
from typing import Literal, Protocol, cast

from orchestral_core import AssetLike


class Probed(Protocol):
    @property
    def duration(self) -> float: ...


class SlideOps(Protocol):
    """What `orchestral_adapters.ffmpeg.FfmpegOps` offers. Times are in seconds."""

    def probe(self, asset_id: str, /) -> Awaitable[Probed]: ...
    def concat_audio(self, ids: Sequence[str], /, *, gap: float, lead: float, tail: float) -> Awaitable[AssetLike]: ...
    def still_to_video(self, image: str, audio: str, /, *, size: tuple[int, int]) -> Awaitable[AssetLike]: ...
    def concat_videos(self, ids: Sequence[str], /) -> Awaitable[AssetLike]: ...
    def create_subtitle_asset(self, srt: str, /) -> Awaitable[AssetLike]: ...
    def add_subtitles(self, video: str, subtitles: str, /, mode: Literal["soft"]) -> Awaitable[AssetLike]: ...


def as_object(ops: SlideOps) -> SlideOps:
    """A manifest's loader also accepts the operations as a mapping."""
    return cast(SlideOps, SimpleNamespace(**ops)) if isinstance(ops, Mapping) else ops
