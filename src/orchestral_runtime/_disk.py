"""What the stores on disk share: durable folders, and errors that name the cause."""

import errno
import os
from pathlib import Path

from orchestral_core import StoreError


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def disk_full(path: Path) -> StoreError:
    return store_error(path, "STORE_FULL", "cannot grow, because the disk is full. Free some space, and try again.")


def read_only(path: Path) -> StoreError:
    cause = "cannot be written, because it or its folder is read-only. Give this user permission, or use another path."
    return store_error(path, "STORE_READ_ONLY", cause)


def disk_error(path: Path, error: OSError) -> StoreError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return disk_full(path)
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return read_only(path)
    return store_error(path, "STORE_UNAVAILABLE", f"cannot be used: {error}. Check the path and the disk.")


def store_error(path: Path, code: str, cause: str) -> StoreError:
    return StoreError(f"{path} {cause}", code=code, details={"path": str(path)})
