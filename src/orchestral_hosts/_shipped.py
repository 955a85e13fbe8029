"""Every pattern that ships with the library, for the runtimes that the hosts build."""

from orchestral_core import MissingExtraError
from orchestral_patterns import register_catalog
from orchestral_patterns.orchestrator import create_orchestrator_agent
from orchestral_runtime import InlineRuntime


def register_shipped(runtime: InlineRuntime) -> object:
    """Register them, and return the media operations that they were given.

    Without the `ffmpeg` extra there are none, and the patterns that edit media, and the agent, are left out.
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
