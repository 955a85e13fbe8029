"""Writes the fixtures of a release. It needs PostgreSQL's programs on PATH, and a checkout of that release:

    PYTHONPATH=CHECKOUT/src python -m tests.release.write tests/release/VERSION

The fixtures of a release are written once, and never changed. Each scenario has a session of its own name.
"""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import orchestral_core
from orchestral_adapters.postgres import PostgresJobStore
from orchestral_core import JobSpec
from orchestral_patterns.plan import compile_plan
from orchestral_runtime import DirectoryMediaStore
from orchestral_runtime.agents import Conversation
from orchestral_runtime.sqlite import SqliteJobStore
from tests.fleet.servers import Postgres, program
from tests.pages import BLOCK
from tests.release import app

FAULTS = {
    "chain-failed 1": "refused",
    "named-failed 1": "refused",
    "nested-failed 1": "refused",
    "seeded-failed 1": "refused",
    "plan-failed back": "refused",
    "exceptions refused": "refused",
    "uncertain 1": "timeout",
    "cancelled 1": "queued",
    "crashed-queued 1": "queued",
    "crashed-direct 1": "hangs",
    "crashed-agent": "queued",
}


async def run_scenarios(runtime, provider):
    def spec(pattern, name, **fields):
        return JobSpec(pattern_id=pattern.id, input={"name": name}, session_id=name, **fields)

    async def until_hanging(prompt):
        while prompt not in provider.hanging:
            await asyncio.sleep(0.01)

    for pattern in (app.chain, app.named, app.nested, app.seeded):
        for fate in ("done", "failed"):
            await runtime.submit_job(spec(pattern, f"{pattern.id.removeprefix('meta_')}-{fate}"))
    for name in ("plan-done", "plan-failed"):
        await runtime.submit_job(
            JobSpec(pattern_id="meta_poster", input={"front": f"{name} front", "back": f"{name} back"}, session_id=name)
        )
    await runtime.submit_job(JobSpec(pattern_id="text-to-image", input={"prompt": "atomic"}, session_id="atomic"))
    await runtime.submit_job(spec(app.chain, "keyed", idempotency_key="order-17"))
    await runtime.submit_job(spec(app.chain, "uncertain"))
    await runtime.submit_job(spec(app.forgiving, "exceptions"))
    await runtime.resume_job((await runtime.submit_job(spec(app.named, "redone"))).id, redo=["part-1"])
    await runtime.resume_job((await runtime.submit_job(spec(app.chain, "budget", budget=0.25))).id, budget=0.50)

    parked = await runtime.submit_job(spec(app.approved, "parked"))
    second_draft = await runtime.media.put(app.PNG + b"old: parked draft 1")
    await runtime.answer(parked.waiting[0].id, {"chosen": second_draft.asset_id})
    await runtime.wait_job(parked.id)

    conversation = Conversation(runtime, app.artist, session_id="conversation")
    for message in ("conversation fox", "conversation wolf"):
        await conversation.send(message)
    await runtime.assets.record(
        "conversation", {"assetId": second_draft.asset_id, "modality": "image", "origin": "upload"}
    )

    cancelled = await runtime.start_job(spec(app.chain, "cancelled"))
    await until_hanging("cancelled 1")
    await runtime.cancel_job(cancelled.id, "changed my mind")

    for pattern, name in ((app.nested, "crashed-queued"), (app.chain, "crashed-direct")):
        await runtime.start_job(spec(pattern, name))
        await until_hanging(f"{name} 1")
    await Conversation(runtime, app.artist, session_id="crashed-agent").start("crashed-agent")
    await until_hanging("crashed-agent")
    await asyncio.sleep(1)  # for the writes that nothing waits for


async def in_child(action, location, folder):
    store = PostgresJobStore(location) if "://" in location else SqliteJobStore(location)
    provider = app.Provider("old", FAULTS)
    runtime = app.build(store, DirectoryMediaStore(folder / "media"), provider, folder / "plan.yaml")
    if action == "write":
        (folder / "plan.json").write_text(compile_plan(folder / "plan.yaml", runtime.registry).text)
        await run_scenarios(runtime, provider)
        os._exit(0)  # the crash
    print(one_entry_a_line(await app.read_everything(runtime)))


def one_entry_a_line(sections):
    def lines(entries):
        return ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())

    return "{" + ",\n".join(f'"{name}": {{\n{lines(entries)}\n}}' for name, entries in sections.items()) + "}"


def write_and_read(location, folder):
    child = [sys.executable, "-m", __spec__.name]
    subprocess.run([*child, "write", location, folder], check=True)
    return subprocess.check_output([*child, "read", location, folder], text=True)


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        names = ("application_id", "user_version")
        pragmas = [f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        return "\n".join([*pragmas, *connection.iterdump(), ""])


def dump_postgres(conninfo):
    pg_dump = Path(program("initdb")).resolve().with_name("pg_dump")
    options = ["--inserts", "--no-owner", "--exclude-table-data=*.owners", "--exclude-table-data=*.server_starts"]
    text = subprocess.check_output([pg_dump, *options, conninfo], text=True)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^(--|\\).*\n", "", text)).strip() + "\n"  # no comments or psql lines


def copy_examples(out):
    """The Python blocks of each page of the release's manual."""
    checkout = Path(orchestral_core.__file__).parents[2]
    out.mkdir(exist_ok=True)
    for page in (checkout / "README.md", *(checkout / "docs").glob("*.md")):
        if blocks := [block[0] for block in BLOCK.finditer(page.read_text(encoding="utf-8"))]:
            (out / f"{page.stem}.txt").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def main(out):
    copy_examples(out / "manual")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as server_folder:
        folder = Path(scratch)
        (folder / "plan.yaml").write_text(app.PLAN)
        (out / "sqlite.json").write_text(write_and_read(str(folder / "jobs.db"), folder))
        (out / "sqlite.sql").write_text(dump_sqlite(folder / "jobs.db"))
        postgres = Postgres(Path(server_folder))
        postgres.start()
        try:
            conninfo = postgres.new_database()
            (out / "postgres.json").write_text(write_and_read(conninfo, folder))
            (out / "postgres.sql").write_text(dump_postgres(conninfo))
        finally:
            postgres.stop()
        files = sorted(path for path in (folder / "media").rglob("*") if path.is_file())
        media = {path.relative_to(folder / "media").as_posix(): path.read_bytes().decode("latin-1") for path in files}
        (out / "media.json").write_text(json.dumps(media, indent=0) + "\n")
        (out / "plan.json").write_text((folder / "plan.json").read_text())


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(Path(sys.argv[1]))
    else:
        asyncio.run(in_child(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
