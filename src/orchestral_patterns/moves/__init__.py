"""The building blocks of the catalog's metas and recipes, which your own metas can use too.

They help to plan with a language model, ask for confirmation, render media and edit it. Start with `Production`.
"""

from orchestral_core import sum_costs
from orchestral_core._internal import clusters, without_reasoning

from ._assets import (
    LabelledAsset,
    LabelledAudio,
    LabelledImage,
    LabelledVideo,
    asset_id_by_label,
    first_asset,
    first_asset_id,
    label_asset,
    labelled_asset_shape,
)
from ._checks import check_media
from ._ops import (
    AddBackgroundAudio,
    AddSubtitles,
    ConcatVideos,
    CreateSubtitleAsset,
    MediaOps,
    RecordSessionAsset,
    StillToVideo,
    checked_ops,
    require_ops,
)
from ._output import ProductionOutput
from ._production import Order, Production, final_video
from ._prompts import format_usd, paragraphs, preview, prompts_version, resolve_prompts, shorten, style_tag, tagged
from ._replies import UnusableReply, Words, parse_json_with_schema, to_json_schema_cached
from ._srt import split_cue, split_evenly, to_srt

__all__ = [
    "AddBackgroundAudio",
    "AddSubtitles",
    "ConcatVideos",
    "CreateSubtitleAsset",
    "LabelledAsset",
    "LabelledAudio",
    "LabelledImage",
    "LabelledVideo",
    "MediaOps",
    "Order",
    "Production",
    "ProductionOutput",
    "RecordSessionAsset",
    "StillToVideo",
    "UnusableReply",
    "Words",
    "asset_id_by_label",
    "check_media",
    "checked_ops",
    "clusters",
    "final_video",
    "first_asset",
    "first_asset_id",
    "format_usd",
    "label_asset",
    "labelled_asset_shape",
    "paragraphs",
    "parse_json_with_schema",
    "preview",
    "prompts_version",
    "require_ops",
    "resolve_prompts",
    "shorten",
    "split_cue",
    "split_evenly",
    "style_tag",
    "sum_costs",
    "tagged",
    "to_json_schema_cached",
    "to_srt",
    "without_reasoning",
]
