"""Finding a Piper voice: by its name on the hub, or on disk."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestral_core import needs_extra

from ._loading import downloading, unavailable

DEFAULT_VOICE = "en_US-ljspeech-medium"

_REPOSITORY = "rhasspy/piper-voices"
_HUB_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]{2,3})_[A-Z]{2})-(?P<speaker>\w+)-(?P<quality>\w+)")


@dataclass(frozen=True)
class Voice:
    """A Piper voice on disk."""

    path: Path
    """The `.onnx` file. Its settings are next to it, in an `.onnx.json` file."""
    language: str
    """The language, such as `en`."""
    speakers: int
    digest: str
    """A hash that changes when the voice's files change."""


def fetch_voice(voice: str | os.PathLike[str] = DEFAULT_VOICE) -> Voice:
    """Find a voice by its Hugging Face name, `.onnx` file or folder. Blocks, and downloads it the first time."""
    path = _locate(voice)
    try:
        settings = Path(f"{path}.json").read_bytes()
        with path.open("rb") as weights:
            digest = hashlib.file_digest(weights, lambda: hashlib.sha256(settings)).hexdigest()
        config = json.loads(settings)
        language = config.get("language", {}).get("family") or config["espeak"]["voice"].partition("-")[0]
        return Voice(path, language, config["num_speakers"], digest)
    except OSError as error:
        remedy = "A voice is an .onnx file with an .onnx.json file beside it."
        raise unavailable(f"cannot read {error.filename}: {error.strerror}. {remedy}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise unavailable(f"{path}.json does not contain the settings of a Piper voice. Download it again.") from error


def _locate(voice: str | os.PathLike[str]) -> Path:
    path = Path(voice).expanduser()
    if path.is_dir():
        found = sorted(path.glob("*.onnx"))
        if len(found) != 1:
            raise unavailable(f"{path} contains {len(found)} voices. Pass the path of one .onnx file.")
        return found[0].absolute()
    if path.suffix == ".onnx":
        return path.absolute()
    name = _HUB_NAME.fullmatch(os.fspath(voice))
    if name is None:
        raise unavailable(f"there is no voice {voice}. Use a name such as {DEFAULT_VOICE}, a folder or an .onnx file.")
    with needs_extra("local"):
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    file = name.expand(r"\g<language>/\g<locale>/\g<speaker>/\g<quality>/\g<0>.onnx")

    cached = [try_to_load_from_cache(_REPOSITORY, wanted) for wanted in (file, f"{file}.json")]
    if all(isinstance(found, str) for found in cached):
        return Path(str(cached[0]))
    with downloading(f"the voice {voice}"):
        get_hf_file_metadata(hf_hub_url(_REPOSITORY, f"{file}.json"))  # fails at once, where a download retries
        settings = Path(hf_hub_download(_REPOSITORY, f"{file}.json"))
        # Ask for the same snapshot, so that the two files lie side by side.
        return Path(hf_hub_download(_REPOSITORY, file, revision=settings.parents[file.count("/")].name))
