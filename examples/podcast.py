"""Turn an article into a podcast with two voices, offline. Needs the `cli`, `local` and `ffmpeg` extras.

    python examples/podcast.py article.md [--music theme.mp3] [--host VOICE] [--guest VOICE]

The host opens, announces each section and closes, and the two take the paragraphs in turn. The voices are levelled
against each other, and the MP3 is brought to -16 LUFS. After an edit, only the turns that changed are spoken again.
"""

import argparse
import asyncio
from itertools import cycle
from pathlib import Path

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_adapters.local import DEFAULT_VOICE, piper_model
from orchestral_core import OrchestralError
from orchestral_core.timeline import MusicTrack, Timeline, VoiceTrack
from orchestral_patterns import atomic_patterns, text_to_speech
from orchestral_patterns.recipes import read_markdown
from orchestral_patterns.recipes.narrated_slides import Paragraph, Scene
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore


def script_for(scenes: list[Scene]) -> list[tuple[str, str]]:
    """Who says what. With a text model, a `Production.plan` step could write a real conversation here."""
    turns = []
    for scene in scenes:
        if scene.heading:
            turns.append(("host", f"{'Next' if turns else 'Welcome. Today'}: {scene.heading}."))
        paragraphs = [block.text.replace("`", "") for block in scene.blocks if isinstance(block, Paragraph)]
        speakers = ["host", "guest"] if turns and turns[-1][0] == "guest" else ["guest", "host"]
        turns += zip(cycle(speakers), paragraphs)
    return [*turns, ("host", "Thank you for listening.")]


async def main(options: argparse.Namespace) -> None:
    media = DirectoryMediaStore(options.out / "media")
    music = [MusicTrack(source=(await media.put(options.music)).asset_id)] if options.music else []
    turns = script_for(await read_markdown(options.article, media))
    takes = {}
    for speaker, voice in (("host", options.host), ("guest", options.guest)):
        store = SqliteJobStore(options.out / f"{Path(voice).name}.db")
        async with InlineRuntime(
            store=store, media=media, models=[piper_model(voice)], patterns=atomic_patterns()
        ) as runtime:
            for text in (text for who, text in turns if who == speaker):
                takes[speaker, text] = (await runtime.run(text_to_speech, {"text": text})).assets[0].asset_id

    pause = 3 if music else 0.4
    voices = [VoiceTrack(source=takes[turn], gap=0.4 if place else pause) for place, turn in enumerate(turns)]
    episode = await FfmpegOps(media).render(Timeline(voices=voices, music=music, tail=pause))
    (options.out / "podcast.mp3").write_bytes(await media.read(episode.asset_id))
    print(*(f"{speaker}: {text[:70]}" for speaker, text in turns), options.out / "podcast.mp3", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("article", type=Path, help="Markdown or plain text")
    parser.add_argument("--music", type=Path, help="laid under the voices")
    parser.add_argument("--host", default=DEFAULT_VOICE, help="a Piper voice")
    parser.add_argument("--guest", default="en_US-john-medium")
    parser.add_argument("--out", type=Path, default=Path("state/podcast"))
    try:
        asyncio.run(main(parser.parse_args()))
    except (OrchestralError, OSError) as error:
        raise SystemExit(str(error)) from None
