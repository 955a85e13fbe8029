"""One measurement of one contender, in this fresh process. Prints a line of JSON.

usage: python benchmarks/one_run.py CONTENDER import|single|chain|fanout memory|sqlite STEPS
`single` is one-step jobs in a row, `chain` one job of steps in a row, and `fanout` one job of steps at once.
"""

import importlib
import sys
import time

began = time.process_time()
contender = importlib.import_module(f"contenders.{sys.argv[1]}")
import_seconds = time.process_time() - began


def main(workload: str, store: str, steps: int) -> None:
    # Imported after the contender, so that it is charged for whichever of these it needs.
    import asyncio
    import gc
    import json
    import os
    import resource
    import tempfile
    from pathlib import Path

    from contenders.workload import Model

    def peak_mb() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)

    async def run(submit, tag: str, count: int) -> None:
        for n in range(count if workload == "single" else 1):
            await submit(f"{tag} {n}", 1 if workload == "single" else count)

    async def measure(folder: Path | None) -> dict[str, float]:
        model = Model(yields=workload == "fanout")
        async with contender.prepare(workload, model, folder) as submit:
            await run(submit, "warm", 20)
            gc.collect()
            model.calls, before_mb, before = 0, peak_mb(), time.process_time()
            await run(submit, "run", steps)
            seconds = time.process_time() - before
        assert model.calls == steps, f"{model.calls} calls for {steps} steps"
        return {"us": seconds * 1e6 / steps, "mb": peak_mb() - before_mb}

    result = {"ms": import_seconds * 1000}
    if workload != "import":
        with tempfile.TemporaryDirectory() as folder:
            result = asyncio.new_event_loop().run_until_complete(measure(Path(folder) if store == "sqlite" else None))
    print(json.dumps(result), flush=True)
    os._exit(0)  # some contenders leave threads behind


main(sys.argv[2], sys.argv[3], int(sys.argv[4]))
