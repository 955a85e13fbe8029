"""Formats jobs as text, without any I/O."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from orchestral_core import Job, JobEvent, Spend

from .._files import media_in
from ..projection import JobView, StepView
from ._text import local_time, one_line, table, total, usd

_ENVELOPE = ("assets", "cost", "latencyMs", "modality", "model", "provider")


def state_of(job: Job) -> str:
    return "paused" if job.outcome == "paused" else job.status


def job_list(jobs: Sequence[Job]) -> str:
    rows = [(job.id, local_time(job.created_at), state_of(job), job.pattern_id, _gist(job.input)) for job in jobs]
    return table([("JOB", "STARTED", "STATE", "PATTERN", "INPUT"), *rows])


def _gist(input: Any) -> str:
    values = input.values() if isinstance(input, dict) else [input]
    return one_line(max((value for value in values if isinstance(value, str)), key=len, default=""), 40)


def job_page(job: Job, view: JobView, spend: Spend) -> str:
    facts = [
        ("Job", job.id),
        ("Pattern", job.pattern_id),
        ("State", state_of(job)),
        ("Started", local_time(job.created_at)),
        ("Session", job.session_id),
        ("Resumes", job.resumed_from),
        ("Model", view.model and f"{view.model} ({view.why})"),
        ("Cost", total(spend.total, spend.known)),
        ("Input", one_line(json.dumps(job.input, ensure_ascii=False), 2000)),
        ("Error", job.error and job.error.message),
        ("Reason", job.cancel_reason),
        *(("Note", note) for note in view.notes),
    ]
    steps = [
        (step.path, "reused" if step.reused else step.status, step.model or "", _cost(step.cost), _remark(step))
        for step in walk(view.steps)
    ]
    unsure = [
        f"Call {entry.id} to {entry.model} may have been billed."
        for entry in spend.entries
        if entry.status == "uncertain" and job.outcome is not None
    ]
    parts = [
        table((name, one_line(value)) for name, value in facts if value),
        table([("STEP", "STATE", "MODEL", "COST", ""), *steps]) if steps else "",
        "\n".join(unsure),
    ]
    return "\n\n".join(filter(None, parts))


def walk(steps: Sequence[StepView]) -> Iterator[StepView]:
    for step in steps:
        yield step
        yield from walk(step.steps)


def _cost(cost: float | None) -> str:
    return "" if cost is None else usd(cost)


def _remark(step: StepView) -> str:
    return one_line(step.error.message if step.error else step.why or doing(step), 200)


def doing(work: JobView | StepView) -> str:
    percent = "" if work.fraction is None else f"{work.fraction:.0%}"
    is_over = work.ended_at is not None
    return "" if is_over else one_line(f"{percent} {work.message or work.text[-60:]}", 200)


def event_line(event: JobEvent) -> str | None:
    """Return the line to print permanently for an event, or `None` if it needs none."""
    match event.type:
        case "job:step":
            state, facts = "reused" if event.reused else "done", [event.model, not event.reused and _cost(event.cost)]
        case "job:step-failed":
            state, facts = "failed", [event.error.message if event.error else None]
        case "job:tool-call":
            state, facts = "tool", [event.tool]
        case _:
            return None
    return "  ".join([f"  {state:<6}", *(one_line(fact, 200) for fact in [event.path, *facts] if fact)])


def output_text(output: Any) -> str:
    """Return the part of an output to print, which excludes the media that is saved as files."""
    if isinstance(output, dict):
        listed = output.get("assets")
        unsaved = [each for each in listed if not media_in(each)] if isinstance(listed, list) else listed
        if isinstance(output.get("text"), str):
            return str(output["text"])
        is_plans = output.keys() >= {"values", "steps"} and isinstance(output["values"], dict)
        said = output["values"] if is_plans else {name: output[name] for name in output if name not in _ENVELOPE}
        output = {name: value for name, value in {"assets": unsaved or [], **said}.items() if value not in ([], {})}
    if output is None or output == {}:
        return ""
    return output if isinstance(output, str) else json.dumps(output, indent=2, ensure_ascii=False)
