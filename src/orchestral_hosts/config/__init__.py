"""A runtime described by `orchestral.toml`. The command line builds its own with the same call."""

from ._building import load_runtime

__all__ = ["load_runtime"]
