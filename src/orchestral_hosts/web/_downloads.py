"""Serves stored media, with support for ranges, in a way that a browser never runs as a page."""

import mimetypes
import re

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from orchestral_core import InputError, MediaStore, StoredAsset

from ._problems import problem_response

_ONE_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
_EXTENSIONS = {"audio/wav": ".wav", "audio/mp4": ".m4a", "image/webp": ".webp", "application/x-subrip": ".srt"}


def download(request: Request, media: MediaStore, asset: StoredAsset) -> Response:
    etag = f'"{asset.asset_id}"'
    # The browser caches the bytes but must revalidate, because the next user to sign in may not have access.
    headers = {"ETag": etag, "Cache-Control": "private, no-cache", "Accept-Ranges": "bytes", **_presentation(asset)}
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    wanted = request.headers.get("range", "") if request.headers.get("if-range", etag) == etag else ""
    span = _span(wanted, asset.size)
    start, end = span or (0, asset.size)
    if span and start >= end:
        error = InputError(
            f"the asset has {asset.size:,} bytes. Request a range within them.", code="RANGE_NOT_SATISFIABLE"
        )
        return problem_response(error, {"Content-Range": f"bytes */{asset.size}"})
    headers["Content-Length"] = str(end - start)
    if span:
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{asset.size}"
    status = 206 if span else 200
    if request.method == "HEAD":
        return Response(None, status, headers, asset.mime)
    return StreamingResponse(media.stream(asset.asset_id, start, end), status, headers, asset.mime)


def _span(header: str, size: int) -> tuple[int, int] | None:
    """Parse a `Range` header as `(start, exclusive end)`. RFC 9110 allows ignoring malformed or multiple ranges."""
    first, last = found.groups() if (found := _ONE_RANGE.fullmatch(header)) else ("", "")
    if not first:
        return (max(size - int(last), 0), size) if last else None
    if not last:
        return int(first), size
    return (int(first), min(int(last) + 1, size)) if int(first) <= int(last) else None


def _presentation(asset: StoredAsset) -> dict[str, str]:
    """Serve inline only the formats that cannot contain a script. An SVG still displays in an `<img>`, safely."""
    extension = _EXTENSIONS.get(asset.mime) or mimetypes.guess_extension(asset.mime) or ""
    name = f'filename="{asset.modality}-{asset.asset_id[-8:]}{extension}"'
    if asset.modality in ("image", "audio", "video") and "xml" not in asset.mime:
        return {"Content-Disposition": f"inline; {name}"}
    return {"Content-Disposition": f"attachment; {name}", "Content-Security-Policy": "sandbox; default-src 'none'"}
