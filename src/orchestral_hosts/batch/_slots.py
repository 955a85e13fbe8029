"""Loads the files that rows name for a pattern's slots."""

from collections.abc import Sequence
from pathlib import Path

from orchestral_core import InputError, MediaStore, Pattern

from ._folder import is_own_path


class SlotFiles:
    """Puts files in the media store, skipping those that have not changed since the last run."""

    def __init__(
        self, media: MediaStore, base: Path, root: Path | None, output: Path, known: dict[str, list[str]]
    ) -> None:
        self._media, self._base, self._output, self._known = media, base, output, known
        self._root = root and root.resolve()
        self._unread: dict[str, Path] = {}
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

    async def _store(self, name: str) -> list[str]:
        if "\0" in name:
            raise InputError("a path contains a NUL character. Type it again.")
        try:
            path = (self._base / name.replace("\\", "/")).resolve()
            if self._root is not None and not path.is_relative_to(self._root):
                raise InputError(f"{name[:200]} is outside the folder that this sheet may read from.")
            if is_own_path(self._output, path):
                raise InputError(f"{name} is one of this batch's own results. Choose another output folder.")
            if not path.is_file():
                raise InputError(f"there is no file {name[:200]}. Paths are relative to the sheet.")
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
