"""Kill real workers at random moments, then hold the database against the provider's own bill.

usage: python benchmarks/kills.py [--kills N] [--seed N]
Two workers share one SQLite file and one media folder. Each runs a mix of jobs, gets SIGKILL and is replaced. One
resumes a job after an uncertain call, and the other repeats such calls by policy. An accepted job is never submitted
again. Prints one line of JSON, and fails if `faults` is not empty. The seed fixes the choices, not the scheduling.
"""

import argparse
import asyncio
import hashlib
import json
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from orchestral_core import OrchestralError
from tests.runtime.processes import user_app
from tests.runtime.processes.provider import Provider, caption, picture
from tests.runtime.processes.worker import Died, start_worker

JOBS_AT_ONCE = 3
PATIENCE = 60
RESUMABLE = ("CALL_OUTCOME_UNKNOWN", "JOB_CRASH_LOOP")
FAN, CHAIN = ("-0", "-1", "-2"), ("-0-queued", "-1", "-2-queued")
PICK = ("-draft", "-draft-queued", "-draft-queued-final")
# A pattern, how its prompt ends, and how the prompts of the pictures that it must deliver go on from there.
KINDS = [
    ("text-to-image", "", [""]),
    ("text-to-image", "-queued", [""]),
    (user_app.fan_out, "", FAN),
    (user_app.chain, "", CHAIN),
    (user_app.pick, "", PICK),
    (user_app.branches, "", ["-left", "-left-colder", "-right", "-right-colder"]),
    (
        user_app.nested,
        "",
        [f"-{name}{end}" for name, ends in {"fan": FAN, "chain": CHAIN, "pick": PICK}.items() for end in ends],
    ),
]


@dataclass
class Order:
    """What a client knows of a job: `ids` are those that it was told, the first and then its resumes."""

    spec: object
    prompts: list[str]
    ids: list[str] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)


