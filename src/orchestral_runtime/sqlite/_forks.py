"""Surviving `fork`, which `multiprocessing` and some web servers use.

A child inherits SQLite's belief that it holds the parent's locks, but not the locks. Its writes could then go to a log
that the parent deletes. So every connection is closed before a fork, and opened again when it is next needed.
"""

import os
import threading
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from .._disk import store_error


class Connected(Protocol):
    path: Path

    def pause(self) -> bool:
        """Close all connections, and block new ones. Return whether that succeeded."""

    def resume(self) -> None: ...
    def disown(self) -> None: ...


_guard = threading.RLock()
_connected: WeakSet[Connected] = WeakSet()
_paused: dict[Connected, bool] = {}
_unsafe: set[Path] = set()


def watch_forks(connected: Connected) -> None:
    if connected.path in _unsafe:
        cause = "was being read when this process was forked, which SQLite forbids. Start the process with spawn."
        raise store_error(connected.path, "STORE_FORKED", cause)
    with _guard:
        _connected.add(connected)


def _before() -> None:
    _guard.acquire()
    for connected in list(_connected):
        _paused[connected] = connected.pause()


def _in_parent() -> None:
    while _paused:
        _paused.popitem()[0].resume()
    _guard.release()


def _in_child() -> None:
    global _guard
    _guard = threading.RLock()
    _connected.clear()
    while _paused:
        connected, is_closed = _paused.popitem()
        connected.disown()
        if not is_closed:
            _unsafe.add(connected.path)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
