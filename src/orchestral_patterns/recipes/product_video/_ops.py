"""The media operations that a product video asks of its host."""

from collections.abc import Awaitable, Mapping, Sequence
from types import SimpleNamespace
from typing import Literal, Protocol, cast

from pydantic.alias_generators import to_snake

from orchestral_core import AssetLike
from orchestral_patterns.moves import require_ops

Size = tuple[int, int]


class Probed(Protocol):
    @property
    def duration(self) -> float: ...
    @property
    def width(self) -> int | None: ...
    @property
    def height(self) -> int | None: ...
    @property
    def has_audio(self) -> bool: ...


class ProductVideoOps(Protocol):
    """What `orchestral_adapters.ffmpeg.FfmpegOps` offers. Times are in seconds."""

    def probe(self, asset_id: str, /) -> Awaitable[Probed]: ...
    def concat_audio(
        self, ids: Sequence[str], /, *, gap: float = ..., lead: float = ..., tail: float = ...
    ) -> Awaitable[AssetLike]: ...
    def pan_and_zoom(self, image: str, seconds: float, /, *, size: Size) -> Awaitable[AssetLike]: ...
    def fit_video(
        self, video: str, /, *, size: Size, seconds: float, shape: Literal["pad", "crop"]
    ) -> Awaitable[AssetLike]: ...
    def add_background_audio(
        self, video: str, audio: str, /, mode: Literal["replace", "duck"], extend: bool = ...
    ) -> Awaitable[AssetLike]: ...
    def create_subtitle_asset(self, srt: str, /) -> Awaitable[AssetLike]: ...
    def add_subtitles(self, video: str, subtitles: str, /, mode: Literal["soft", "hard"]) -> Awaitable[AssetLike]: ...


def checked_ops(pattern_id: str, ops: ProductVideoOps, *names: str) -> ProductVideoOps:
    """The operations as an object, which a manifest's loader may give as a mapping. A missing one is refused now."""
    given = SimpleNamespace(**{to_snake(name): op for name, op in ops.items()}) if isinstance(ops, Mapping) else ops
    require_ops(pattern_id, **{name: getattr(given, name, None) for name in names})
    return cast(ProductVideoOps, given)
