"""The CPU that it takes to join 20 mixed clips, with `FfmpegOps` and with MoviePy. Prints one line of JSON.

    python benchmarks/joining.py [--moviepy-python PATH] [--rounds 3]

MoviePy pins an older Pillow, so it may live in another environment: give its interpreter. Both sides use the same
ffmpeg program, output size, frame rate, x264 preset and quality. Child processes are counted, and imports are not.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = ["1280x720", "640x480", "720x1280", "854x480", "512x512"]
FRAME_RATES = [24, 25, 15, 12, 20, 10]
SAMPLE_RATES = [48_000, 44_100, 22_050, 16_000]
SIZE, FPS = (1280, 720), 25
TARGET = 0.2


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def make_clips(ffmpeg: str, folder: Path) -> None:
    """Five sizes, six frame rates, four sample rates, mono and stereo, and three without sound."""
    for n in range(20):
        seconds = 2 if n % 5 == 0 else 1 + n % 2
        picture = f"-f lavfi -i testsrc2=s={SIZES[n % 5]}:r={FRAME_RATES[n % 6]}:d={seconds}"
        sound = "" if n % 7 == 3 else f"-f lavfi -i sine=r={SAMPLE_RATES[n % 4]}:d={seconds} -ac {1 + n % 2}"
        arguments = f"-v error {picture} {sound} -preset veryfast -pix_fmt yuv420p clip-{n:02}.mp4"
        subprocess.run([ffmpeg, *arguments.split()], cwd=folder, check=True)


async def join_with_orchestral(folder: Path) -> dict[str, float]:
    from orchestral_adapters.ffmpeg import FfmpegOps
    from orchestral_runtime import DirectoryMediaStore

    media = DirectoryMediaStore(folder / "media")
    ops = FfmpegOps(media)
    ids = [(await media.put(path)).asset_id for path in sorted(folder.glob("clip-*"))]
    began = cpu_seconds()
    joined = await ops.concat_videos(ids)
    cpu = cpu_seconds() - began
    found = await ops.probe(joined.asset_id)
    if (found.width, found.height, found.fps) != (*SIZE, FPS):
        raise SystemExit(f"the two sides would not make the same video: {found}")
    return {"cpu": cpu, "seconds": found.duration}


def join_with_moviepy(folder: Path) -> dict[str, float]:
    from moviepy import VideoFileClip, concatenate_videoclips

    began = cpu_seconds()
    clips = [VideoFileClip(path) for path in sorted(folder.glob("clip-*"))]
    scales = [min(SIZE[0] / clip.w, SIZE[1] / clip.h) for clip in clips]
    fitted = [clip if scale == 1 else clip.resized(scale) for clip, scale in zip(clips, scales, strict=True)]
    joined = concatenate_videoclips(fitted, method="compose")
    settings = {"fps": FPS, "preset": "veryfast", "ffmpeg_params": ["-crf", "20"], "audio_codec": "aac"}
    joined.write_videofile(str(folder / "moviepy.mp4"), temp_audiofile_path=str(folder), logger=None, **settings)
    for clip in clips:
        clip.close()
    return {"cpu": cpu_seconds() - began, "seconds": joined.duration}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--moviepy-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-moviepy", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_moviepy:
        print(json.dumps(join_with_moviepy(options.as_moviepy)))
        return

    import imageio_ffmpeg

    ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        make_clips(ffmpeg, Path(name))
        for _ in range(options.rounds):
            ours.append(asyncio.run(join_with_orchestral(Path(name))))
            command = [options.moviepy_python, __file__, "--as-moviepy", name]
            output = subprocess.check_output(command, env={**os.environ, "FFMPEG_BINARY": ffmpeg}, text=True)
            theirs.append(json.loads(output.splitlines()[-1]))
    our_cpu, their_cpu = (statistics.median(run["cpu"] for run in runs) for runs in (ours, theirs))
    result = {
        "benchmark": "joining",
        "video_seconds": ours[0]["seconds"],
        "moviepy_video_seconds": theirs[0]["seconds"],
        "orchestral_cpu_seconds": round(our_cpu, 2),
        "moviepy_cpu_seconds": round(their_cpu, 2),
        "ratio": round(our_cpu / their_cpu, 3),
        "target": TARGET,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
