"""Makes one call of the runtime from a process that is no worker.

usage: python -m tests.fleet.remote live|crash METHOD JSON_ARGUMENTS
With `crash`, the process is killed between its commit and the wake.
"""

import asyncio
import json
import os
import signal
import sys

from orchestral_hosts.temporal import TemporalEngine
from tests.fleet import user_app


class CrashingEngine(TemporalEngine):
    async def wake(self, job_id):
        os.kill(os.getpid(), signal.SIGKILL)


async def main(fate, method, arguments):
    engine = CrashingEngine if fate == "crash" else user_app.InsistentEngine
    patterns = user_app.patterns() if method == "start_job" else ()
    async with user_app.connect(json.loads(os.environ["FLEET"]), engine, patterns=patterns) as runtime:
        await getattr(runtime, method)(*json.loads(arguments))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
