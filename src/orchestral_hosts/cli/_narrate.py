"""The options of `orchestral narrate`."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import platformdirs
from typer import Argument, Option

from ._output import check_output, refuse_overwrite
from ._progress import progress_bar
from ._report import note

_KEEP = timedelta(days=14)


def narrate(
    file: Annotated[Path, Argument(metavar="FILE", help="A Markdown file.", readable=False)],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.mp4", help="The video. By default it is named after FILE.")
    ] = None,
    voice: Annotated[
        str, Option(metavar="NAME", help="A Piper voice: its name on the hub, its .onnx file or its folder.")
    ] = "en_US-ljspeech-medium",
    speed: Annotated[float, Option(help="The pace of the speech, from 0.25 to 4.")] = 1.0,
    font: Annotated[
        Path | None, Option(metavar="FILE", help="A font for scripts other than Latin, Greek and Cyrillic.")
    ] = None,
    root: Annotated[
        Path | None, Option(metavar="DIR", help="Where pictures may be. By default FILE's git repository or folder.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Where finished work is kept. By default your cache folder.")
    ] = None,
) -> None:
    """Turn a Markdown file into a narrated video with subtitles.

    It needs no key. Run it again after a crash or an edit, and only what is new is spoken and encoded.
    """
    from ._narration import Narration

    # The hub client would draw over the progress bar, and log each retry of a download.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    output = output or Path(f"{file.stem}.mp4")
    check_output(output, ".mp4")
    refuse_overwrite(output, file, font)
    keep = None if state else _KEEP  # a folder that the user names may hold other jobs, which were paid for
    state = (state or platformdirs.user_cache_path("orchestral") / "narrate").expanduser()
    with progress_bar() as show:
        report = Narration(file, output, voice, speed, font, root, state, keep, show).run()
    for warning in report.warnings:
        note("warning", warning)
    print(report.summary)
