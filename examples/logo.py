"""A meta with a fan-out and a question, on the fakes."""

import asyncio

from pydantic import BaseModel

from orchestral_adapters.fake import fake_models
from orchestral_core import AskRequest, Asset, ExecutionContext, meta, parallel
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import InlineRuntime


class Brief(BaseModel):
    brand: str


class Logo(BaseModel):
    assets: list[Asset]


@meta("meta_pick-a-logo")
async def pick_a_logo(input: Brief, ctx: ExecutionContext) -> Logo:
    """Draw three logos and let the customer choose."""
    drafts = await parallel(text_to_image(ctx, {"prompt": f"{input.brand}, take {n}"}) for n in range(3))
    chosen = await ctx.ask_user.pick(title="Which one?", assets=[draft.assets[0] for draft in drafts])
    return Logo(assets=[chosen])


PATTERNS = [*atomic_patterns(), pick_a_logo]


def customer(question: AskRequest) -> dict[str, str]:
    option = question.payload["options"][1]
    print(question.payload["title"], option["label"])
    return {"chosen": option["value"]}


async def main() -> None:
    async with InlineRuntime(models=fake_models(), patterns=PATTERNS, ask_user=customer) as runtime:
        logo = await runtime.run(pick_a_logo, Brief(brand="Fox Tea"))
        print("The logo is", (await runtime.media.stat(logo.assets[0].asset_id)).mime)


if __name__ == "__main__":
    asyncio.run(main())
