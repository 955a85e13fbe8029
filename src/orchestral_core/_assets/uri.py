"""Converts handles to and from URIs such as `asset://image_1`, which a language model can use as links."""

import re
from urllib.parse import quote, unquote

from .._base.errors import InputError

_scheme = "asset://"


def set_asset_uri_scheme(scheme: str) -> None:
    """Change the URI scheme for the whole process. The default is `asset://`."""
    global _scheme
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*://", scheme):
        raise InputError(
            f'{scheme!r} is not a URI scheme. Use a form like "asset://".', code="ASSET_URI_SCHEME_INVALID"
        )
    _scheme = scheme


def to_asset_uri(handle: str) -> str:
    """Return the URI for a handle, such as `asset://image_1`."""
    return _scheme + quote(handle, safe="!*'()")


def is_asset_uri(reference: str) -> bool:
    """Return whether a string starts with the asset URI scheme. The comparison is case-sensitive."""
    return reference.startswith(_scheme)


def from_asset_uri(reference: str) -> str:
    """Return the handle in an asset URI. Any other string is returned unchanged.

    If the URI has an invalid percent-escape, the handle is returned without decoding.
    """
    if not is_asset_uri(reference):
        return reference
    encoded = reference.removeprefix(_scheme)
    if re.search(r"%(?![0-9A-Fa-f]{2})", encoded):
        return encoded
    try:
        return unquote(encoded, errors="strict")
    except UnicodeDecodeError:
        return encoded
