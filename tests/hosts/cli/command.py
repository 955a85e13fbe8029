"""Running the `orchestral` command as a user does, and listening to what it made."""

import os
import subprocess
import sys
from pathlib import Path

from orchestral_adapters.local import whisper_model
from orchestral_core import DispatchContext, to_asset_refs
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns import AutomaticSpeechRecognitionInput
from tests.adapters.local.recogniser import share_heard, whisper_tiny

REPOSITORY = Path(__file__).parents[3]
TOUR = REPOSITORY / "examples/tour/tour.md"
ORCHESTRAL = Path(sys.executable).with_name("orchestral")
ENVIRONMENT = dict(os.environ)


def run(*command, cwd, **environment):
    return subprocess.run(command, cwd=cwd, env=ENVIRONMENT | environment, capture_output=True, text=True, check=False)


def assert_one_line(result, *causes):
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1, result.stderr
    assert all(cause in result.stderr for cause in causes), result.stderr


async def share_of_tour_heard(video):
    """Of the words in the bundled document, outside its code and its picture's link."""
    prose = "".join(TOUR.read_text().split("```")[::2])
    return await share_of_script_heard(" ".join(line for line in prose.splitlines() if line[:2] != "!["), video)


async def share_of_script_heard(script, video):
    media, whisper = InMemoryMediaStore(), whisper_model(whisper_tiny(), beam_size=1, threads=1)
    ctx = DispatchContext(media=media, assets=to_asset_refs({"source": await media.put(video)}))
    heard = await whisper.call(AutomaticSpeechRecognitionInput(language="en"), ctx)
    await whisper.aclose()
    return share_heard(script, heard.output["text"])
