"""Writing a result, so that an existing file is replaced only by a finished one."""

import asyncio
import os
import secrets
import tempfile
from pathlib import Path

from orchestral_core import InputError, MediaStore


def check_output(path: Path, suffix: str) -> None:
    """Refuse now what could not be written after the work."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"cannot write {path}. Give the name of a {suffix} file.", code="OUTPUT_UNWRITABLE")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


async def save_asset(media: MediaStore, asset_id: str, path: Path) -> None:
    target = path.resolve()
    draft = target.with_name(f".orchestral-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            async for chunk in media.stream(asset_id):
                await asyncio.to_thread(file.write, chunk)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
        draft.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def _unwritable(path: Path, error: OSError) -> InputError:
    message = f"cannot write {path}: {error.strerror}. Choose a folder that exists and that you can write to."
    return InputError(message, code="OUTPUT_UNWRITABLE")
