"""Latency, throughput, storage and hand-over of a fleet, with the default timeouts.

usage: python -m benchmarks.fleet [--jobs N] [--repeats N] [--only latency|throughput|hand-over|cut-off]
It starts PostgreSQL, Temporal and SeaweedFS from PATH, as the tests do, and needs Linux. A job has four steps, and the
provider answers at once.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.fleet.cluster import Cluster, Worker, poster, until, workflow_of
from tests.fleet.proxy import Proxy
from tests.fleet.servers import Postgres, SeaweedFS, Temporal

SWEEP_INTERVAL = 10.0
WRITTEN = """SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_lsn() - '0/0',
    sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"""


def report(name, seconds):
    spread = f"median {statistics.median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}"
    print(f"{name}: {spread} (n={len(seconds)}, load {os.getloadavg()[0]:.1f})", flush=True)


async def timed(action, effect):
    began = time.perf_counter()
    result = await action
    await until(effect, every=0.005)
    return time.perf_counter() - began, result


def cpu_seconds(pid):
    """Of a process and its children, living or not."""
    with suppress(OSError):
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return ticks / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))
    return 0.0


async def latency(cluster, servers, options):
    client, provider = await cluster.client(), cluster.provider
    await cluster.start_workers(3, sweep_interval=SWEEP_INTERVAL)
    provider.hold("print")

    async def measure(name):
        submit, job = await timed(client.start_job(poster(name, asks=True)), lambda: f"{name} left" in provider.bill)
        (question,) = (await client.wait_job(job.id)).waiting
        await asyncio.sleep(0.5)
        answer, _ = await timed(
            client.answer(question.id, {"confirmed": True}), lambda: f"{name} print" in provider.bill
        )
        await until(lambda: f"{name} print" in {call.prompt for call in provider.in_flight})
        cancel, _ = await timed(client.cancel_job(job.id), lambda: f"{name} print" in provider.cancelled)
        return submit, answer, cancel

    _, *runs = [await measure(f"job{n}") for n in range(21)]
    names = ("submit to first paid call", "answer to next paid call", "cancel to the provider's cancel")
    for name, seconds in zip(names, zip(*runs, strict=True), strict=True):
        report(name, seconds)


async def throughput(cluster, servers, options):
    client, room = await cluster.client(), asyncio.Semaphore(30)
    workers = await cluster.start_workers(3, sweep_interval=SWEEP_INTERVAL)
    pids = {"workers": [worker.pid for worker in workers]} | {name: [it.process.pid] for name, it in servers.items()}

    async def run(name):
        async with room:
            job = await client.submit_job(poster(name))
        assert job.status == "done", job.error
        return job

    def counters():
        (written,) = servers["PostgreSQL"].execute(WRITTEN, cluster.settings["conninfo"])
        return [*map(float, written), *(sum(map(cpu_seconds, each)) for each in pids.values())]

    await asyncio.gather(*(run(f"warm{n}") for n in range(30)))
    before, began = counters(), time.perf_counter()
    jobs = await asyncio.gather(*(run(f"job{n}") for n in range(options.jobs)))
    seconds = time.perf_counter() - began
    commits, log, stored, *cpu = ((now - then) / len(jobs) for then, now in zip(before, counters(), strict=True))
    print(f"{len(jobs) / seconds:.1f} jobs a second, 30 at once (load {os.getloadavg()[0]:.1f})")
    print("CPU a job:", ", ".join(f"{name} {1000 * spent:.0f} ms" for name, spent in zip(pids, cpu, strict=True)))
    print(
        f"a step: {commits / 4:.1f} commits, {log / 4:.0f} bytes of log, {stored / 4:.0f} bytes of tables and indexes"
    )
    before = counters()
    for n in range(20):
        await run(f"alone{n}")
    print(f"a step of a job that runs alone: {(counters()[0] - before[0]) / 80:.1f} commits")
    events = (await (await workflow_of(client, jobs[0])).fetch_history()).events
    print(f"Temporal's history of a job: {len(events)} events, {sum(event.ByteSize() for event in events)} bytes")


async def hand_over(cluster, servers, options):
    client, provider = await cluster.client(), cluster.provider
    await cluster.start_workers(2, sweep_interval=SWEEP_INTERVAL)

    async def measure(name, fault):
        await cluster.start_workers(sweep_interval=SWEEP_INTERVAL)
        provider.hold(name)
        job = await client.start_job(poster(name))
        owner = cluster.worker((await cluster.calls_in_flight(2))[0].worker)
        began = time.perf_counter()
        fault(owner)
        await until(lambda: any(call.worker != owner.pid for call in provider.in_flight), seconds=600, every=0.005)
        seconds = time.perf_counter() - began
        owner.kill()
        provider.hold()
        assert (await client.wait_job(job.id)).status == "done"
        return seconds

    faults = {"SIGTERM": lambda it: it.process.terminate(), "SIGKILL": Worker.kill, "SIGSTOP": Worker.freeze}
    for name, fault in faults.items():
        report(f"hand-over after {name}", [await measure(f"{name}{n}", fault) for n in range(options.repeats)])


async def cut_off(cluster, servers, options):
    """One worker loses its link to one server for 20 seconds, while another worker stands by."""
    client, provider, direct = await cluster.client(), cluster.provider, cluster.settings
    ports = {name: servers[name].port for name in ("PostgreSQL", "Temporal")}
    async with Proxy(ports["PostgreSQL"]) as to_postgres, Proxy(ports["Temporal"]) as to_temporal:
        cluster.settings = direct | {
            "conninfo": direct["conninfo"].replace(f":{ports['PostgreSQL']}/", f":{to_postgres.port}/"),
            "temporal": f"127.0.0.1:{to_temporal.port}",
        }
        await cluster.start_workers(sweep_interval=SWEEP_INTERVAL)
        cluster.settings = direct
        provider.hold("fox")
        job = await client.start_job(poster("fox"))
        await cluster.calls_in_flight(2)
        await cluster.start_workers(sweep_interval=SWEEP_INTERVAL)
        token = (await client.store.pulses([job.id]))[job.id].token
        for name, link in zip(ports, (to_postgres, to_temporal), strict=True):
            link.cut()
            await asyncio.sleep(20)
            link.heal()
            await asyncio.sleep(15)
            is_kept = (await client.store.pulses([job.id]))[job.id].token == token
            print(f"cut off from {name} for 20 s: the job {'stays' if is_kept else 'moves'}", flush=True)


PARTS = {"latency": latency, "throughput": throughput, "hand-over": hand_over, "cut-off": cut_off}


async def main(options):
    with ExitStack() as stack:

        def folder():
            return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="orchestral-")))

        servers = {"PostgreSQL": Postgres(folder()), "S3": SeaweedFS(folder()), "Temporal": Temporal(folder())}
        for server in servers.values():
            stack.callback(server.stop)
            server.start()
        postgres, s3, temporal = servers.values()
        for name, part in PARTS.items():
            if options.only in (None, name):
                async with Cluster(folder(), postgres.new_database(), s3, s3.new_bucket(), temporal) as cluster:
                    cluster.settings |= {"heartbeat_timeout": 30.0, "reconnect_grace": 10.0, "drain_timeout": 10.0}
                    await part(cluster, servers, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3, help="of each hand-over")
    parser.add_argument("--only", choices=PARTS)
    asyncio.run(main(parser.parse_args()))
