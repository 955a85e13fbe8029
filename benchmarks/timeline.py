"""The CPU and memory that it takes to render a timeline. Prints one line of JSON.

    python benchmarks/timeline.py cpu [--moviepy-python PATH] [--rounds 3]
    python benchmarks/timeline.py memory [--clips 200] [--size 1920x1080]

The edit has mixed clips with cross-fades, a logo, ducked music and captions. `cpu` renders 20 clips with `FfmpegOps`,
with one hand-written ffmpeg command (with and without loudness normalization), and with MoviePy, which neither ducks
nor normalizes. All use the same ffmpeg program and encoder settings. Child processes are counted, and imports are not.
`memory` samples the resident memory of this process and its children together, and needs Linux.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

SIZES = ["1280x720", "640x480", "720x1280", "1920x1080", "512x512"]
FRAME_RATES = [24, 25, 30, 12, 20, 50]
SAMPLE_RATES = [48_000, 44_100, 22_050, 16_000]
CLIPS, FADE, WIDTH, HEIGHT, FPS = 20, 0.48, 1280, 720, 25
X264 = ["-preset", "veryfast", "-crf", "20", "-bf", "0", "-threads", "2"]
LENGTHS = [2 + n % 2 for n in range(CLIPS)]
STARTS = [sum(LENGTHS[:n]) - n * FADE for n in range(CLIPS)]
SECONDS = STARTS[-1] + LENGTHS[-1]
CUES = [(start, start + 1.5, f"This is what is said over clip number {n}.") for n, start in enumerate(STARTS)]


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def has_sound(n: int) -> bool:
    return n % 7 != 3


def make_media(ffmpeg: str, folder: Path) -> None:
    commands = [
        "-f lavfi -i color=orange@0.7:s=400x200,format=rgba -frames:v 1 logo.png",
        "-f lavfi -i sine=880:d=60 music.mp3",
    ]
    for n, seconds in enumerate(LENGTHS):
        picture = f"-f lavfi -i testsrc2=s={SIZES[n % 5]}:r={FRAME_RATES[n % 6]}:d={seconds}"
        sound = f"-f lavfi -i sine=r={SAMPLE_RATES[n % 4]}:d={seconds} -ac {1 + n % 2}" if has_sound(n) else ""
        commands.append(f"{picture} {sound} -preset veryfast -pix_fmt yuv420p clip-{n:02}.mp4")
    for command in commands:
        subprocess.run([ffmpeg, "-v", "error", *command.split()], cwd=folder, check=True)


async def with_orchestral(folder: Path, clips: int = CLIPS, size: tuple[int, int] = (WIDTH, HEIGHT)) -> float:
    from orchestral_adapters.ffmpeg import FfmpegOps
    from orchestral_core.timeline import Captions
    from orchestral_runtime import DirectoryMediaStore

    media = DirectoryMediaStore(folder / "media")
    ops, ids = FfmpegOps(media), {path.stem: (await media.put(path)).asset_id for path in folder.glob("*.[mp]*")}
    fade = {"transition": {"seconds": FADE}}
    captions = Captions(cues=[{"startSecond": start, "endSecond": end, "text": text} for start, end, text in CUES])
    (folder / "captions.srt").write_bytes(await media.read((await ops.write_subtitles(captions)).asset_id))
    timeline = {
        "clips": [{"source": ids[f"clip-{n % CLIPS:02}"], **(fade if n else {})} for n in range(clips)],
        "overlays": [{"source": ids["logo"]}],
        "music": [{"source": ids["music"]}],
        "captions": captions,
        "width": size[0],
        "height": size[1],
        "fps": FPS,
    }
    began = cpu_seconds()
    await ops.render(timeline)
    return cpu_seconds() - began


def by_hand(ffmpeg: str, folder: Path, normalizes: bool) -> float:
    fit = f"scale={WIDTH}:{HEIGHT}:force_original_aspect_ratio=decrease:force_divisible_by=2"
    graph = []
    for n, seconds in enumerate(LENGTHS):
        graph.append(f"[{n}:v]fps={FPS},{fit},pad={WIDTH}:{HEIGHT}:-1:-1,setsar=1[v{n}]")
        sound = f"[{n}:a]" if has_sound(n) else f"anullsrc=d={seconds},"
        graph.append(f"{sound}aformat=r=48000:cl=stereo[a{n}]")
        if n:
            before = ("v0", "a0") if n == 1 else (f"x{n - 1}", f"y{n - 1}")
            graph.append(f"[{before[0]}][v{n}]xfade=duration={FADE}:offset={STARTS[n]:.2f}[x{n}]")
            graph.append(f"[{before[1]}][a{n}]acrossfade=d={FADE}[y{n}]")
    loudness = ",loudnorm=I=-16:TP=-1,aresample=48000" if normalizes else ""
    graph += [
        f"[{CLIPS}]scale=192:-1[logo];[x{CLIPS - 1}][logo]overlay=W-w-102:58,subtitles=captions.srt,format=yuv420p[v]",
        f"[y{CLIPS - 1}]asplit[own][key];[{CLIPS + 1}]aformat=r=48000:cl=stereo,volume=0.3[music]",
        f"[music][key]sidechaincompress[under];[own][under]amix=duration=first:normalize=0{loudness}[a]",
    ]
    inputs = [*(f"clip-{n:02}.mp4" for n in range(CLIPS)), "logo.png", "music.mp3"]
    command = [ffmpeg, "-v", "error", "-y", *(word for name in inputs for word in ("-i", name))]
    command += ["-filter_complex", ";".join(graph), "-map", "[v]", "-map", "[a]", *X264, "-b:a", "160k"]
    began = cpu_seconds()
    subprocess.run([*command, "-f", "mp4", "by-hand"], cwd=folder, check=True)
    return cpu_seconds() - began


def with_moviepy(folder: Path) -> float:
    import moviepy as mp

    began, layers = cpu_seconds(), []
    for n, start in enumerate(STARTS):
        clip = mp.VideoFileClip(folder / f"clip-{n:02}.mp4")
        scale = min(WIDTH / clip.w, HEIGHT / clip.h)
        clip = (clip if scale == 1 else clip.resized(scale)).with_position("center").with_start(start)
        layers.append(clip.with_effects([mp.vfx.CrossFadeIn(FADE)]) if n else clip)
    layers.append(mp.ImageClip(folder / "logo.png", duration=SECONDS).resized(width=192).with_position((986, 58)))
    for start, end, text in CUES:
        caption = mp.TextClip(text=text, font_size=40, color="white", stroke_color="black", stroke_width=3)
        layers.append(caption.with_start(start).with_end(end).with_position(("center", 610)))
    video = mp.CompositeVideoClip(layers, size=(WIDTH, HEIGHT), bg_color=(0, 0, 0))
    music = mp.AudioFileClip(folder / "music.mp3").subclipped(0, SECONDS).with_volume_scaled(0.3)
    video = video.with_audio(mp.CompositeAudioClip([video.audio, music]))
    settings = {"fps": FPS, "ffmpeg_params": X264, "audio_codec": "aac", "audio_bitrate": "160k"}
    with tempfile.TemporaryDirectory() as scratch:
        video.write_videofile(f"{scratch}/out.mp4", temp_audiofile_path=scratch, logger=None, **settings)
    for layer in layers:
        layer.close()
    return cpu_seconds() - began


def resident_bytes(pid: str) -> int:
    """Of a process and its descendants."""
    with suppress(OSError):
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return own + sum(map(resident_bytes, children))
    return 0


async def peak_memory(folder: Path, clips: int, size: tuple[int, int]) -> dict[str, float]:
    rendering, peak = asyncio.create_task(with_orchestral(folder, clips, size)), 0
    while not rendering.done():
        peak = max(peak, resident_bytes("self"))
        await asyncio.sleep(0.1)
    return {"clips": clips, "cpu_seconds": round(await rendering, 1), "peak_megabytes": round(peak / 1e6)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["cpu", "memory"])
    parser.add_argument("--moviepy-python", help="An interpreter that has MoviePy, which pins an older Pillow.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clips", type=int, default=200)
    parser.add_argument("--size", default=f"{WIDTH}x{HEIGHT}")
    parser.add_argument("--as-moviepy", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_moviepy:
        print(with_moviepy(options.as_moviepy))
        return

    import imageio_ffmpeg

    ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    with tempfile.TemporaryDirectory() as name:
        make_media(ffmpeg, folder := Path(name))
        if options.measure == "memory":
            width, height = map(int, options.size.split("x"))
            print(
                json.dumps({"size": options.size, **asyncio.run(peak_memory(folder, options.clips, (width, height)))})
            )
            return
        rounds = [
            (asyncio.run(with_orchestral(folder)), by_hand(ffmpeg, folder, True), by_hand(ffmpeg, folder, False))
            for _ in range(options.rounds)
        ]
        names = ("orchestral", "by_hand", "by_hand_without_loudness")
        seconds = dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        if options.moviepy_python:
            command = [options.moviepy_python, __file__, "cpu", "--as-moviepy", name]
            output = subprocess.check_output(command, env={**os.environ, "FFMPEG_BINARY": ffmpeg}, text=True)
            seconds["moviepy"] = float(output.splitlines()[-1])
    print(
        json.dumps({"video_seconds": SECONDS, **{f"{who}_cpu_seconds": round(cpu, 1) for who, cpu in seconds.items()}})
    )


if __name__ == "__main__":
    main()
