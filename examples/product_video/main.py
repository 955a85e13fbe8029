"""Make a product video from a photo. Stop it at any time, even with kill -9: the job is kept in SQLite."""

import argparse
import asyncio
import sys
from pathlib import Path

from lineup import Lineup, read_lineup

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import (
    AskRequest,
    InputError,
    Job,
    JobFailed,
    JobSpec,
    OrchestralError,
    Policy,
    sniff_media,
    to_asset_refs,
)
from orchestral_patterns.recipes.product_video import (
    MORE_DRAFTS,
    PRODUCT_VIDEO_PATTERN_ID,
    ProductVideoOutput,
    register_product_video,
)
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

PHOTO = Path(__file__).with_name("photo.jpg")
BRIEF = "Meet Fox Tea. It is a black tea, slowly smoked over pine. One tin makes fifty cups. Try it today."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="by default, a tin of tea")
    parser.add_argument("--brief", help="what to say of the product")
    parser.add_argument("--aspect-ratio", choices=["16:9", "9:16", "1:1"], default="16:9")
    parser.add_argument("--also", choices=["16:9", "9:16", "1:1"], nargs="+", help="further shapes, at no cost")
    parser.add_argument("--logo", type=Path, help="for a corner, and for the end card")
    parser.add_argument("--end-card", metavar="TEXT", help="shown after the narration")
    parser.add_argument("--captions", choices=["plain", "boxed", "highlight", "word"], help="their style")
    parser.add_argument("--resolution", choices=["360p", "720p", "1080p"], default="720p")
    parser.add_argument("--budget", type=float, help="the most to spend on the job, in USD")
    parser.add_argument("--state", type=Path, default=Path("state/product-video"), help="for the job and its files")
    last_job = parser.add_mutually_exclusive_group()
    last_job.add_argument("--pick", metavar="ANSWER", help="answer the last job: a draft's number, more, yes or no")
    last_job.add_argument("--redo", metavar="STEP", nargs="*", help="resume the last job, and take these steps again")
    return parser.parse_args()


async def open_runtime(state: Path, lineup: Lineup) -> InlineRuntime:
    runtime = InlineRuntime(
        store=SqliteJobStore(state / "jobs.db"),
        media=DirectoryMediaStore(state / "media"),
        models=lineup.models,
        policy=Policy(prices=lineup.prices),
        ask_user="park",
    )
    register_product_video(runtime.registry, FfmpegOps(runtime.media))
    return runtime


async def begin(runtime: InlineRuntime, arguments: argparse.Namespace, lineup: Lineup) -> Job:
    """Take the job that the arguments mean to its next question, or to its end."""
    await runtime.recover()
    if arguments.pick is not None:
        return await answer(runtime, await runtime.wait_job((await last_job(runtime)).id), arguments.pick)
    if arguments.redo is not None:
        job = await runtime.resume_job((await last_job(runtime)).id, redo=arguments.redo, budget=arguments.budget)
        return await runtime.wait_job(job.id)
    return await runtime.submit_job(await new_job(runtime, arguments, films=lineup.films))


async def new_job(runtime: InlineRuntime, arguments: argparse.Namespace, *, films: bool) -> JobSpec:
    input = {
        "brief": arguments.brief or ("" if arguments.photo else BRIEF),
        "aspectRatio": arguments.aspect_ratio,
        "resolution": arguments.resolution,
        "motion": "model" if films else "pan-and-zoom",
    }
    card = arguments.end_card and {"text": arguments.end_card}
    branding = {"extraAspectRatios": arguments.also, "endCard": card, "captionStyle": arguments.captions}
    input |= {name: value for name, value in branding.items() if value}
    files = {"photo": arguments.photo or PHOTO, "logo": arguments.logo}
    assets = to_asset_refs({slot: await runtime.media.put(path) for slot, path in files.items() if path})
    return JobSpec(pattern_id=PRODUCT_VIDEO_PATTERN_ID, input=input, assets=assets, budget=arguments.budget)


async def last_job(runtime: InlineRuntime) -> Job:
    for job in (await runtime.list_jobs(limit=1)).jobs:
        return job
    raise InputError("there is no job yet. Run it without --pick and --redo first.")


def answers_to(question: AskRequest) -> dict[str, dict[str, object]]:
    """The answers that fit, by what is typed for them."""
    if question.kind == "confirm":
        return {"yes": {"confirmed": True}, "no": {"confirmed": False}}
    return {
        option["label"].removeprefix("draft-").replace(MORE_DRAFTS, "more"): {"chosen": option["value"]}
        for option in question.payload["options"]
    }


async def answer(runtime: InlineRuntime, job: Job, typed: str) -> Job:
    for question in job.waiting[:1]:
        if typed not in (answers := answers_to(question)):
            raise InputError(f"{typed!r} is not on offer. Answer with one of: {', '.join(answers)}.")
        await runtime.answer(question.id, answers[typed])
    return await runtime.wait_job(job.id)


async def show_question(runtime: InlineRuntime, question: AskRequest, folder: Path) -> None:
    print(f"\n{question.payload['body']}\n\n{question.payload['title']}")
    for option in question.payload.get("options", []):
        if option.get("tag") == "image":
            print(f"  {await save(runtime, option['value'], folder / option['label'])}")
    print("The job is parked. Answer now, or stop this program and answer later with --pick.", flush=True)


async def show_result(runtime: InlineRuntime, job: Job, folder: Path) -> None:
    if job.outcome != "ok":
        print("The job has stopped. --redo with no step resumes it, and reuses what was paid for.", file=sys.stderr)
        raise JobFailed(job)
    result = ProductVideoOutput.model_validate(job.output)
    for asset in result.assets:
        print(f"{await save(runtime, asset.asset_id, folder / asset.label)}  {asset.model or ''}".rstrip())
    for heading, notes in (("Skipped", result.skipped), ("Degraded", result.degraded)):
        for note in notes:
            print(heading, note)
    spend = await runtime.spend(job.id)
    print(f"Spent: ${spend.known:.2f}{', and calls that have no price' if spend.total is None else ''}")


async def save(runtime: InlineRuntime, asset_id: str, stem: Path) -> Path:
    data = await runtime.media.read(asset_id)
    path = stem.with_suffix(f".{sniff_media(data).extension}")
    path.write_bytes(data)
    return path


def ask(question: AskRequest) -> str:
    answers = answers_to(question)
    while (typed := input(f"[{'/'.join(answers)}] ").strip()) not in answers:
        pass
    return typed


def main(arguments: argparse.Namespace) -> None:
    print(lineup := read_lineup(), flush=True)
    # The loop rests while `input` waits, which a parked job does not mind: it is only rows in the store.
    with asyncio.Runner() as loop:
        runtime = loop.run(open_runtime(arguments.state, lineup))
        try:
            job = loop.run(begin(runtime, arguments, lineup))
            while job.waiting:
                loop.run(show_question(runtime, job.waiting[0], arguments.state))
                job = loop.run(answer(runtime, job, ask(job.waiting[0])))
            loop.run(show_result(runtime, job, arguments.state))
        finally:
            loop.run(runtime.aclose())


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (EOFError, KeyboardInterrupt):
        print()
    except OrchestralError as error:
        sys.exit(str(error))
