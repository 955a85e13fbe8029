"""Checks that stored media still exists and still matches the digest in its id."""

import hashlib
import re
from collections.abc import Iterable

from .._base.errors import InputError
from ..media import MEDIA_ID, MediaStore

_ASSET_FIELD = re.compile(rf'"assetId": ?"({MEDIA_ID.pattern})"')


async def verify_media(media: MediaStore, json_text: str | None) -> None:
    """Raise `ASSET_NOT_FOUND` or `ASSET_DAMAGED` if an asset named in the JSON is missing or damaged.

    Only the library's own media stores have a `verify` method, and only ids in their format are checked. An application
    that keeps its bytes elsewhere is not affected.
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
            f"the stored bytes of {asset_id} do not match its checksum. Store the original again with media.put, or "
            "generate a new result with redo or fresh."
        )
        raise InputError(message, code="ASSET_DAMAGED", details={"assetId": asset_id})
