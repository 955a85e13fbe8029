"""DBOS: async workflows of async steps, on a SQLite file that is set to WAL, which is faster than its default."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

from dbos import DBOS, SetWorkflowID


@asynccontextmanager
async def prepare(workload, model, folder):
    path = folder / "dbos.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("pragma journal_mode = wal")
    DBOS(
        config={"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR", "enable_otlp": False}
    )

    @DBOS.step()
    async def step(prompt):
        return await model.draw(prompt)

    @DBOS.workflow()
    async def job(tag, steps):
        if workload == "fanout":
            return await asyncio.gather(*(step(f"{tag} {n}") for n in range(steps)))
        last = ""
        for n in range(steps):
            last = (await step(f"{tag} {n} {last}"))["assets"][0]["assetId"]
        return last

    async def submit(tag, steps):
        with SetWorkflowID(tag):
            await job(tag, steps)

    DBOS.launch()
    yield submit
