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
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore


def script_for(scenes: list[Scene]) -> list[tuple[str, str]]:
    """Who says what. With a text model, a `Production.plan` step could write a real conversation here."""
    turns: list[tuple[str, str]] = []
    for scene in scenes:
        if scene.heading:
            turns.append(("host", f"{'Next' if turns else 'Welcome. Today'}: {scene.heading}."))
        paragraphs = [block.text.replace("`", "") for block in scene.blocks if isinstance(block, Paragraph)]
        speakers = ["host", "guest"] if turns and turns[-1][0] == "guest" else ["guest", "host"]
        turns += zip(cycle(speakers), paragraphs)
    return [*turns, ("host", "Thank you for listening.")]


async def main(options: argparse.Namespace) -> None:
    options.out.mkdir(parents=True, exist_ok=True)
    voices = {"host": piper_model(options.host), "guest": piper_model(options.guest)}
    store = SqliteJobStore(options.out / "jobs.db")
    async with InlineRuntime(store=store, models=list(voices.values()), patterns=atomic_patterns()) as runtime:
        music = [MusicTrack(source=(await runtime.media.put(options.music)).asset_id)] if options.music else []
        pause = 3 if music else 0.4
        turns: list[VoiceTrack] = []
        for speaker, text in script_for(await read_markdown(options.article, runtime.media)):
            print(f"{speaker}: {text[:70]}")
            spoken = await runtime.run(text_to_speech, {"text": text}, model=voices[speaker].id)
            turns.append(VoiceTrack(source=spoken.assets[0].asset_id, gap=0.4 if turns else pause))

        episode = await FfmpegOps(runtime.media).render(Timeline(voices=turns, music=music, tail=pause))
        path = options.out / "podcast.mp3"
        path.write_bytes(await runtime.media.read(episode.asset_id))
        print(path)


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
