"""The scenes and blocks that narrated slides are made from."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from orchestral_core import AssetId, WireModel


class Paragraph(WireModel):
    """Text that is shown and spoken. What stands in `backticks` is only shown."""

    kind: Literal["paragraph"] = "paragraph"
    text: str
    marker: Annotated[str, Field(max_length=12, description="A list item's bullet or number.")] = ""
    depth: Annotated[int, Field(ge=0, description="How many lists it is in.")] = 0


class Code(WireModel):
    """A listing. Its first lines are shown, and none is spoken."""

    kind: Literal["code"] = "code"
    text: str


class Picture(WireModel):
    """A picture from the media store. It stays until the scene's next picture."""

    kind: Literal["picture"] = "picture"
    asset_id: AssetId


Block: TypeAlias = Paragraph | Code | Picture


class Scene(WireModel):
    """A heading and what stands under it. It takes as many slides as its text needs."""

    heading: str = ""
    is_title: Annotated[bool, Field(description="Set it as an opening card.")] = False
    blocks: list[Annotated[Block, Field(discriminator="kind")]] = Field(default_factory=list)

    @property
    def picture_ids(self) -> set[str]:
        return {block.asset_id for block in self.blocks if isinstance(block, Picture)}
