"""Handles as URIs, such as `asset://image_1`, for links in a language model's text."""

import re
from urllib.parse import quote, unquote

from .._base.errors import InputError

_scheme = "asset://"


def set_asset_uri_scheme(scheme: str) -> None:
    """Replace `asset://` for the whole process."""
    global _scheme
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*://", scheme):
        raise InputError(f'{scheme!r} is not a URI scheme. Write it like "asset://".', code="ASSET_URI_SCHEME_INVALID")
    _scheme = scheme


def to_asset_uri(handle: str) -> str:
    """The URI of a handle."""
    return _scheme + quote(handle, safe="!*'()")


def is_asset_uri(reference: str) -> bool:
    """Whether a string starts with the scheme, in the same case."""
    return reference.startswith(_scheme)


def from_asset_uri(reference: str) -> str:
    """The handle in a URI; any other string as it is. A URI with a broken escape is not decoded at all."""
    if not is_asset_uri(reference):
        return reference
    encoded = reference.removeprefix(_scheme)
    if re.search(r"%(?![0-9A-Fa-f]{2})", encoded):
        return encoded
    try:
        return unquote(encoded, errors="strict")
    except UnicodeDecodeError:
        return encoded
