"""A fallback through an alternative: with no model that edits pictures, describe the picture and draw it anew."""

import asyncio

from orchestral_adapters.fake import fake_models
from orchestral_core import JobSpec
from orchestral_patterns import atomic_patterns, create_image_to_image_via_caption_pattern, text_to_image
from orchestral_runtime import InlineRuntime


async def main() -> None:
    models = fake_models().without("image-to-image")
    patterns = [*atomic_patterns(), create_image_to_image_via_caption_pattern()]

    async with InlineRuntime(models=models, patterns=patterns, alternatives="auto") as runtime:
        (photo,) = (await runtime.run(text_to_image, {"prompt": "a fox"})).assets
        spec = JobSpec(pattern_id="image-to-image", input={"prompt": "in snow"}, assets={"source": photo})
        job = await runtime.submit_job(spec)

    for taken in job.alternatives or ():
        print(f"{job.status} by way of {taken.id}, which loses {', '.join(taken.losses or ())}")


if __name__ == "__main__":
    asyncio.run(main())
