"""Labelled assets, whose label describes their role in a meta's output."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestral_core import Asset, AssetKind, OutputError


class LabelledAsset(Asset):
    """An asset, and its part in the result, such as `final-video`."""

    modality: Literal["image", "audio", "video"]
    label: Annotated[str, Field(max_length=64)]


class LabelledImage(LabelledAsset):
    """A labelled picture."""

    modality: Literal["image"]


class LabelledAudio(LabelledAsset):
    """A labelled sound."""

    modality: Literal["audio"]


class LabelledVideo(LabelledAsset):
    """A labelled clip."""

    modality: Literal["video"]


_SHAPES: dict[str, type[LabelledAsset]] = {"image": LabelledImage, "audio": LabelledAudio, "video": LabelledVideo}


def labelled_asset_shape(modality: Literal["image", "audio", "video"]) -> type[LabelledAsset]:
    """Return the model class for labelled assets of one modality, such as `LabelledImage`."""
    return _SHAPES[modality]


def label_asset(asset: Asset | Mapping[str, Any], modality: AssetKind, label: str) -> LabelledAsset:
    """Return a `LabelledAsset` with the id, `url` and `cost` of `asset`. Other fields are not copied."""
    fields = dict(asset) | {"modality": modality, "label": label}
    return _SHAPES.get(modality, LabelledAsset).model_validate(fields)


def first_asset(output: object, label: str) -> Asset:
    """Return the first asset of an output, which may be a model or JSON.

    Raises:
        OutputError: If the output has no assets. The message uses `label` to name the step.
    """
    for asset in assets_of(output):
        return Asset.model_validate(asset)
    raise OutputError(f"{label} returned no asset. Run it again, or use another model.", code="OUTPUT_HAS_NO_ASSET")


def first_asset_id(output: object, label: str) -> str:
    """Return the id of the first asset of an output. See `first_asset`."""
    return first_asset(output, label).asset_id


def asset_id_by_label(output: object, label: str, err_label: str) -> str:
    """Return the id of the output's first asset with this label.

    Raises:
        OutputError: If there is none. The message uses `err_label` to name the step.
    """
    for asset in assets_of(output):
        if _member(asset, "label") == label:
            return Asset.model_validate(asset).asset_id
    message = f"{err_label} returned no asset labelled {label!r}. Check which labels that pattern returns."
    raise OutputError(message, code="OUTPUT_HAS_NO_ASSET")


def assets_of(output: object) -> Sequence[object]:
    return _member(output, "assets") or ()


def _member(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
