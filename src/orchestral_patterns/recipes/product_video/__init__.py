"""A recipe that turns a product photo and a brief into a narrated MP4 video, after the customer picks a draft."""

from ._pattern import PRODUCT_VIDEO_PATTERN_ID, create_product_video_meta, register_product_video
from ._picking import MORE_DRAFTS
from ._schemas import MadeAsset, ProductVideoInput, ProductVideoOutput
from ._voice_over import VOICE_OVER_PATTERN_ID, create_voice_over_meta
from ._writing import PRODUCT_VIDEO_DEFAULT_PROMPTS

__all__ = [
    "MORE_DRAFTS",
    "PRODUCT_VIDEO_DEFAULT_PROMPTS",
    "PRODUCT_VIDEO_PATTERN_ID",
    "VOICE_OVER_PATTERN_ID",
    "MadeAsset",
    "ProductVideoInput",
    "ProductVideoOutput",
    "create_product_video_meta",
    "create_voice_over_meta",
    "register_product_video",
]
