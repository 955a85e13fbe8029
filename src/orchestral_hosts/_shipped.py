"""Registers all of the library's patterns in the runtimes that the hosts build."""

from orchestral_core import MissingExtraError
from orchestral_patterns import register_catalog
from orchestral_patterns.orchestrator import create_orchestrator_agent
from orchestral_runtime import InlineRuntime


def register_shipped(runtime: InlineRuntime) -> object:
    """Register the library's patterns, and return the media operations that they use.

    Without the `ffmpeg` extra, this returns `None` and skips the agent and the patterns that edit media.
    """
    try:
        from orchestral_adapters.ffmpeg import FfmpegOps
        from orchestral_patterns import recipes
    except MissingExtraError:
        register_catalog(runtime.registry, {}, assets=runtime.assets, missing_ops="skip")
        return None
    ops = FfmpegOps(runtime.media)
    register_catalog(runtime.registry, ops, assets=runtime.assets)
    runtime.registry.add_from_manifest(recipes.MANIFEST, recipes, ops)
    runtime.registry.register(create_orchestrator_agent())
    return ops
