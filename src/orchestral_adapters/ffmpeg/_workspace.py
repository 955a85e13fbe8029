"""The workspace of one operation: its scratch folder, inputs and child processes, and the check of its result."""

import asyncio
import itertools
import math
import os
import shutil
import subprocess
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import ParamSpec, TypeVar

from anyio import CapacityLimiter

from orchestral_core import InputError, MediaStore, OrchestralError, StoredAsset, needs_extra
from orchestral_patterns.atomics import TranscriptSegment

from ._limits import Limits
from ._probe import MediaFile, VideoInfo, read_clip, safe_options
from ._subtitles import check_subtitle_size, read_subtitles

with needs_extra("ffmpeg"):
    import imageio_ffmpeg

P = ParamSpec("P")
T = TypeVar("T")

_QUIET = ("-nostdin", "-hide_banner", "-nostats", "-loglevel", "level+info")
_SEEKABLE = ("mov", "matroska", "wav", "aiff", "flac", "mp3", "ogg")
_PREROLL = 1
"""How many seconds to decode before a start time, because audio frames depend on earlier packets."""
_TOLERANCE = Fraction(1, 20)


def find_ffmpeg(given: str | os.PathLike[str] | None) -> str:
    """Return the absolute path of the ffmpeg program, or raise `FFMPEG_NOT_FOUND`."""
    with suppress(RuntimeError):  # imageio-ffmpeg has no build for this platform
        if found := shutil.which(given or imageio_ffmpeg.get_ffmpeg_exe()):
            return os.path.abspath(found)
    message = f"{given or 'ffmpeg'} was not found or is not executable. Pass its path, as in FfmpegOps(ffmpeg=...)."
    raise OrchestralError(message, code="FFMPEG_NOT_FOUND")


