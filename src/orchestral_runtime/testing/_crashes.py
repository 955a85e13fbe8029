"""The crash checker."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from orchestral_core import (
    AskRequest,
    Job,
    JobSpec,
    MediaStore,
    ModelCapability,
    Policy,
    Spend,
    silent_diagnostics_logger,
)
from orchestral_core._internal import MaybeAwaitable, load_json, resolved
from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore
from orchestral_core.record import Lease, RecordStore, Release, RowFilter

from .._runtime import InlineRuntime
from ._answers import ScriptedAnswers, accept_first
from ._crashing_store import CrashingStore

_MOST_QUESTIONS = 100
_REMEDY = "Keep randomness, clocks and I/O inside ctx.compute."


@dataclass(frozen=True)
class Trial:
    """One run of the job. `crashed_at` counts the writes before the crash, and is `None` for the run without one."""

    crashed_at: int | None
    job: Job
    spend: Spend


@dataclass
class CrashReport:
    """The result of `check_crashes`. The first trial has no crash."""

    trials: list[Trial] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems


async def check_crashes(
    spec: JobSpec | Mapping[str, Any],
    *,
    models: Iterable[ModelCapability] | Callable[[], Iterable[ModelCapability]],
    ask_user: Callable[[AskRequest], Any] = accept_first,
    store: Callable[[], MaybeAwaitable[RecordStore]] = InMemoryJobStore,
    media: MediaStore | None = None,
    policy: Policy | None = None,
    setup: Callable[[InlineRuntime], object] | None = None,
    **options: Any,
) -> CrashReport:
    """Check that a job survives a crash at any point without paying twice.

    The job runs once normally, and then once for each write that it makes. Each of those trials crashes at its write,
    recovers in a new runtime, and is compared with the first. A call that the crash leaves uncertain is repeated.

    ```python
    report = await check_crashes(spec, models=fake_models, patterns=patterns)
    assert report.problems == []
    ```

    Args:
        spec: The job to run.
        models: The models, or a function that creates them for each trial. Use fakes, because the job runs many times.
        ask_user: Answers each question after the job has parked.
        store: A function that creates an empty store for each trial.
        media: The media store, which all trials share.
        policy: The policy of each runtime.
        setup: A function that is called with each new runtime, for example to register patterns.
        **options: Other arguments of `InlineRuntime`, such as `patterns`.

    Returns:
        A report of the steps that were paid for twice and the code that did not replay.
    """
    catalog = models if callable(models) else list(models)
    options |= {"media": media or InMemoryMediaStore(), "policy": replace(policy or Policy(), uncertain_calls="repeat")}
    options = {"logger": silent_diagnostics_logger, **options, "patterns": list(options.get("patterns", ()))}
    report, crash_at = CrashReport(), None
    while True:
        answers = ScriptedAnswers(*ask_user.answers) if isinstance(ask_user, ScriptedAnswers) else ask_user
        trial_options = {"models": list(catalog() if callable(catalog) else catalog), **options}
        real = await resolved(store())
        try:
            crash_at = await _TrialRunner(real, spec, answers, setup, trial_options, report).play(crash_at)
        finally:
            await real.aclose()
        if crash_at is None:
            return report


@dataclass
class _TrialRunner:
    """Runs the job once for each crash point, and recovers it in a second runtime."""

    store: RecordStore
    spec: JobSpec | Mapping[str, Any]
    ask_user: Callable[[AskRequest], Any]
    setup: Callable[[InlineRuntime], object] | None
    options: dict[str, Any]
    report: CrashReport

    async def play(self, crash_at: int | None) -> int | None:
        """Add a trial to the report, and return the next crash point, if there is one worth trying."""
        crashing = CrashingStore(self.store, math.inf if crash_at is None else crash_at)
        async with await self._runtime(crashing) as runtime:
            caller = asyncio.ensure_future(self._finish(runtime, None))
            await asyncio.wait([caller, crashing.crash], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            caller.cancel()
            await asyncio.wait([caller])
            if not caller.cancelled() and caller.exception() and crashing.next_crash_at is None:
                caller.result()
        if crashing.next_crash_at is not None:
            await crashing.crash
        elif crash_at is not None:
            return None
        for id, pulse in (await self.store.pulses([crashing.root_id] if crashing.root_id else [])).items():
            if pulse.owned:  # what the operating system does for a dead process
                await self.store.commit([Release(id)], Lease(id, pulse.token))
        async with await self._runtime(CrashingStore(self.store, math.inf)) as runtime:
            await runtime.recover()
            job = await self._finish(runtime, crashing.root_id)
            trial = Trial(crash_at, job, await runtime.spend(job.id))
        self.report.trials.append(trial)
        for problem in [*await self._divergences(job, crashing), *_differences(self.report.trials[0], trial)]:
            if problem not in self.report.problems:
                self.report.problems.append(problem)
        if job.outcome == "paused" or _diverged_step(job):
            return None  # each further divergence would be waited for, and would say the same
        return crashing.next_crash_at or 0

    async def _runtime(self, store: CrashingStore) -> InlineRuntime:
        runtime = InlineRuntime(store=cast(RecordStore, store), ask_user="park", **self.options)
        if self.setup is not None:
            await resolved(self.setup(runtime))
        return runtime

    async def _finish(self, runtime: InlineRuntime, job_id: str | None) -> Job:
        job = await runtime.wait_job(job_id or (await runtime.start_job(self.spec)).id)
        for _ in range(_MOST_QUESTIONS):
            if job.outcome != "paused":
                break
            await runtime.answer(job.waiting[0].id, await resolved(self.ask_user(job.waiting[0])))
            job = await runtime.wait_job(job.id)
        return job

    async def _divergences(self, job: Job, crashing: CrashingStore) -> list[str]:
        problems = []
        rows = {row.id: row for row in await self.store.rows(RowFilter(root_id=job.id))}
        for row in rows.values():
            for event in await self.store.events(row.id, 0, 1_000_000):
                if event.type == "job:replay-diverged" and "message" not in (
                    fields := load_json(event.data_json or "{}")
                ):
                    name = fields["path"]
                    problems.append(f"{name} does not replay: it was recorded, and not asked for again. {_REMEDY}")
        if (end := crashing.lost_end) and (row := rows[end.job_id]).output_json != end.output_json:
            problems.append(f"{row.pattern_id} does not replay: its output came out differently. {_REMEDY}")
        if job.error is not None and (step := _diverged_step(job)):
            field = (job.error.details or {}).get("field")
            problems.append(f"{step} does not replay{f': {field} differs' if field else ''}. {_REMEDY}")
            problems.append(f"{step} is paid for twice if the job is resumed after a crash. {_REMEDY}")
        if job.outcome == "paused":
            problems.append(f"{job.pattern_id} does not replay: it keeps asking new questions. {_REMEDY}")
        return problems


def _diverged_step(job: Job) -> str | None:
    is_diverged = job.error is not None and job.error.code == "REPLAY_DIVERGED"
    return (job.error.details or {}).get("recordedStep") if job.error and is_diverged else None


def _differences(baseline: Trial, trial: Trial) -> list[str]:
    problems = []
    if trial.job.status != baseline.job.status and _diverged_step(trial.job) is None:
        cause = f" ({trial.job.error.message})" if trial.job.error else ""
        problems.append(
            f"after a crash the job is {trial.job.status}{cause}, and without one it is {baseline.job.status}."
        )
    expected = _payments(baseline)
    for step, count in _payments(trial).items():
        if count > max(expected[step], 1):
            problems.append(f"{step or trial.job.pattern_id} is paid for twice after a crash. {_REMEDY}")
    return problems


def _payments(trial: Trial) -> Counter[str]:
    return Counter(entry.step for entry in trial.spend.entries if entry.status == "billed")
