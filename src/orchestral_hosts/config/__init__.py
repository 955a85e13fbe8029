"""Builds a runtime from `orchestral.toml`, in the same way as the command line does."""

from ._building import load_runtime

__all__ = ["load_runtime"]
