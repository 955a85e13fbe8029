"""The runtime beside the floor, LangGraph, DBOS and genblaze, interleaved in one run. Prints Markdown tables.

usage: python benchmarks/run.py [--rounds N] [--no-peers]
The peers are installed into .venv-peers on the first run, with this environment's pydantic and anyio.
"""

import argparse
import json
import os
import platform
import sqlite3
import subprocess
import sys
import venv
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
PEER_PACKAGES = ["langgraph", "langgraph-checkpoint-sqlite", "dbos", "genblaze-core"]
NAMES = {"on_langgraph": "LangGraph", "on_dbos": "DBOS", "on_genblaze": "genblaze"}
PEERS = {"memory": ["on_langgraph", "on_genblaze"], "sqlite": ["on_langgraph", "on_dbos"]}
WORKLOADS = ("single", "chain", "fanout")
# Bytecode is cached, as it is for an installed package.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def peers_python() -> str:
    folder = HERE.parent / ".venv-peers"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        pinned = [f"{name}=={version(name)}" for name in ("pydantic", "anyio")]
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PEER_PACKAGES, *pinned], check=True)
        (folder / "installed").touch()
    return str(folder / "bin/python")


def plan(with_peers: bool) -> list[tuple[str, str, str, int]]:
    """Each measurement as (contender, workload, store, steps), with those that are compared next to each other."""
    runs = [(name, "import", "memory", 0) for name in ("ours", "floor", *NAMES)]
    for store, peers in PEERS.items():
        runs += [(name, workload, store, 1000) for workload in WORKLOADS for name in ("ours", "floor", *peers)]
    runs += [(name, workload, "memory", 10_000) for workload in WORKLOADS for name in ("ours", "floor")]
    runs.append(("on_langgraph", "fanout", "memory", 10_000))
    return [run for run in runs if with_peers or run[0] not in NAMES]


def measure(rounds: int, python_of_peers: str | None) -> dict[tuple, float]:
    """The best of all rounds, keyed by the measurement and its unit."""
    seen = defaultdict(list)
    for number in range(rounds):
        for run in plan(python_of_peers is not None):
            print(f"round {number + 1} of {rounds}:", *run, file=sys.stderr)
            command = [python_of_peers if run[0] in NAMES else sys.executable, HERE / "one_run.py", *map(str, run)]
            for unit, value in json.loads(subprocess.check_output(command, env=ENVIRONMENT).splitlines()[-1]).items():
                seen[*run, unit].append(value)
    return {key: min(values) for key, values in seen.items()}


def table_row(best: dict[tuple, float], label: str, *measurement: object) -> str:
    ours, floor = best["ours", *measurement], best["floor", *measurement]
    peers = [best.get((name, *measurement)) for name in NAMES]
    cells = [f"{ours:,.0f}", f"{floor:,.0f}", f"{ours / floor:.2f}"]
    cells += ["" if peer is None else f"{peer:,.0f}" for peer in peers]
    cells.append(f"{ours / min(filter(None, peers)):.2f}" if any(peers) else "")
    return f"| {label} | {' | '.join(cells)} |"


def report(best: dict[tuple, float]) -> None:
    print(f"| Measure | Ours | Floor | To the floor | {' | '.join(NAMES.values())} | To the best peer |")
    print("|---" + "|--:" * 7 + "|")
    for store, place in (("memory", "In memory"), ("sqlite", "SQLite")):
        for workload in WORKLOADS:
            print(table_row(best, f"{place}, {workload}, µs", workload, store, 1000, "us"))
    print(table_row(best, "Import, ms", "import", "memory", 0, "ms"))
    print(table_row(best, "Added by a 10,000-way fan-out, MB", "fanout", "memory", 10_000, "mb"))
    print("\n| Cost of a step at 10,000 steps, to that at 1,000 | Ours | Floor | To the floor |\n|---|--:|--:|--:|")
    for workload in WORKLOADS:
        ours, floor = (
            best[name, workload, "memory", 10_000, "us"] / best[name, workload, "memory", 1000, "us"]
            for name in ("ours", "floor")
        )
        print(f"| {workload} | {ours:.2f} | {floor:.2f} | {ours / floor:.2f} |")
    versions = f"CPython {platform.python_version()}, SQLite {sqlite3.sqlite_version}, pydantic {version('pydantic')}"
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}, {versions}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    report(measure(arguments.rounds, None if arguments.no_peers else peers_python()))
