"""Speech from Piper, kept running in a child process."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import wave
import weakref
from pathlib import Path
from typing import IO, Any

from orchestral_core import DispatchContext, InputError, ModelCapability, ProviderError, model
from orchestral_patterns.atomics import TextToSpeechInput

from ._loading import NO_TELEMETRY, SerialExecutor, require_installed, unavailable
from ._voices import DEFAULT_VOICE, Voice, fetch_voice

MAX_CHARACTERS = 100_000

# Piper's memory grows with the square of a sentence's length, so a run without a full stop is cut.
_PIECE = re.compile(r"\S.{0,599}$|\S.{0,598}[.!?](?= )|\S.{0,599}(?= )|\S{1,600}")
_TITLE = re.compile(r"\b(Mr|Mrs|Ms|Dr|Prof|vs)\.(?= \w)")
_DOLLARS = re.compile(r"\$(\d+(?:,\d{3})*)(?:\.(\d\d))?(?![.,]?\w| [mb]illion)")


def piper_model(
    voice: str | os.PathLike[str] = DEFAULT_VOICE, *, speed: float = 1.0, speaker: int | None = None, **options: Any
) -> ModelCapability:
    """Create a `text-to-speech` model that runs Piper. It returns WAV, with the same bytes for the same text.

    Args:
        voice: A name in `rhasspy/piper-voices` on Hugging Face, an `.onnx` file, or a folder that contains one. It is
            loaded on the first call.
        speed: The speaking rate, from 0.25 to 4.
        speaker: The speaker's number, for a voice that has several.
        **options: Other fields of `ModelCapability`.
    """
    require_installed("piper", "huggingface_hub")
    if not 0.25 <= speed <= 4:
        raise InputError(f"the speed is {speed}. Use a number from 0.25 to 4.")
    piper, executor = _Piper(voice, speed, speaker), SerialExecutor()

    async def aclose() -> None:
        piper.stop()  # ends a running call at once
        await executor.close(piper.stop)

    name = Path(voice).name.removesuffix(".onnx") or "voice"

    @model(f"piper:{name}", "text-to-speech", billed=False, blocking=True, aclose=aclose, **options)
    async def speak(input: TextToSpeechInput, ctx: DispatchContext) -> dict[str, Any]:
        if ctx.assets_in("voiceClone"):
            raise ProviderError("Piper cannot clone a voice. Use a model that can.", kind="unusable")
        if len(input.text) > MAX_CHARACTERS:
            raise ProviderError(f"the text is over {MAX_CHARACTERS:,} characters. Split it.", kind="invalid_input")
        wav = await executor.run(lambda: piper.speak(input.text))
        with wave.open(io.BytesIO(wav)) as sound:
            seconds = sound.getnframes() / sound.getframerate()
        if not seconds:
            raise ProviderError("the text has no word to speak. Leave this step out.", kind="invalid_input")
        assets = [{"assetId": (await ctx.media.put(wav)).asset_id, "modality": "audio"}]
        return {"modality": "audio", "assets": assets, "audioDurationMs": round(seconds * 1000)}

    return speak


def _pieces(text: str, language: str) -> list[str]:
    """Split the text into short pieces for Piper, and disable its `[[phoneme]]` syntax."""
    text = " ".join("".join(c if c.isprintable() else " " for c in re.sub(r"\[\[+", "[", text)).split())
    if language == "en":
        text = _DOLLARS.sub(_say_dollars, _TITLE.sub(r"\1", text))
    return [piece for piece in _PIECE.findall(text) if any(character.isalnum() for character in piece)]


def _say_dollars(amount: re.Match[str]) -> str:
    dollars, cents = amount[1], int(amount[2] or 0)
    said = [f"{dollars} dollar{'' if dollars == '1' else 's'}"] if dollars != "0" or not cents else []
    return " ".join([*said, f"{cents} cent{'' if cents == 1 else 's'}"] if cents else said)


class _Piper:
    """The voice, and the process that has it loaded."""

    def __init__(self, source: str | os.PathLike[str], speed: float, speaker: int | None) -> None:
        self._source, self._speed, self._speaker = source, speed, speaker
        self._voice: Voice | None = None
        self._child: _PiperProcess | None = None

    def speak(self, text: str) -> bytes:
        voice = self._voice = self._voice or fetch_voice(self._source)
        if self._speaker is not None and not 0 <= self._speaker < voice.speakers:
            raise unavailable(f"{voice.path.name} has no speaker {self._speaker}. Use 0 to {voice.speakers - 1}.")
        child = self._child
        if child is None or not child.alive:
            child = self._child = _PiperProcess(str(voice.path), self._speed, self._speaker)
        return child.say(_pieces(text, voice.language))

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.kill()


class _PiperProcess:
    """The parent's side of `_piper_child.py`."""

    def __init__(self, *settings: object) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("_piper_child.py"), json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**NO_TELEMETRY, **os.environ},
            start_new_session=True,  # Ctrl-C is for the host to handle
        )
        weakref.finalize(self, _clean_up, self._process, self._log)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def say(self, texts: list[str]) -> bytes:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with contextlib.suppress(BrokenPipeError):  # its log says why
            requests.write(f"{json.dumps(texts)}\n".encode())
            requests.flush()
        size = replies.readline()
        if size and len(wav := replies.read(int(size))) == int(size):
            return wav
        status = self._process.wait()
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
        cause = last_line if status > 0 else f"signal {-status}"
        raise ProviderError(f"Piper stopped ({cause}). Check that the voice's files are intact.", kind="failed", cost=0)


def _clean_up(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), log, process:
        process.kill()
