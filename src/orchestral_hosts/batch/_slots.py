"""Loads the files that rows name for a pattern's slots."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestral_core import InputError, MediaStore, Pattern

from ._folder import is_own_path
from ._templates import cell_text


class SlotFiles:
    """Puts files in the media store, skipping those that have not changed since the last run."""

    def __init__(
        self, media: MediaStore, base: Path, root: Path | None, output: Path, known: dict[str, list[str]]
    ) -> None:
        self._media, self._base, self._output, self._known = media, base, output, known
        self._root = root and root.resolve()
        self._unread: dict[str, Path] = {}
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self.seen: dict[str, list[str]] = {}

    async def assets(self, pattern: Pattern, paths: Sequence[tuple[str, str]]) -> list[dict[str, str]]:
        assets = []
        for need in pattern.asset_needs:
            names = [name for slot, name in paths if slot == need.slot]
            if need.required and not names:
                raise InputError(f"the slot {need.slot} needs a file. Set its path, as in '{need.slot}={{Photo}}'.")
            for name in names:
                asset_id, modality, mime = await self._store(name)
                is_recording = (need.modality, modality) == ("audio", "video")
                if need.modality in ("image", "audio", "video") and modality != need.modality and not is_recording:
                    raise InputError(f"the slot {need.slot} takes {need.modality}, and {name} holds {mime}.")
                assets.append({"slot": need.slot, "assetId": asset_id, "modality": need.modality})
        return assets

    async def ensure_stored(self, assets: Sequence[dict[str, str]]) -> None:
        """Store the skipped files of a row that will run, because the store may have been pruned or replaced since."""
        for asset in assets:
            if path := self._unread.pop(asset["assetId"], None):
                await self._media.put(path)

    def _find(self, name: str) -> Path:
        """Return the file that a cell names. A backslash separates folders, unless a file has one in its name."""
        for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
            path = self._confined(self._base / spelling, name)
            if not os.path.isfile(path):
                path = self._confined(self._as_on_disk(path), name)
            if os.path.isfile(path):
                return path
        raise InputError(f"there is no file {name[:200]}. Paths are relative to the sheet.")

    def _confined(self, path: Path, name: str) -> Path:
        path = path.resolve()
        if self._root is not None and not path.is_relative_to(self._root):
            raise InputError(f"{name[:200]} is outside the folder that this sheet may read from.")
        return path

    def _as_on_disk(self, path: Path) -> Path:
        """Restore the decomposed accents and outer spaces that a path lost when its cell was normalized."""
        found = Path(path.anchor)
        for part in path.parts[1:]:
            if not os.path.isdir(found):
                return path
            names = [part] if os.path.exists(found / part) else self._listing(found).get(cell_text(part, ""), [])
            found /= names[0] if len(names) == 1 else part
        return found

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing: dict[str, list[str]] = {}
            for name in os.listdir(folder):
                listing.setdefault(cell_text(name, ""), []).append(name)
            self._listings[folder] = listing
        return self._listings[folder]

    async def _store(self, name: str) -> list[str]:
        if "\0" in name:
            raise InputError("a path contains a NUL character. Type it again.")
        try:
            path = self._find(name)
            if is_own_path(self._output, path):
                raise InputError(f"{name} is one of this batch's own results. Choose another output folder.")
            stat = path.stat()
            signature = f"{str(path)!a} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            if signature in self.seen:
                return self.seen[signature]
            if found := self._known.get(signature):
                self._unread[found[0]] = path
            else:
                asset = await self._media.put(path)
                found = [asset.asset_id, asset.modality, asset.mime]
        except OSError as error:
            raise InputError(f"cannot read {name[:200]}: {error.strerror}.") from error
        return self.seen.setdefault(signature, found)
