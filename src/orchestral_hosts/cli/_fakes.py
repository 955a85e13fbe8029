"""`--fake`: the whole catalog on fake models."""

from pathlib import Path

from orchestral_adapters.fake import fake_chat, fake_models, tool_call
from orchestral_core import Policy
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

from .._shipped import register_shipped

PRICE = 0.01
"""What each call pretends to cost, so that budgets and quotes can be tried."""


def fake_runtime(folder: Path) -> InlineRuntime:
    turns = [
        tool_call("text-to-image", prompt="A first sketch."),
        tool_call("complete_task", summary="A fake drew one picture.", deliverables=[{"handle": "image_1"}]),
    ]
    runtime = InlineRuntime(
        store=SqliteJobStore(folder / "jobs.db"),
        media=DirectoryMediaStore(folder / "media"),
        models=[*fake_models(cost=PRICE), fake_chat(turns, cost=PRICE)],
        policy=Policy(prices={"fake": PRICE}),
        ask_user="park",
    )
    register_shipped(runtime)
    return runtime