@dataclass
class Workspace:
    """The scratch folder, inputs and child processes of one operation.

    Nothing outlives the operation. If it is cancelled, its processes are killed and its threads are awaited before the
    folder is removed. `slots` is shared by all operations of one `FfmpegOps`.
    """

    media: MediaStore
    ffmpeg: str
    slots: CapacityLimiter
    limits: Limits
    font: Path
    folder: Path
    held: AsyncExitStack
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def file(self, extension: str) -> Path:
        return self.folder / f"{next(self._numbers)}.{extension}"

    async def fetch(self, asset_id: str) -> Path:
        """Return the path of a local copy of the asset, which is valid until the operation ends."""
        return (await self.held.enter_async_context(self.media.local_path(asset_id))).absolute()

    async def subtitles(self, asset_id: str) -> list[TranscriptSegment]:
        check_subtitle_size((await self.media.stat(asset_id)).size)
        return await self.thread(read_subtitles, await self.media.read(asset_id))

    async def open(self, asset_id: str) -> MediaFile | Path:
        """Probe a video or audio asset, or return the path of a still image. A GIF with several frames is a video."""
        stored = await self.media.stat(asset_id)
        if stored.modality == "image" and stored.mime != "image/gif":
            return await self.fetch(asset_id)
        clip = await self.clip(asset_id)
        return clip.path if stored.modality == "image" and clip.need_picture().frames == 1 else clip

    async def clip(self, asset_id: str) -> MediaFile:
        return await self.thread(read_clip, asset_id, await self.fetch(asset_id), self.limits)

    def source(self, clip: MediaFile, start: Fraction = Fraction(0)) -> list[str]:
        """Return ffmpeg input arguments that read a file from at or before `start`, with its origin at time zero."""
        # Otherwise a change of frame size would restart the filters, and reset their frame count.
        options = safe_options(self.limits) | {"reinit_filter:v": "0"}
        if clip.picture is None:
            del options["max_pixels"]  # ffmpeg rejects an option that no stream uses
        else:
            options["threads"] = "2"  # each thread holds frames, so memory would grow with the core count
            options |= {"c:v": clip.picture.decoder} if clip.picture.decoder else {}
        seeks = start > _PREROLL and clip.demuxer in _SEEKABLE
        seek = ["-noaccurate_seek", "-ss", f"{float(start - _PREROLL):.6f}"] if seeks else []
        guards = [word for name, value in options.items() for word in (f"-{name}", value)]
        return [
            *guards,
            *seek,
            "-itsoffset",
            f"{float(-clip.origin):.6f}",
            "-f",
            clip.demuxer,
            "-i",
            f"file:{clip.path}",
        ]

    async def thread(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking work on a thread. Cancellation waits for it, so the folder is never removed while in use."""
        async with self.slots:
            work = asyncio.ensure_future(asyncio.to_thread(function, *args, **kwargs))
            try:
                return await asyncio.shield(work)
            finally:
                await _outlast(work)

    async def each(self, jobs: Iterable[Awaitable[T]], limit: float = math.inf) -> list[T]:
        """Run jobs concurrently, taking them lazily. On failure or cancellation, stop all of them before raising."""
        results: dict[int, T] = {}
        queue = enumerate(jobs)

        async def work() -> None:
            for place, job in queue:
                results[place] = await job

        workers = [asyncio.create_task(work()) for _ in range(int(min(limit, self.slots.total_tokens)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await _outlast(asyncio.gather(*workers, return_exceptions=True))
        return [results[place] for place in sorted(results)]

    async def run(self, *arguments: str) -> Path:
        """Run ffmpeg in the folder, and return the path of its log. Cancellation kills the process."""
        log = self.file("log")
        async with self.slots:
            try:
                with log.open("wb") as errors:
                    process = await asyncio.create_subprocess_exec(
                        *(self.ffmpeg, *_QUIET, "-copyts", *arguments),
                        cwd=self.folder,
                        env={**os.environ, "AV_LOG_FORCE_NOCOLOR": "1"},
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=errors,
                        start_new_session=True,  # the application handles Ctrl-C, which must not look like a failure
                    )
            except OSError as error:
                message = f"{self.ffmpeg} could not be started: {error.strerror}. Check the program and the disk."
                raise OrchestralError(message, code="FFMPEG_FAILED") from error
            try:
                await process.wait()
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        process.kill()
                    await _outlast(process.wait())
        if process.returncode != 0:
            said = " ".join(log_lines(log, "[error]", "[fatal]")) or "It gave no reason."
            message = f"ffmpeg exited with status {process.returncode}: {said[:600]} Check the inputs and the disk."
            raise OrchestralError(message.replace(str(self.folder), "."), code="FFMPEG_FAILED")
        return log

    async def inspect(self, path: Path) -> MediaFile:
        """Probe a file that this operation wrote."""
        try:
            return await self.thread(read_clip, path.name, path, self.limits)
        except InputError as error:
            raise wrong_result("does not play") from error

    async def deliver(
        self, path: Path, *, seconds: Fraction, picture: VideoInfo | None, sound: bool, subtitle_tracks: int = 0
    ) -> StoredAsset:
        """Store an output after checking its streams and duration, because ffmpeg often exits with 0 on a bad file."""
        made = await self.inspect(path)
        found = (made.picture and made.picture.size, bool(made.sound), made.subtitle_tracks)
        if found != (wanted := (picture and picture.size, sound, subtitle_tracks)):
            raise wrong_result(f"has {found} for its size, sound and subtitle tracks, not {wanted}")
        lengths = [(made.duration, seconds), *([(made.picture.end, picture.end)] if made.picture and picture else [])]
        for length, expected in lengths:
            if abs(length - expected) > _TOLERANCE + (1 / picture.rate if picture else 0):
                raise wrong_result(f"lasts {float(length):.3f} s, not {float(expected):.3f} s")
        return await self.media.put(path)


def wrong_result(problem: str) -> OrchestralError:
    message = f"ffmpeg's output {problem}. Check that the inputs play to their end, or try another build of ffmpeg."
    return OrchestralError(message, code="FFMPEG_WRONG_RESULT")


def log_lines(log: Path, *marks: str) -> list[str]:
    """Return the text after the mark on the first four log lines that contain one of the marks."""
    with log.open(encoding="utf-8", errors="replace") as lines:
        found = (line.partition(mark)[2].strip() for line in lines for mark in marks if mark in line)
        return list(itertools.islice(found, 4))


async def _outlast(work: Awaitable[object]) -> None:
    """Wait for `work` to finish despite any cancellations, and then re-raise the cancellation."""
    task, cancel = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if not task.cancelled():
        task.exception()  # marks the exception as retrieved
    if cancel:
        raise cancel
