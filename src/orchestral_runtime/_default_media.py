"""Chooses where media is kept when a runtime is given no media store."""

import os
import sys
from pathlib import Path

from orchestral_core import DiagnosticsLogger, MediaStore
from orchestral_core.record import RecordStore

from ._directory_media import DirectoryMediaStore


def default_media(store: RecordStore, logger: DiagnosticsLogger) -> MediaStore:
    """Return the job store's default, or else a folder, because a custom job store may outlive the process."""
    if (media := store.default_media()) is not None:
        return media
    folder = _state_folder() / "orchestral" / "media"
    logger.warn(f"media is kept in {folder}. If other machines or containers use this job store, pass a shared media=.")
    return DirectoryMediaStore(folder)


def _state_folder() -> Path:
    usual = {"win32": os.environ.get("LOCALAPPDATA") or "~", "darwin": "~/Library/Application Support"}
    return Path(os.environ.get("XDG_STATE_HOME") or usual.get(sys.platform, "~/.local/state")).expanduser()
