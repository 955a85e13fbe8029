"""Moves media that an adapter returned as `data:` URLs into the media store."""

import binascii
import re
from typing import Any
from urllib.parse import unquote_to_bytes

from orchestral_core import InputError, MediaStore, OutputError
from orchestral_core._internal import CallListener, dump_json, keep_paid, load_json

_DATA_URL = re.compile(r"data:[^,\s]{0,200}?(;base64)?,", re.IGNORECASE)


def may_hold_media(text: str) -> bool:
    return '"data:' in text


async def store_inline_media(text: str, media: MediaStore, listener: CallListener | None = None) -> str:
    """Store each asset whose `url` or `assetId` is a `data:` URL, and return the output with its id instead."""

    async def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [await visit(item) for item in value]
        if not isinstance(value, dict):
            return value
        inline = [value[key] for key in _LINKS if isinstance(value.get(key), str) and _DATA_URL.match(value[key])]
        if not inline:
            return {key: await visit(item) for key, item in value.items()}
        asset = await keep_paid(media, decode_data_url(inline[0]), listener)
        rest = {key: item for key, item in value.items() if key not in _LINKS}
        return {"assetId": asset.asset_id, "modality": asset.modality} | rest

    try:
        return dump_json(await visit(load_json(text)))
    except (InputError, binascii.Error) as error:
        raise OutputError(f"the media in a data: URL of the output cannot be stored ({error}).") from None


_LINKS = ("url", "assetId", "asset_id")


def decode_data_url(url: str) -> bytes:
    header, _, body = url.partition(",")
    data = unquote_to_bytes(body)
    # Senders often leave the padding out, and surplus padding is ignored.
    return binascii.a2b_base64(data + b"==") if header.lower().endswith(";base64") else data


def is_data_url(text: str) -> bool:
    return _DATA_URL.match(text) is not None
