"""The paid calls as data, so that the price shown to the customer is for exactly the calls that follow.

None of them depends on the voice or the script, so redoing either does not pay for pictures or music again.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestral_patterns.atomics import image_to_image, image_to_video, text_to_audio
from orchestral_patterns.moves import Order, paragraphs

from ._generating import with_options
from ._schemas import ProductVideoInput
from ._writing import Direction, Scene

_SPARE_MUSIC_SECONDS = 5


@dataclass(frozen=True)
class Orders:
    input: ProductVideoInput
    direction: Direction
    say: Mapping[str, str]

    def drafts(self, round: int) -> dict[int, Order]:
        """Return the orders for one round of drafts, by draft number. Rounds and drafts are numbered from 1."""
        first = (round - 1) * self.input.drafts + 1
        return {number: self._draft(number) for number in range(first, first + self.input.drafts)}

    def video(self, draft: int) -> Order:
        prompt = paragraphs(self._scene(draft).motion, self.say["motionGuidance"])
        length = {"durationSeconds": self.input.clip_seconds} if self.input.clip_seconds else {}
        fields = {"prompt": prompt, "aspectRatio": self.input.aspect_ratio, **length}
        return Order("video", image_to_video, with_options(fields, self.input.video_options))

    def music(self) -> Order:
        prompt = paragraphs(self.direction.music, self.say["musicGuidance"])
        seconds = self.input.seconds + _SPARE_MUSIC_SECONDS
        return Order("music", text_to_audio, {"prompt": prompt, "durationSeconds": seconds})

    def _draft(self, number: int) -> Order:
        prompt = paragraphs(self.say["draftGuidance"], self._scene(number).setting, self.input.style)
        fields = {"prompt": prompt, "aspectRatio": self.input.aspect_ratio}
        return Order(f"draft-{number}", image_to_image, with_options(fields, self.input.image_options))

    def _scene(self, draft: int) -> Scene:
        """Return a draft's scene, cycling through the scenes if the model proposed too few."""
        return self.direction.scenes[(draft - 1) % len(self.direction.scenes)]
