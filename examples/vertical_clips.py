"""Cut a recording into captioned vertical clips, offline. Needs the `local` and `ffmpeg` extras.

    python examples/vertical_clips.py talk.mp4 [--seconds 30] [--style word] [--whisper small]

Whisper gives the time of each word. Clips end where a sentence does, and the word that is spoken is lit. A recording
with no picture is captioned on a plain background. A second run with other options does not transcribe again.
"""

import argparse
import asyncio
from pathlib import Path
from typing import get_args

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_adapters.local import whisper_model
from orchestral_core import OrchestralError
from orchestral_core.timeline import Captions, CaptionStyle, Clip, Timeline, VoiceTrack
from orchestral_patterns import TranscriptWord, atomic_patterns, automatic_speech_recognition
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

MARGIN = 0.2
"""Seconds kept before the first word and after the last."""


def passages(words: list[TranscriptWord], seconds: float) -> list[list[TranscriptWord]]:
    """Whole sentences, gathered until they last about so long. Speech with no full stop is cut at twice that."""
    found: list[list[TranscriptWord]] = [[]]
    for word in words:
        found[-1].append(word)
        length = word.end_second - found[-1][0].start_second
        if length >= 2 * seconds or (length >= 0.75 * seconds and word.text.endswith(tuple(".?!。"))):
            found.append([])
    return [passage for passage in found if passage]


async def main(options: argparse.Namespace) -> None:
    options.out.mkdir(parents=True, exist_ok=True)
    store = SqliteJobStore(options.out / "jobs.db")
    async with InlineRuntime(
        store=store, models=[whisper_model(options.whisper)], patterns=atomic_patterns()
    ) as runtime:
        ops, recording = FfmpegOps(runtime.media), (await runtime.media.put(options.recording)).asset_id
        found, sound = await ops.probe(recording), await ops.extract_audio(recording)
        heard = await runtime.run(automatic_speech_recognition, {}, assets={"source": sound})
        if not heard.words:
            raise SystemExit(f"No speech was heard in {options.recording}.")

        for number, passage in enumerate(passages(heard.words, options.seconds), 1):
            start = max(0, passage[0].start_second - MARGIN)
            end = min(found.duration, passage[-1].end_second + MARGIN)
            words = [
                TranscriptWord(
                    start_second=word.start_second - start, end_second=word.end_second - start, text=word.text
                )
                for word in passage
            ]
            picture = Clip(source=recording, start=start, end=end, fit=options.fit, volume=0, keep_subtitles=False)
            timeline = Timeline(
                clips=[picture if found.width else Clip(background="#14213d", seconds=end - start)],
                voices=[VoiceTrack(source=recording, start=start, end=end)],
                captions=Captions(words=words, style=options.style),
                width=options.width,
                height=round(options.width * 8 / 9) * 2,
            )
            path = options.out / f"clip-{number}.mp4"
            path.write_bytes(await runtime.media.read((await ops.render(timeline)).asset_id))
            print(f"{path}  {end - start:.1f} s  {' '.join(word.text for word in passage)[:60]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--seconds", type=float, default=30, help="about how long a clip is")
    parser.add_argument("--style", choices=get_args(CaptionStyle), default="highlight")
    parser.add_argument("--fit", choices=["blur", "crop", "pad"], default="blur")
    parser.add_argument("--width", type=int, choices=[180, 720, 1080], default=1080)
    parser.add_argument("--whisper", default="base", help="a model's size, hub repository or folder")
    parser.add_argument("--out", type=Path, default=Path("state/vertical-clips"))
    try:
        asyncio.run(main(parser.parse_args()))
    except (OrchestralError, OSError) as error:
        raise SystemExit(str(error)) from None
