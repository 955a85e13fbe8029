"""The catalog as a pattern package: its manifest, and one call that registers all of it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic.alias_generators import to_snake

from orchestral_core import (
    AssetKind,
    AssetRecord,
    AssetStore,
    ManifestError,
    ManifestResult,
    NewAsset,
    Pattern,
    PatternRegistry,
)

from . import atomics, metas
from .plan import PLAN_PATTERN_ID, create_plan_meta

__all__ = ["FIRST_PARTY_PATTERN_IDS", "MANIFEST", "FirstPartyPatternIds", "register_catalog"]


class _Listing(NamedTuple):
    id: str
    factory: Callable[..., Pattern]
    ops: Sequence[str] = ()
    """In the order of the factory's arguments."""

    @property
    def export(self) -> str:
        return f"{self.factory.__name__}_from_ops"


_ATOMICS = (
    _Listing(atomics.TEXT_TO_IMAGE_PATTERN_ID, atomics.create_text_to_image_pattern),
    _Listing(atomics.IMAGE_TO_IMAGE_PATTERN_ID, atomics.create_image_to_image_pattern),
    _Listing(atomics.IMAGE_TO_TEXT_PATTERN_ID, atomics.create_image_to_text_pattern),
    _Listing(atomics.TEXT_TO_VIDEO_PATTERN_ID, atomics.create_text_to_video_pattern),
    _Listing(atomics.IMAGE_TO_VIDEO_PATTERN_ID, atomics.create_image_to_video_pattern),
    _Listing(atomics.VIDEO_TO_VIDEO_PATTERN_ID, atomics.create_video_to_video_pattern),
    _Listing(atomics.TEXT_TO_SPEECH_PATTERN_ID, atomics.create_text_to_speech_pattern),
    _Listing(atomics.TEXT_TO_AUDIO_PATTERN_ID, atomics.create_text_to_audio_pattern),
    _Listing(atomics.AUTOMATIC_SPEECH_RECOGNITION_PATTERN_ID, atomics.create_automatic_speech_recognition_pattern),
    _Listing(atomics.TEXT_GENERATION_PATTERN_ID, atomics.create_text_generation_pattern),
)
_METAS = (
    _Listing(atomics.IMAGE_TO_IMAGE_VIA_CAPTION_PATTERN_ID, metas.create_image_to_image_via_caption_pattern),
    _Listing(metas.SCRIPT2VIDEO_PATTERN_ID, metas.create_script2video_meta, ["concatVideos"]),
    _Listing(metas.IMAGE_BEST_OF_N_PATTERN_ID, metas.create_image_best_of_n_meta),
    _Listing(metas.STORYBOARD_PATTERN_ID, metas.create_storyboard_meta),
    _Listing(
        metas.PRODUCT_AD_SHORT_PATTERN_ID,
        metas.create_product_ad_short_meta,
        ["addBackgroundAudio", "recordSessionAsset"],
    ),
    _Listing(metas.PRODUCT_PHOTO_PACK_PATTERN_ID, metas.create_product_photo_pack_meta),
    _Listing(
        metas.UGC_TESTIMONIAL_PATTERN_ID,
        metas.create_ugc_testimonial_meta,
        ["concatVideos", "addBackgroundAudio", "addSubtitles", "createSubtitleAsset"],
    ),
    _Listing(metas.EXPLAINER_SHORT_PATTERN_ID, metas.create_explainer_short_meta, ["concatVideos", "stillToVideo"]),
    _Listing(PLAN_PATTERN_ID, create_plan_meta, ["getPattern"]),
)


class FirstPartyPatternIds(NamedTuple):
    """The catalog's ids, by kind."""

    atomic: tuple[str, ...]
    meta: tuple[str, ...]


FIRST_PARTY_PATTERN_IDS = FirstPartyPatternIds(*(tuple(entry.id for entry in kind) for kind in (_ATOMICS, _METAS)))
"""The ids of the ten atomics and the nine metas."""

MANIFEST: Mapping[str, Any] = {
    "patterns": [
        {"id": entry.id, "kind": kind, "export": entry.export, "requiredOps": list(entry.ops)}
        for kind, entries in (("atomic", _ATOMICS), ("meta", _METAS))
        for entry in entries
    ]
}
"""The 19 patterns, for `PatternRegistry.add_from_manifest` and `load_package`."""


def _operation(ops: object, name: str) -> object:
    find = ops.get if isinstance(ops, Mapping) else partial(getattr, ops)
    return find(name, None) or find(to_snake(name), None)


def _build(entry: _Listing, ops: object) -> Pattern:
    return entry.factory(*(_operation(ops, name) for name in entry.ops))


FACTORIES = {entry.export: partial(_build, entry) for entry in (*_ATOMICS, *_METAS)}
"""What the manifest exports. A loader passes all operations as one value, and the factories take them one by one."""


def register_catalog(
    registry: PatternRegistry,
    ops: object,
    *,
    assets: AssetStore | None = None,
    only: Collection[str] | None = None,
    missing_ops: Literal["throw", "skip"] = "throw",
) -> ManifestResult:
    """Register all 19: `register_catalog(runtime.registry, FfmpegOps(runtime.media), assets=runtime.assets)`.

    `ops` has the five media operations, as attributes or keys. `assets` stands for `record_session_asset`, which the
    product ad needs. If anything is missing, the error names it and nothing is registered.
    """
    given = {name: _operation(ops, name) for entry in _METAS for name in entry.ops}
    given["getPattern"] = given["getPattern"] or registry.get
    if assets is not None:
        given["recordSessionAsset"] = given["recordSessionAsset"] or partial(_record_session_asset, assets)
    try:
        return registry.add_from_manifest(MANIFEST, FACTORIES, given, only=only, missing_ops=missing_ops)
    except ManifestError as error:
        if not any("recordSessionAsset" in entry["missingOps"] for entry in error.details.get("missing", ())):
            raise
        message = f"{error.message} For recordSessionAsset, pass assets=runtime.assets."
        raise ManifestError(message, code=error.code, details=error.details) from None


async def _record_session_asset(assets: AssetStore, session_id: str, asset_id: str, modality: AssetKind) -> AssetRecord:
    return await assets.record(session_id, NewAsset(asset_id=asset_id, modality=modality, origin="generated"))
