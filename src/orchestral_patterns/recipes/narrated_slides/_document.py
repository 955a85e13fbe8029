"""Reads a Markdown file and its images."""

import asyncio
import base64
import mimetypes
import os
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from orchestral_core import InputError, MediaStore, needs_extra

from ._scenes import Block, Picture, Scene

MAX_DOCUMENT_BYTES = 2 * 2**20
MAX_DOCUMENT_LINES = 20_000
MAX_PICTURE_BYTES = 64 * 2**20


async def read_markdown(
    path: str | os.PathLike[str], media: MediaStore, *, root: str | os.PathLike[str] | None = None
) -> list[Scene]:
    """Read a Markdown file as scenes for `meta_narrated-slides`.

    Args:
        path: The Markdown file, in UTF-8.
        media: The store in which to put the document's local images. Remote images are left out.
        root: The folder that images must be inside, so that an untrusted document cannot expose other files. It
            defaults to the document's git repository, or else the document's folder.

    Raises:
        InputError: If the file or one of its images cannot be used, or there is nothing to read aloud.
    """
    with needs_extra("cli"):
        from ._outline import PictureLink, outline

    document = Path(path)
    sections = await asyncio.to_thread(lambda: outline(_read_text(document)))
    folder = await asyncio.to_thread(lambda: Path(root).resolve() if root else _project_of(document))
    stored: dict[str, list[Block]] = {}

    async def picture(link: PictureLink) -> list[Block]:
        if link.source not in stored:
            try:
                data = await asyncio.to_thread(_read_picture, link.source, document, folder)
            except InputError as error:
                reason = error.message.removeprefix(f"{error.code}: ")
                raise InputError(f"{document}, line {link.line}: {reason}", code=error.code) from error
            stored[link.source] = [Picture(asset_id=(await media.put(data)).asset_id)] if data else []
        return stored[link.source]

    scenes = []
    for section in sections:
        blocks: list[Block] = []
        for block in section.blocks:
            blocks += await picture(block) if isinstance(block, PictureLink) else [block]
        if section.heading or blocks:
            scenes.append(Scene(heading=section.heading, is_title=section.level == 1, blocks=blocks))
    if not scenes:
        message = f"{document} has nothing to read aloud. Use a Markdown file with a heading or a paragraph."
        raise InputError(message, code="NOTHING_TO_NARRATE")
    return scenes


def _read_text(document: Path) -> str:
    try:
        with document.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        message = f"cannot read {document}: {error.strerror}. Pass the path of a Markdown file."
        raise InputError(message, code="DOCUMENT_UNREADABLE") from error
    lines = data.splitlines()
    if len(data) > MAX_DOCUMENT_BYTES or len(lines) > MAX_DOCUMENT_LINES:
        message = f"{document} is over {MAX_DOCUMENT_BYTES >> 20} MB or {MAX_DOCUMENT_LINES:,} lines. Split it."
        raise InputError(message, code="DOCUMENT_TOO_LARGE")
    try:
        text = b"\n".join(lines).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{document} is not UTF-8 text. Save it as UTF-8.", code="DOCUMENT_UNREADABLE") from error
    if "\0" in text:
        raise InputError(f"{document} has NUL bytes. Save it as plain UTF-8 text.", code="DOCUMENT_UNREADABLE")
    return text


def _project_of(document: Path) -> Path:
    folder = document.parent.resolve()
    return next((parent for parent in [folder, *folder.parents] if (parent / ".git").exists()), folder)


def _read_picture(source: str, document: Path, root: Path) -> bytes | None:
    """Return an image's bytes, or `None` if slides do not show it: a remote image, a badge or a video."""
    with needs_extra("ffmpeg"):
        from ._pictures import is_badge, open_picture

    scheme, _, rest = source.partition(":")
    name = unquote(source.removeprefix("file://").partition("#")[0].partition("?")[0]).replace("\\", "/")
    is_remote = name.startswith("//") or (rest.startswith("//") and scheme != "file")
    is_video = (mimetypes.guess_type(name)[0] or "").startswith("video/")
    if scheme.lower() == "data":
        name, data = "inside the document", _decode(rest)
    elif not name or is_remote or is_video or source.endswith("#gh-dark-mode-only"):
        return None
    else:
        data = _read_file(name, document, root)
    return None if is_badge(*open_picture(data, name)[1]) else data


def _decode(data_url: str) -> bytes:
    kind, _, payload = data_url.partition(",")
    data = unquote_to_bytes(payload)
    try:
        return base64.b64decode(data + b"==") if kind.endswith(";base64") else data
    except ValueError as error:
        raise InputError("the embedded picture is truncated. Embed it again.", code="PICTURE_UNREADABLE") from error


def _read_file(name: str, document: Path, root: Path) -> bytes:
    try:
        path = Path(os.path.realpath(document.parent / name))
        # As on GitHub, a leading slash can mean the project's root.
        if name.startswith("/") and (from_root := root / name.lstrip("/")).exists():
            path = from_root.resolve()
        if not path.is_file():
            raise InputError(f"the picture {name} is missing. Add it, or remove the link.", code="PICTURE_MISSING")
        if not path.is_relative_to(root):
            message = f"the picture {name} is outside {root}. Move it there, or allow a wider folder with --root."
            raise InputError(message, code="PICTURE_OUTSIDE_ROOT")
        if path.stat().st_size > MAX_PICTURE_BYTES:
            message = f"the picture {name} is over {MAX_PICTURE_BYTES >> 20} MB. Make it smaller."
            raise InputError(message, code="PICTURE_UNREADABLE")
        return path.read_bytes()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the picture {name}: {error}.", code="PICTURE_UNREADABLE") from error
