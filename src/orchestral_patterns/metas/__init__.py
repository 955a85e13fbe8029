"""The catalog's eight ready-made pipelines.

Each factory takes the media operations that its pipeline needs. Most also take `prompts`, a mapping that overrides
entries of the pipeline's default prompts.
"""

from ._ad_short import (
    PRODUCT_AD_SHORT_DEFAULT_PROMPTS,
    PRODUCT_AD_SHORT_PATTERN_ID,
    ProductAdShortInput,
    ProductAdShortOutput,
    create_product_ad_short_meta,
)
from ._best_of_n import (
    IMAGE_BEST_OF_N_DEFAULT_PROMPTS,
    IMAGE_BEST_OF_N_PATTERN_ID,
    ImageBestOfNInput,
    ImageBestOfNOutput,
    create_image_best_of_n_meta,
    image_best_of_n,
)
from ._explainer import (
    EXPLAINER_SHORT_DEFAULT_PROMPTS,
    EXPLAINER_SHORT_PATTERN_ID,
    ExplainerScene,
    ExplainerShortInput,
    ExplainerShortOutput,
    create_explainer_short_meta,
)
from ._photo_pack import (
    PRODUCT_PHOTO_PACK_DEFAULT_PROMPTS,
    PRODUCT_PHOTO_PACK_PATTERN_ID,
    ProductPhotoPackInput,
    ProductPhotoPackOutput,
    create_product_photo_pack_meta,
)
from ._script2video.pattern import SCRIPT2VIDEO_PATTERN_ID, create_script2video_meta, script2video
from ._script2video.planning import Character, Script2VideoInput, Script2VideoOutput
from ._script2video.prompts import SCRIPT2VIDEO_DEFAULT_PROMPTS
from ._shots import Shot
from ._storyboard import (
    STORYBOARD_DEFAULT_PROMPTS,
    STORYBOARD_PATTERN_ID,
    StoryboardCharacter,
    StoryboardInput,
    StoryboardOutput,
    StoryboardPanel,
    create_storyboard_meta,
)
from ._testimonial import (
    UGC_TESTIMONIAL_DEFAULT_PROMPTS,
    UGC_TESTIMONIAL_PATTERN_ID,
    UgcTestimonialInput,
    UgcTestimonialOutput,
    create_ugc_testimonial_meta,
)
from ._via_caption import (
    ImageToImageViaCaptionInput,
    ImageToImageViaCaptionOutput,
    ImageToImageViaCaptionReferences,
    create_image_to_image_via_caption_pattern,
)

__all__ = [
    "EXPLAINER_SHORT_DEFAULT_PROMPTS",
    "EXPLAINER_SHORT_PATTERN_ID",
    "IMAGE_BEST_OF_N_DEFAULT_PROMPTS",
    "IMAGE_BEST_OF_N_PATTERN_ID",
    "PRODUCT_AD_SHORT_DEFAULT_PROMPTS",
    "PRODUCT_AD_SHORT_PATTERN_ID",
    "PRODUCT_PHOTO_PACK_DEFAULT_PROMPTS",
    "PRODUCT_PHOTO_PACK_PATTERN_ID",
    "SCRIPT2VIDEO_DEFAULT_PROMPTS",
    "SCRIPT2VIDEO_PATTERN_ID",
    "STORYBOARD_DEFAULT_PROMPTS",
    "STORYBOARD_PATTERN_ID",
    "UGC_TESTIMONIAL_DEFAULT_PROMPTS",
    "UGC_TESTIMONIAL_PATTERN_ID",
    "Character",
    "ExplainerScene",
    "ExplainerShortInput",
    "ExplainerShortOutput",
    "ImageBestOfNInput",
    "ImageBestOfNOutput",
    "ImageToImageViaCaptionInput",
    "ImageToImageViaCaptionOutput",
    "ImageToImageViaCaptionReferences",
    "ProductAdShortInput",
    "ProductAdShortOutput",
    "ProductPhotoPackInput",
    "ProductPhotoPackOutput",
    "Script2VideoInput",
    "Script2VideoOutput",
    "Shot",
    "StoryboardCharacter",
    "StoryboardInput",
    "StoryboardOutput",
    "StoryboardPanel",
    "UgcTestimonialInput",
    "UgcTestimonialOutput",
    "create_explainer_short_meta",
    "create_image_best_of_n_meta",
    "create_image_to_image_via_caption_pattern",
    "create_product_ad_short_meta",
    "create_product_photo_pack_meta",
    "create_script2video_meta",
    "create_storyboard_meta",
    "create_ugc_testimonial_meta",
    "image_best_of_n",
    "script2video",
]
