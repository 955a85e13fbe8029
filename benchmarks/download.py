"""How much memory a large download adds, from a provider's queue on loopback into a `DirectoryMediaStore`.

usage: python -m benchmarks.download [MEGABYTES]
Prints JSON. The mock provider runs in the same process, so its buffers are counted too.
"""

import asyncio
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from orchestral_adapters.fal import fal_model
from orchestral_patterns.atomics import atomic_patterns, text_to_video
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from tests.adapters.mocks.media import MP4
from tests.adapters.mocks.queues import FalMock
from tests.adapters.mocks.server import KEY, Reply

MEGABYTE = 10**6


def peak_bytes() -> int:
    if sys.platform == "linux":  # where `ru_maxrss` starts at the parent's peak, which would hide ours
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


async def main(megabytes: int) -> None:
    with FalMock() as mock, tempfile.TemporaryDirectory() as folder:
        mock.gives("out.mp4")
        model = fal_model("acme/film", "text-to-video", api_key=KEY, base_url=mock.url)
        media = DirectoryMediaStore(folder)
        async with InlineRuntime(models=[model], patterns=atomic_patterns(), media=media) as runtime:
            await runtime.run(text_to_video, {"prompt": "a small clip, so that the code is loaded"})
            before, began = peak_bytes(), time.monotonic()
            mock.next("download", Reply(lambda: (MP4.ljust(MEGABYTE, b"\0") for _ in range(megabytes))))
            (clip,) = (await runtime.run(text_to_video, {"prompt": "a large clip"})).assets
            seconds, added = time.monotonic() - began, peak_bytes() - before
            stored = (await media.stat(clip.asset_id)).size
    print(json.dumps({"storedMb": stored / MEGABYTE, "addedMb": added / MEGABYTE, "seconds": round(seconds, 1)}))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
