"""Finds the assets in a value, and saves them as files."""

import asyncio
import os
import re
import secrets
from pathlib import Path
from typing import Any, get_args

from orchestral_core import AssetKind, InputError, MediaStore, sniff_media
from orchestral_core._internal import json_objects
from orchestral_core.media import MEDIA_ID

_HEAD_BYTES = 4096


def media_in(value: Any) -> dict[str, str]:
    """Map the id of each stored asset in an output or a question to its label, or else its modality."""
    found: dict[str, str] = {}
    for part in json_objects(value):
        asset_id = offered_asset(part) or part.get("assetId")
        if isinstance(asset_id, str) and MEDIA_ID.fullmatch(asset_id):
            found.setdefault(asset_id, str(part.get("label") or part.get("modality") or "media"))
    return found


def offered_asset(part: dict[str, Any]) -> Any:
    """Return the asset id if this object is a media option of a choice question, and `None` otherwise."""
    return part.get("value") if part.get("tag") in get_args(AssetKind) else None


async def extension_of(media: MediaStore, asset_id: str) -> str:
    return sniff_media(b"".join([chunk async for chunk in media.stream(asset_id, 0, _HEAD_BYTES)])).extension


async def save_into(media: MediaStore, asset_id: str, folder: Path, label: str) -> Path:
    """Save an asset in a folder, unless it is already there. Its name includes its digest, so takes never collide."""
    stem = "-".join(re.findall(r"\w+", label.lower()))[:48] or "media"
    path = folder / f"{stem}-{asset_id[-12:]}.{await extension_of(media, asset_id)}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        await save_asset(media, asset_id, path)
    return path


async def save_asset(media: MediaStore, asset_id: str, path: Path) -> None:
    """Save an asset to a path atomically, so that an existing file is replaced only by a complete one."""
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
        raise unwritable(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def unwritable(path: Path, error: OSError) -> InputError:
    message = f"cannot write {path}: {error.strerror}. Choose a folder that exists and that you can write to."
    return InputError(message, code="OUTPUT_UNWRITABLE")
