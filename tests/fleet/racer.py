"""One of two processes that race jobs on a SQLite file: `racer.py FILE PROVIDER_URL FIRST_NUMBER`."""

import asyncio
import sys

from orchestral_core import JobSpec, Policy, SpendLimit
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.fleet.user_app import PRICE, painter

CREDITS = {f"customer-{n}": 1.0 + n for n in range(5)}


def spec(n):
    session = f"customer-{n % 5}"
    return JobSpec(pattern_id="text-to-image", input={"prompt": f"{session} {n} proof"}, session_id=session)


async def main(path, url, first):
    policy = Policy(prices={"acme": PRICE}, spend_limits=[SpendLimit(CREDITS.get, per="session", period="month")])
    store = SqliteJobStore(path, lock_timeout=60)
    async with InlineRuntime(store=store, models=[painter(url)], patterns=atomic_patterns(), policy=policy) as runtime:
        await runtime.list_jobs()
        print("ready", flush=True)
        sys.stdin.readline()
        await asyncio.gather(*(runtime.submit_job(spec(n)) for n in range(int(first), 200, 2)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
