"""Moves media between an MCP client's model and the user's disk."""

import asyncio
import base64
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from mcp import types

from orchestral_core import InputError, MediaStore, sniff_media, to_asset_uri
from orchestral_runtime.agents import Toolbox

from .._files import save_into
from ._questions import OFFER

MAX_RESOURCE_BYTES = 32 * 2**20
_PICTURE_BYTES = 700_000  # for each result: clients reject more than about 1 MB, and base64 adds a third
_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_HEAD_BYTES = 4096


class MediaExchange:
    """Reads media only from the allowed folders, and writes only to the output folder, choosing the names itself."""

    def __init__(
        self,
        store: MediaStore,
        toolbox: Toolbox,
        folders: Iterable[str | os.PathLike[str]],
        output: str | os.PathLike[str] | None,
    ) -> None:
        self._store = store
        self._toolbox = toolbox
        self._output = None if output is None else Path(output).expanduser().absolute()
        self.folders = [Path(folder).expanduser().resolve() for folder in folders]
        for folder in self.folders:
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder. Name the folder that holds your media.")

    async def add_file(self, name: str) -> dict[str, str]:
        path = await asyncio.to_thread(self._find, name)
        asset = await self._store.put(path)
        return {"handle": await self._toolbox.add(asset, label=path.name), "modality": asset.modality}

    def _find(self, name: str) -> Path:
        """Find an allowed file. Every failure raises the same error, so that it reveals nothing about other files."""
        for folder in self.folders:
            try:
                path = (folder / Path(name).expanduser()).resolve()
                if path.is_relative_to(folder) and path.is_file():
                    with path.open("rb") as file:
                        if sniff_media(file.read(_HEAD_BYTES)).modality in ("image", "audio", "video"):
                            return path
            except (OSError, ValueError, RuntimeError):
                continue
        folders = ", ".join(map(str, self.folders))
        message = f"{name[:200]!r} is not an image, sound or video in {folders}. Ask the user to put it there."
        raise InputError(message, code="FILE_NOT_OFFERED")

    async def save(self, names: Mapping[str, str]) -> dict[str, str]:
        """Save the assets, and return their paths by name. `names` maps asset ids to names."""
        if self._output is None:
            return {}
        stems = {id: OFFER if name.startswith(OFFER) else name for id, name in names.items()}
        return {names[id]: str(await save_into(self._store, id, self._output, stem)) for id, stem in stems.items()}

    async def blocks(self, names: Mapping[str, str], *, as_links: bool) -> list[types.ContentBlock]:
        """Return a block that names each asset, plus as many inline images as fit. Only handles can be links."""
        blocks: list[types.ContentBlock] = []
        room = _PICTURE_BYTES
        for asset_id, name in names.items():
            asset = await self._store.stat(asset_id)
            link = types.ResourceLink(uri=to_asset_uri(name), name=name, mime_type=asset.mime, size=asset.size)
            blocks.append(link if as_links else types.TextContent(text=name))
            if asset.mime in _PICTURE_TYPES and asset.size <= room:
                room -= asset.size
                blocks.append(types.ImageContent(data=await self._base64(asset_id), mime_type=asset.mime))
        return blocks

    async def read(self, uri: str) -> types.BlobResourceContents:
        asset = await self._store.stat((await self._toolbox.resolve(uri)).asset_id)
        if asset.size > MAX_RESOURCE_BYTES:
            message = f"{uri} is over {MAX_RESOURCE_BYTES:,} bytes, too much for one message. Use the saved file."
            raise InputError(message, code="MEDIA_TOO_LARGE")
        return types.BlobResourceContents(uri=uri, mime_type=asset.mime, blob=await self._base64(asset.asset_id))

    async def _base64(self, asset_id: str) -> str:
        return base64.b64encode(await self._store.read(asset_id)).decode()