class Trial:
    def __init__(self, folder, provider, seed):
        self.folder, self.provider, self.seed = folder, provider, seed
        self.orders, self.faults = [], []
        self.counts = Counter(dict.fromkeys(("kills", "answers", *RESUMABLE), 0))

    async def lane(self, name, kills, **policy):
        """One worker after another. Each takes on the unfinished orders of the last."""
        moments, kinds = random.Random(f"{self.seed} {name} moments"), random.Random(f"{self.seed} {name} kinds")
        orders = (self.new_order(f"{name}{n}", *kinds.choice(KINDS)) for n in count())
        slots = [next(orders) for _ in range(JOBS_AT_ONCE)]
        for _ in range(kills):
            async with start_worker(self.folder, self.provider.url, **policy) as worker:
                working = asyncio.create_task(self.work(worker, slots, orders))
                # Counting requests spreads the kills over the work alike on a slow machine and on a quick one.
                enough = self.provider.request_count + moments.choice([0, *range(0, 60, 6)])
                while self.provider.request_count < enough and not working.done():
                    await asyncio.sleep(0.005)
                await asyncio.sleep(moments.uniform(0, 0.05))
                await worker.kill()
                await working
            self.counts["kills"] += 1
            if self.faults:
                return
        async with start_worker(self.folder, self.provider.url, **policy) as worker:
            await self.work(worker, slots, iter(()))

    def new_order(self, name, pattern, ending, pictures):
        self.orders.append(Order(user_app.order(pattern, name + ending), [name + ending + end for end in pictures]))
        return self.orders[-1]

    async def work(self, worker, slots, orders):
        async def tend(slot):
            with suppress(Died):
                while slots[slot] is not None:
                    await self.see_through(worker, slots[slot])
                    slots[slot] = next(orders, None)

        with suppress(Died):
            await worker.recover()
            await asyncio.gather(*map(tend, range(len(slots))))

    async def see_through(self, worker, order):
        try:
            async with asyncio.timeout(PATIENCE):
                if not order.ids:
                    order.ids.append((await worker.start_job(order.spec)).id)
                while (job := await worker.wait_job(order.ids[-1])).outcome != "ok":
                    if job.outcome == "paused":
                        await self.answer(worker, order, job.waiting[-1])
                    elif job.error is not None and job.error.code in RESUMABLE:
                        order.ids.append((await worker.start_resume(job.id)).id)
                        self.counts[job.error.code] += 1
                    else:
                        raise OrchestralError(f"it ended {job.status}: {job.error}")
        except (OrchestralError, TimeoutError) as error:
            self.faults.append(f"lost: {order.spec.input['prompt']}: {error!r}")

    async def answer(self, worker, order, question):
        if question.id in order.answered:
            raise OrchestralError(f"the answer to {question.id} was forgotten")
        await worker.answer(question.id, {"chosen": question.payload["options"][-1]["value"]})
        order.answered.add(question.id)
        self.counts["answers"] += 1

    async def audit(self):
        async with user_app.open_runtime(self.folder, self.provider.url) as runtime:
            ledger = await self.read_ledger(runtime)
            for order in self.orders:
                if order.ids:
                    await self.audit_order(runtime, order)
        bill = self.provider.bill
        for prompt, payments in bill.items():
            shown = Counter(ledger[prompt].values())
            if payments > 1 + shown["uncertain"] or shown["billed"] != 1:
                self.faults.append(f"paid silently: {prompt}: {payments} payments, and a ledger of {dict(shown)}")
        self.faults += [f"submitted after its checkpoint: {prompt}" for prompt in self.provider.paid_after_a_poll]
        return {
            "kills": self.counts["kills"],
            "jobs": sum(bool(order.ids) for order in self.orders),
            "answers": self.counts["answers"],
            "resumes": {code: self.counts[code] for code in RESUMABLE},
            "paid_steps": len(bill),
            "queued_steps": sum(prompt.endswith("queued") for prompt in bill),
            "second_payments": bill.total() - len(bill),
            "uncertain_in_ledger": sum(list(calls.values()).count("uncertain") for calls in ledger.values()),
            "media_files": self.audit_files(),
            "faults": self.faults,
        }

    async def read_ledger(self, runtime):
        """The status of each call, by prompt. This includes jobs whose worker died before it could give their id."""
        ledger, cursor = defaultdict(dict), None
        while True:
            page = await runtime.list_jobs(limit=1000, cursor=cursor)
            for job in page.jobs:
                if job.outcome is None:
                    self.faults.append(f"left unfinished: {job.input['prompt']}")
                for entry in (await runtime.spend(job.id)).entries:
                    ledger[entry.step.rpartition("/")[2] or job.input["prompt"]][entry.id] = entry.status
            if (cursor := page.next_cursor) is None:
                return ledger

    async def audit_order(self, runtime, order):
        # The picture must be the last that was paid for, or a result was in hand and was dropped.
        expected = [f"{prompt}!{self.provider.bill[prompt]}" for prompt in order.prompts]
        try:
            delivered = await user_app.captions(runtime, await runtime.poll_job(order.ids[-1]))
        except (OrchestralError, AssertionError) as error:
            delivered = repr(error)
        if delivered != expected:
            self.faults.append(f"wrong result: {delivered} in place of {expected}")

    def audit_files(self):
        with closing(sqlite3.connect(Path(self.folder, "db", "jobs.db"))) as database:
            if (verdict := database.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                self.faults.append(f"damaged database: {verdict}")
        files = list(Path(self.folder, "media").rglob("sha256-*"))
        for file in files:
            data = file.read_bytes()
            if file.name != f"sha256-{hashlib.sha256(data).hexdigest()}" or data != picture(*caption(data).split("!")):
                self.faults.append(f"damaged media: {file.name}")
        return len(files)


async def run(kills, seed):
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        provider.seconds = 0.02
        trial = Trial(folder, provider, seed)
        await asyncio.gather(trial.lane("a", kills - kills // 2), trial.lane("b", kills // 2, uncertain_calls="repeat"))
        return {"seed": seed, **await trial.audit(), "seconds": round(time.monotonic() - began)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    figures = asyncio.run(run(**vars(parser.parse_args())))
    print(json.dumps(figures))
    sys.exit(bool(figures["faults"]))
