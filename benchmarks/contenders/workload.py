"""The no-op model that every contender calls."""

import asyncio


class Model:
    """Answers at once. In a fan-out it yields one time, so that all the steps are in flight together."""

    def __init__(self, *, yields: bool) -> None:
        self.yields = yields
        self.calls = 0

    async def draw(self, prompt: str) -> dict:
        if self.yields:
            await asyncio.sleep(0)
        self.calls += 1
        assets = [{"assetId": f"a{self.calls}", "modality": "image"}]
        return {"modality": "image", "assets": assets, "cost": 0, "latencyMs": 0, "model": "m:m", "provider": "m"}
