"""The types that describe the assets a pattern needs, receives and produces."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field
from pydantic_core import Url

from .._base.schema import Maybe, Omittable, WireModel

AssetKind: TypeAlias = Literal["image", "audio", "video", "document", "data", "archive", "other"]
"""The broad type of an asset, also called its modality."""

AssetId: TypeAlias = Annotated[str, Field(max_length=128)]
"""A string field that holds an asset id."""
Usd: TypeAlias = Annotated[float, Field(ge=0)]
"""A non-negative amount of US dollars."""


def _parses_as_url(url: str) -> str:
    Url(url)  # validate only, because a signed URL must keep its exact spelling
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
    """Return the model class for assets of one modality: `ImageAsset`, `AudioAsset` or `VideoAsset`."""
    shapes: dict[str, type[Asset]] = {"image": ImageAsset, "audio": AudioAsset, "video": VideoAsset}
    return shapes[modality]


class AssetLike(Protocol):
    """Any object with an `asset_id` and a `modality`."""

    @property
    def asset_id(self) -> str: ...
    @property
    def modality(self) -> AssetKind: ...


class AssetNeed(WireModel):
    """Declares a slot, which is a named input through which a pattern receives media.

    ```python
    source = AssetNeed(slot="source", modality="image", required=True)
    ```
    """

    slot: str
    modality: AssetKind
    cardinality: Literal["single", "array"] = "single"
    """Whether the slot accepts one asset or several."""
    required: bool = False
    description: Maybe[str] = None
    max: Maybe[int] = None
    """The maximum number of assets in an `array` slot."""


class ResolvedAssetRef(WireModel):
    """An asset that has been assigned to one of a pattern's slots."""

    model_config = ConfigDict(frozen=True)

    slot: str
    asset_id: str
    modality: AssetKind
    handle: Maybe[str] = None


SlotAssets: TypeAlias = Sequence[ResolvedAssetRef | Mapping[str, Any]] | Mapping[str, AssetLike | Sequence[AssetLike]]
"""Assets for a pattern's slots.

Either a mapping such as `{"source": asset}` or `{"reference": [a, b]}`, or a sequence of `ResolvedAssetRef`.
"""


def to_asset_refs(assets: SlotAssets) -> list[ResolvedAssetRef]:
    """Convert either form of `SlotAssets` to a list of `ResolvedAssetRef`."""
    if not isinstance(assets, Mapping):
        return [ResolvedAssetRef.model_validate(ref) for ref in assets]
    refs = []
    for slot, given in assets.items():
        for item in given if isinstance(given, list | tuple) else [given]:
            asset = Asset.model_validate(item)
            refs.append(ResolvedAssetRef(slot=slot, asset_id=asset.asset_id, modality=asset.modality))
    return refs
