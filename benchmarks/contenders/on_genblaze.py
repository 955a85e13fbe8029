"""genblaze: `Pipeline.arun` with its mock provider, and with preflight off, which is faster than its default."""

import logging
import threading
from contextlib import asynccontextmanager

from genblaze_core import Pipeline
from genblaze_core.mocks import MockProvider


@asynccontextmanager
async def prepare(workload, model, folder):
    counting = threading.Lock()

    class Provider(MockProvider):
        def generate(self, step, config=None):
            step = super().generate(step, config)
            self.received_steps.clear()  # the mock's own log is not the pipeline's memory
            with counting:
                model.calls += 1
            return step

    async def submit(tag, steps):
        pipeline = Pipeline(tag, chain=workload == "chain", preflight=False)
        for n in range(steps):
            pipeline.step(provider, model="m", prompt=f"{tag} {n}")
        await pipeline.arun(raise_on_failure=True, progress=False)

    logging.disable(logging.WARNING)
    provider = Provider(latency=0)
    yield submit
