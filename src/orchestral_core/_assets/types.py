"""Assets as patterns name them: what a step produces, needs and is given."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field
from pydantic_core import Url

from .._base.schema import Maybe, Omittable, WireModel

AssetKind: TypeAlias = Literal["image", "audio", "video", "document", "data", "archive", "other"]

AssetId: TypeAlias = Annotated[str, Field(max_length=128)]
Usd: TypeAlias = Annotated[float, Field(ge=0)]


def _parses_as_url(url: str) -> str:
    Url(url)  # only as a check: a signed URL must keep its exact spelling
    return url


_AbsoluteUrl = Annotated[
    str, Field(max_length=2048, pattern=r"^[A-Za-z][A-Za-z0-9+.-]*:"), AfterValidator(_parses_as_url)
]


class Asset(WireModel):
    """A piece of media, named by its id."""

    model_config = ConfigDict(from_attributes=True)

    asset_id: AssetId
    modality: AssetKind
    url: Omittable[_AbsoluteUrl] = None
    cost: Omittable[Usd] = None


class ImageAsset(Asset):
    """A picture."""

    modality: Literal["image"]


class AudioAsset(Asset):
    """A sound."""

    modality: Literal["audio"]


class VideoAsset(Asset):
    """A clip."""

    modality: Literal["video"]


def produced_asset_shape(modality: Literal["image", "audio", "video"]) -> type[Asset]:
    """The schema of a produced asset of one modality."""
    shapes: dict[str, type[Asset]] = {"image": ImageAsset, "audio": AudioAsset, "video": VideoAsset}
    return shapes[modality]


class AssetLike(Protocol):
    """Anything that names an asset."""

    @property
    def asset_id(self) -> str: ...
    @property
    def modality(self) -> AssetKind: ...


class AssetNeed(WireModel):
    """A named slot through which a pattern takes media."""

    slot: str
    modality: AssetKind
    cardinality: Literal["single", "array"] = "single"
    required: bool = False
    description: Maybe[str] = None
    max: Maybe[int] = None


class ResolvedAssetRef(WireModel):
    """An asset in one of a pattern's slots."""

    model_config = ConfigDict(frozen=True)

    slot: str
    asset_id: str
    modality: AssetKind
    handle: Maybe[str] = None


SlotAssets: TypeAlias = Sequence[ResolvedAssetRef | Mapping[str, Any]] | Mapping[str, AssetLike | Sequence[AssetLike]]
"""Resolved refs, or the short form `{"source": asset}` or `{"reference": [a, b]}`."""


def to_asset_refs(assets: SlotAssets) -> list[ResolvedAssetRef]:
    """Either form of `SlotAssets` as resolved refs."""
    if not isinstance(assets, Mapping):
        return [ResolvedAssetRef.model_validate(ref) for ref in assets]
    refs = []
    for slot, given in assets.items():
        for item in given if isinstance(given, list | tuple) else [given]:
            asset = Asset.model_validate(item)
            refs.append(ResolvedAssetRef(slot=slot, asset_id=asset.asset_id, modality=asset.modality))
    return refs
