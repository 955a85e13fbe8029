"""Whole jobs over HTTP, on SQLite and a media folder, beside the vendor's SDK writing the same files.

usage: python -m benchmarks.whole_jobs [--rounds N] [--tls] [--only queued|direct]
`queued` is 300 concurrent predictions of 8 seconds on Replicate, each with a picture of 200 kB. `direct` is 60
concurrent pictures of 1.5 MB on OpenAI. The providers are mocks in another process. Each contender runs in a process of
its own, with its defaults, and its CPU time is measured after one job that loads its code. Prints a Markdown table.
"""

import argparse
import asyncio
import base64
import json
import os
import platform
import ssl
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import httpx

KEY = "benchmark-key-5f2c9a7e41d08b63"
JOBS = {"queued": 300, "direct": 60}
QUEUED_SECONDS = 8


@asynccontextmanager
async def ours(workload: str, origin: str, folder: Path):
    from orchestral_adapters.openai import openai_model
    from orchestral_adapters.replicate import replicate_model
    from orchestral_patterns.atomics import atomic_patterns, text_to_image
    from orchestral_runtime import DirectoryMediaStore, InlineRuntime
    from orchestral_runtime.sqlite import SqliteJobStore

    factory = replicate_model if workload == "queued" else openai_model
    model = factory("acme/draw", "text-to-image", api_key=KEY, base_url=f"{origin}/v1")
    stores = {"store": SqliteJobStore(folder / "jobs.db"), "media": DirectoryMediaStore(folder / "media")}
    async with InlineRuntime(models=[model], patterns=atomic_patterns(), **stores) as runtime:
        yield lambda name: runtime.run(text_to_image, {"prompt": name})


@asynccontextmanager
async def replicate_sdk(origin: str, folder: Path, *, wait: bool):
    import replicate

    # With `Prefer: wait`, each job holds a connection, and the default pool of 100 fails with PoolTimeout.
    pool = {"transport": httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=20))} if wait else {}
    client = replicate.Client(KEY, base_url=origin, timeout=httpx.Timeout(120), **pool)

    async def job(name: str) -> None:
        (url,) = await client.async_run("acme/draw", {"prompt": name}, wait=wait, use_file_output=False)
        file = replicate.helpers.FileOutput(url, client)  # as the SDK wraps any https link
        (folder / f"{name}.png").write_bytes(await file.aread())

    yield job


@asynccontextmanager
async def openai_sdk(origin: str, folder: Path):
    import openai

    async def job(name: str) -> None:
        reply = await client.images.generate(model="acme/draw", prompt=name)
        (folder / f"{name}.png").write_bytes(base64.b64decode(reply.data[0].b64_json))

    async with openai.AsyncOpenAI(api_key=KEY, base_url=f"{origin}/v1") as client:
        yield job


CONTENDERS = {
    "queued": {
        "Ours": partial(ours, "queued"),
        "SDK, polling": partial(replicate_sdk, wait=False),
        "SDK, Prefer: wait": partial(replicate_sdk, wait=True),
    },
    "direct": {"Ours": partial(ours, "direct"), "SDK": openai_sdk},
}


async def run_contender(workload: str, name: str, origin: str) -> dict[str, float]:
    jobs = JOBS[workload]
    with tempfile.TemporaryDirectory() as folder:
        async with CONTENDERS[workload][name](origin, Path(folder)) as job:
            await job("first")
            httpx.get(f"{origin}/counts")
            cpu, began = time.process_time(), time.monotonic()
            await asyncio.gather(*(job(f"fox-{number}") for number in range(jobs)))
            cpu, seconds = time.process_time() - cpu, time.monotonic() - began
            counts = defaultdict(int, httpx.get(f"{origin}/counts").json())
        files = [*Path(folder).glob("*.png"), *Path(folder).rglob("sha256-*")]
        assert len(files) == jobs + 1, f"{name} wrote {len(files)} files"
    return {
        "ms": 1000 * cpu / jobs,
        "seconds": seconds,
        "requests": counts["requests"] / jobs,
        "connections": counts["connections"],
    }


def write_certificates(folder: Path) -> tuple[str, str]:
    """The server's key and chain, and the authority that the clients are to trust."""
    import trustme

    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server := str(folder / "server.pem"))
    authority.cert_pem.write_to_path(trusted := str(folder / "authority.pem"))
    return server, trusted


def measure(workloads: list[str], rounds: int, tls: bool) -> dict[tuple[str, str], list[dict[str, float]]]:
    runs = defaultdict(list)
    environment = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.loopback_providers", str(QUEUED_SECONDS)]
        if tls:
            server_file, environment["SSL_CERT_FILE"] = write_certificates(Path(folder))
            command.append(server_file)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                origin = server.stdout.readline().strip()
                for run in rounds * [(workload, name) for workload in workloads for name in CONTENDERS[workload]]:
                    command = [sys.executable, "-m", "benchmarks.whole_jobs", "--contender", *run, origin]
                    runs[run].append(json.loads(subprocess.check_output(command, env=environment)))
                    print(*run, runs[run][-1], file=sys.stderr)
            finally:
                server.terminate()
    return runs


def report(runs: dict[tuple[str, str], list[dict[str, float]]]) -> None:
    """The round with the median CPU time, for each contender."""
    median = {run: sorted(seen, key=lambda it: it["ms"])[(len(seen) - 1) // 2] for run, seen in runs.items()}
    print("| Jobs | Client | CPU for a job, ms | Ours to this | Requests for a job | Connections | Wall time, s |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for (workload, name), it in median.items():
        ratio = "" if name == "Ours" else f"{median[workload, 'Ours']['ms'] / it['ms']:.2f}"
        cells = [f"{it['ms']:.1f}", ratio, f"{it['requests']:.1f}", str(it["connections"]), f"{it['seconds']:.1f}"]
        print(f"| {JOBS[workload]} {workload} | {name} | {' | '.join(cells)} |")
    versions = f"CPython {platform.python_version()}, httpx {httpx.__version__}, {ssl.OPENSSL_VERSION}"
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}, {versions}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tls", action="store_true", help="serve https, so that each new connection costs a handshake")
    parser.add_argument("--only", choices=JOBS)
    parser.add_argument("--contender", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        print(json.dumps(asyncio.run(run_contender(*arguments.contender))))
    else:
        report(measure([arguments.only] if arguments.only else [*JOBS], arguments.rounds, arguments.tls))
