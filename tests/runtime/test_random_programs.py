"""Crash random programs at every write. The provider's own bill is the judge."""

import asyncio
import os

import uvloop
from hypothesis import HealthCheck, Phase, given, settings

from orchestral_runtime.sqlite import SqliteJobStore
from orchestral_runtime.testing import check_crashes
from tests.runtime.helpers import request, say
from tests.runtime.programs import PROGRAMS, Vendor, is_timed, metas_for

SCALE = int(os.environ.get("ORCHESTRAL_PROGRAMS", "1"))


def seeded(examples):
    return settings(
        max_examples=examples * SCALE,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


async def check(program, **options):
    vendors, metas = [], metas_for(program)

    def models():
        vendors.append(Vendor())
        return [vendors[-1].model]

    report = await check_crashes(request(metas[0]), models=models, patterns=[say, *metas], drain_timeout=1, **options)

    calm = report.trials[0]
    assert calm.job.status == "done", calm.job.error
    assert len(report.trials) > 2
    for trial, vendor in zip(report.trials, vendors, strict=False):
        entries = trial.spend.entries
        billed, uncertain = (sum(entry.status == status for entry in entries) for status in ("billed", "uncertain"))
        assert trial.job.status == "done", (trial.crashed_at, trial.job.error)
        assert billed <= vendor.bill.total() <= billed + uncertain, trial.crashed_at
        assert sum(count - 1 for text, count in vendor.bill.items() if text != "same") <= uncertain, trial.crashed_at
        if not is_timed(program):
            assert trial.job.output == calm.job.output, trial.crashed_at
            assert billed == vendors[0].bill.total(), trial.crashed_at
    assert report.problems == []


@seeded(60)
@given(PROGRAMS)
def test_in_memory(program):
    asyncio.run(check(program))


@seeded(4)
@given(PROGRAMS)
def test_on_sqlite(tmp_path, program):
    def store():
        return SqliteJobStore(tmp_path / f"{os.urandom(8).hex()}.db")

    asyncio.run(check(program, store=store))


@seeded(10)
@given(PROGRAMS)
def test_on_uvloop(program):
    uvloop.run(check(program))
