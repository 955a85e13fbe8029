"""The least that a runtime on pydantic and SQLite must do for a step.

It validates the input and the output, hashes a key, runs the step in a task and a cancel scope, takes a row through
three states with an event for each, and picks a model. On SQLite it makes two fully synced writes, on a thread that
commits all waiting writes together. It has no replay record, ledger, lease or stored events.
"""

import asyncio
import hashlib
import json
import queue
import sqlite3
import threading
import time
import uuid
from contextlib import asynccontextmanager
from typing import Literal

import anyio
from pydantic import BaseModel, Field


class Input(BaseModel):
    prompt: str = Field(min_length=1)


class Asset(BaseModel):
    assetId: str = Field(max_length=128)
    modality: Literal["image"]


class Output(BaseModel):
    modality: Literal["image"]
    assets: list[Asset]
    cost: float | None = Field(ge=0)
    latencyMs: int = Field(ge=0)
    model: str = Field(max_length=256)
    provider: str = Field(max_length=128)


class Job(BaseModel, frozen=True):
    id: str
    key: str
    status: str
    input: dict
    output: Output | None = None
    updatedAt: float


def start_writer(path):
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.execute("pragma journal_mode = wal")
    database.execute("pragma synchronous = full")
    database.execute("create table job (key text primary key, status text, input text, output text)")
    loop, waiting = asyncio.get_running_loop(), queue.SimpleQueue()

    def wake(batch):
        for _, written in batch:
            written.set_result(None)

    def commit_for_ever():
        while True:
            batch = [waiting.get()]
            while not waiting.empty():
                batch.append(waiting.get())
            if len(batch) > 1:
                database.execute("begin immediate")
            for statement, _ in batch:
                database.execute(*statement)
            database.commit()
            loop.call_soon_threadsafe(wake, batch)

    def write(*statement):
        written = loop.create_future()
        waiting.put((statement, written))
        return written

    threading.Thread(target=commit_for_ever, daemon=True).start()
    return write


@asynccontextmanager
async def prepare(workload, model, folder):
    write = start_writer(folder / "jobs.db") if folder else None
    rows, listeners, catalog = {}, [lambda event: None], [{"id": f"m{n}", "tags": {"fast"}} for n in range(3)]

    def publish(job, **patch):
        if patch:
            job = job.model_copy(update=patch | {"updatedAt": time.time()})
        if not write:
            rows[job.key] = job
        for listener in listeners:
            listener({"type": job.status, "job": job})
        return job

    async def run(raw):
        spec = {"patternId": "text-to-image", "input": raw}
        text = json.dumps(spec, sort_keys=True, separators=(",", ":"), allow_nan=False)
        parsed, key = Input.model_validate(raw), hashlib.sha256(text.encode()).hexdigest()
        job = Job(id=str(uuid.uuid4()), key=key, status="queued", input=raw, updatedAt=time.time())
        job = publish(publish(job), status="running")
        if write:
            await write("insert into job values (?, 'queued', ?, null)", (key, text))
        with anyio.CancelScope():
            assert [entry for entry in catalog if {"fast"} <= entry["tags"]]
            output = Output.model_validate(await model.draw(parsed.prompt))
        if write:
            await write("update job set status = 'done', output = ? where key = ?", (output.model_dump_json(), key))
        return publish(job, status="done", output=output).output

    async def step(prompt):
        return await asyncio.create_task(run({"prompt": prompt}))

    async def submit(tag, steps):
        if workload == "fanout":
            await asyncio.gather(*(step(f"{tag} {n}") for n in range(steps)))
            return
        last = ""
        for n in range(steps):
            last = (await step(f"{tag} {n} {last}")).assets[0].assetId

    yield submit
