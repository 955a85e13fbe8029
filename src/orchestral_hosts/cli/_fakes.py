"""The runtime for `--fake`, which runs the whole catalog on fake models."""

import re
from pathlib import Path

from orchestral_adapters.fake import fake_chat, fake_models, tool_call
from orchestral_core import ChatInput, ChatToolCall, DispatchContext, Policy
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

from .._shipped import register_shipped

PRICE = 0.01
"""The pretend cost of each call, so that budgets and quotes can be tried out."""


def fake_runtime(folder: Path) -> InlineRuntime:
    turns = [tool_call("text-to-image", prompt="A first sketch."), _deliver]
    runtime = InlineRuntime(
        store=SqliteJobStore(folder / "jobs.db"),
        media=DirectoryMediaStore(folder / "media"),
        models=[*fake_models(cost=PRICE, vary="always"), fake_chat(turns, cost=PRICE)],
        policy=Policy(prices={"fake": PRICE}),
        ask_user="park",
    )
    register_shipped(runtime)
    return runtime


def _deliver(input: ChatInput, _: DispatchContext) -> ChatToolCall:
    """Deliver the image from the last tool call. Its handle depends on what the session already contains."""
    handles = re.findall(r"\bimage_\d+", input.messages[-1].model_dump_json())
    deliverables = [{"handle": handle} for handle in handles[:1]]
    return tool_call("complete_task", summary="A fake drew one picture.", deliverables=deliverables)
