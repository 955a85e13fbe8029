"""What a session may still spend. A budget for each job is not enough, as a model can start any number of them."""

import asyncio
import hashlib
import os
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import AsyncFileLock

from orchestral_core import JOB_TERMINAL_STATUSES, Job
from orchestral_runtime import InlineRuntime

from .._sessions import session_jobs

_DAY_MS = 86_400_000


@dataclass(frozen=True)
class Balance:
    left: float
    holders: list[str]
    """The unfinished jobs. Each holds a whole job's budget until it ends."""


class DailyBudget:
    """What a session may spend in any 24 hours.

    An unfinished job counts for a whole job's budget, so parallel jobs cannot overshoot. The balance is computed from
    the store, so restarting the server does not refill it.
    """

    def __init__(self, runtime: InlineRuntime, session_id: str, budget: float, daily_budget: float) -> None:
        self._runtime = runtime
        self._session_id = session_id
        self._budget = budget
        self._daily_budget = daily_budget
        self._starting = asyncio.Lock()
        owner = hashlib.sha256(ascii((os.path.expanduser("~"), session_id)).encode()).hexdigest()[:16]
        self._lock_file = Path(tempfile.gettempdir(), f"orchestral-mcp-{owner}.lock")
        self._oldest_that_counts = 0
        self._charges: dict[str, dict[str, float]] = {}

    @asynccontextmanager
    async def starting_a_job(self) -> AsyncIterator[float]:
        """Yields what is left. No other server of this user and session starts a job until the block ends.

        Clients run a server for each window, so a lock within the process would not do.
        """
        async with self._starting, AsyncFileLock(self._lock_file, run_in_executor=False):
            yield (await self.balance()).left

    async def balance(self) -> Balance:
        day_ago = oldest = time.time_ns() // 1_000_000 - _DAY_MS
        holders, charges = [], {}
        async for job in session_jobs(self._runtime, self._session_id, self._oldest_that_counts):
            if job.status not in JOB_TERMINAL_STATUSES:
                holders.append(job.id)
            elif job.updated_at >= day_ago:
                charges[job.id] = self._charges.get(job.id) or await self._charges_of(job)
            else:
                continue
            oldest = min(oldest, job.created_at)
        self._oldest_that_counts, self._charges = oldest, charges
        calls = {id: cost for of_job in charges.values() for id, cost in of_job.items()}  # resumes share a ledger
        left = self._daily_budget - sum(calls.values()) - len(holders) * self._budget
        return Balance(max(round(left, 9), 0.0), holders)

    async def _charges_of(self, job: Job) -> dict[str, float]:
        """A job with a cost that is unknown counts for all that it was allowed."""
        spend = await self._runtime.spend(job.id)
        unknown = max(self._budget - spend.known, 0.0) if spend.total is None else 0.0
        return {job.id: unknown} | {entry.id: entry.cost or 0.0 for entry in spend.entries}
