"""How far a plan with uneven step times ends from its critical path. Prints one JSON line."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from orchestral_core import DispatchContext, JobStore, model
from orchestral_core.memory import InMemoryJobStore
from orchestral_patterns import TextGenerationInput, atomic_patterns
from orchestral_patterns.plan import create_plan_meta
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

# Seconds for each step of four chains. Every level has one slow step, which a barrier would make all chains wait for.
CHAINS = [[1.2, 0.2, 0.2, 0.2], [0.2, 1.2, 0.2, 0.4], [0.1, 0.3, 1.2, 0.2], [0.3, 0.1, 0.2, 1.2]]
RUNS = 5


@model("bench:sleep", "text-generation")
async def sleep(input: TextGenerationInput, ctx: DispatchContext) -> str:
    await asyncio.sleep(float(input.system or 0))
    return "done"


def uneven_plan() -> dict[str, object]:
    steps = [
        {
            "id": f"c{chain}s{index}",
            "pattern": "text-generation",
            "input": {"system": str(seconds), "prompt": f"$c{chain}s{index - 1}.text" if index else "start"},
        }
        for chain, times in enumerate(CHAINS)
        for index, seconds in enumerate(times)
    ]
    ends = {f"c{chain}": f"$c{chain}s{len(times) - 1}.text" for chain, times in enumerate(CHAINS)}
    return {"steps": steps, "output": {"values": ends}}


async def median_seconds(store: JobStore) -> float:
    times = []
    async with InlineRuntime(store=store, models=[sleep], patterns=atomic_patterns()) as runtime:
        runtime.registry.register(create_plan_meta(runtime.registry.get))
        for run in range(RUNS):
            began = time.perf_counter()
            await runtime.run("meta_plan", uneven_plan(), session_id=f"run-{run}")
            times.append(time.perf_counter() - began)
    return statistics.median(times)


async def main() -> None:
    critical = max(map(sum, CHAINS))
    by_level = sum(map(max, zip(*CHAINS, strict=True)))
    result: dict[str, object] = {
        "benchmark": "critical_path",
        "critical_path_s": round(critical, 3),
        "by_level_s": by_level,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, store in (("memory", InMemoryJobStore()), ("sqlite", SqliteJobStore(Path(folder) / "jobs.db"))):
            seconds = await median_seconds(store)
            result |= {f"{name}_s": round(seconds, 3), f"{name}_over_percent": round(100 * (seconds / critical - 1), 2)}
    print(json.dumps(result))


if __name__ == "__main__":
    asyncio.run(main())
