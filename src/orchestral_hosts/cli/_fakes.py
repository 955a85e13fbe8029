"""`--fake`: the whole catalog on fake models."""

from pathlib import Path

from orchestral_adapters.fake import fake_chat, fake_models, tool_call
from orchestral_core import MissingExtraError, Policy
from orchestral_patterns import register_catalog
from orchestral_patterns.orchestrator import create_orchestrator_agent
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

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
    return with_catalog(runtime)


def with_catalog(runtime: InlineRuntime) -> InlineRuntime:
    """Without the `ffmpeg` extra, the patterns that edit media, and the agent that uses them, are left out."""
    try:
        from orchestral_adapters.ffmpeg import FfmpegOps
        from orchestral_patterns import recipes
    except MissingExtraError:
        register_catalog(runtime.registry, {}, assets=runtime.assets, missing_ops="skip")
    else:
        ops = FfmpegOps(runtime.media)
        register_catalog(runtime.registry, ops, assets=runtime.assets)
        runtime.registry.add_from_manifest(recipes.MANIFEST, recipes, ops)
        runtime.registry.register(create_orchestrator_agent())
    return runtime
