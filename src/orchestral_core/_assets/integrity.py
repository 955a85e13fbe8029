"""Checking that stored media is still there, and is still the bytes that its id names."""

import hashlib
import re
from collections.abc import Iterable

from .._base.errors import InputError
from ..media import MEDIA_ID, MediaStore

_ASSET_FIELD = re.compile(rf'"assetId": ?"({MEDIA_ID.pattern})"')


async def verify_media(media: MediaStore, json_text: str | None) -> None:
    """Raise `ASSET_NOT_FOUND` or `ASSET_DAMAGED` unless each asset in the JSON is whole.

    Only the library's own media stores have `verify`, and only ids of their form are checked, so a host that keeps its
    bytes elsewhere is not affected.
    """
    if json_text and (ids := _ASSET_FIELD.findall(json_text)) and (verify := getattr(media, "verify", None)):
        for asset_id in dict.fromkeys(ids):
            await verify(asset_id)


def check_digest(asset_id: str, chunks: Iterable[bytes]) -> None:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    if asset_id != f"sha256-{digest.hexdigest()}":
        message = (
            f"the stored bytes of {asset_id} are not those that were put. Put the original again with media.put, or "
            "make a new take with redo or fresh."
        )
        raise InputError(message, code="ASSET_DAMAGED", details={"assetId": asset_id})
