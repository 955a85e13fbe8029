"""Speech from Piper's own command, kept running as a child process."""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
import wave
import weakref
from pathlib import Path
from typing import Any

from orchestral_core import DispatchContext, InputError, ModelCapability, ProviderError, model
from orchestral_patterns.atomics import TextToSpeechInput

from ._loading import NO_TELEMETRY, Lane, require_installed, unavailable
from ._voices import DEFAULT_VOICE, Voice, fetch_voice

MAX_CHARACTERS = 100_000

# Piper's memory grows with the square of a sentence's length, so a run without a full stop is cut.
_PIECE = re.compile(r"\S.{0,599}$|\S.{0,598}[.!?](?= )|\S.{0,599}(?= )|\S{1,600}")
_TITLE = re.compile(r"\b(Mr|Mrs|Ms|Dr|Prof|vs)\.(?= \w)")
_DOLLARS = re.compile(r"\$(\d+(?:,\d{3})*)(?:\.(\d\d))?(?![.,]?\w| [mb]illion)")


def piper_model(
    voice: str | os.PathLike[str] = DEFAULT_VOICE, *, speed: float = 1.0, speaker: int | None = None, **options: Any
) -> ModelCapability:
    """A `text-to-speech` model that gives WAV, the same bytes for the same text.

    `voice` is a name in the hub's `rhasspy/piper-voices`, an `.onnx` file, or a folder that holds one. It is loaded
    on the first call. `speaker` picks from a voice that has several. `options` are fields of `ModelCapability`.
    """
    require_installed("piper", "huggingface_hub")
    if not 0.25 <= speed <= 4:
        raise InputError(f"the speed is {speed}. Use a number from 0.25 to 4.")
    piper, lane = _Piper(voice, speed, speaker), Lane()

    async def aclose() -> None:
        piper.stop()  # ends a call in hand at once
        await lane.close(piper.stop)

    name = Path(voice).name.removesuffix(".onnx") or "voice"

    @model(f"piper:{name}", "text-to-speech", billed=False, blocking=True, aclose=aclose, **options)
    async def speak(input: TextToSpeechInput, ctx: DispatchContext) -> dict[str, Any]:
        if ctx.assets_in("voiceClone"):
            raise ProviderError("Piper cannot clone a voice. Use a model that can.", kind="unusable")
        if len(input.text) > MAX_CHARACTERS:
            raise ProviderError(f"the text is over {MAX_CHARACTERS:,} characters. Split it.", kind="invalid_input")
        if not any(character.isalnum() for character in input.text):
            raise ProviderError("the text has no word to speak. Leave this step out.", kind="invalid_input")
        wav, seconds = await lane.run(lambda: piper.speak(input.text))
        assets = [{"assetId": (await ctx.media.put(wav)).asset_id, "modality": "audio"}]
        return {"modality": "audio", "assets": assets, "audioDurationMs": round(seconds * 1000)}

    return speak


def _lines(text: str, language: str) -> list[str]:
    """The text as Piper must be given it: in short lines, without its `[[phoneme]]` syntax."""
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
        self._child: _Child | None = None

    def speak(self, text: str) -> tuple[bytes, float]:
        voice = self._voice = self._voice or fetch_voice(self._source)
        child = self._child
        if child is None or not child.alive:
            child = self._child = _Child(self._arguments(voice))
        return _joined([child.say(line) for line in _lines(text, voice.language)])

    def stop(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child = None

    def _arguments(self, voice: Voice) -> list[str]:
        arguments = [f"--model={voice.path}", "--noise-scale=0", "--noise-w-scale=0", "--sentence-silence=0.2"]
        if self._speed != 1:
            arguments.append(f"--length-scale={voice.length_scale / self._speed}")
        if self._speaker is not None:
            if not 0 <= self._speaker < voice.speakers:
                raise unavailable(f"{voice.path.name} has no speaker {self._speaker}. Use 0 to {voice.speakers - 1}.")
            arguments.append(f"--speaker={self._speaker}")
        return arguments


class _Child:
    """Piper reads a line, writes a WAV file, and logs that it did. It ends when its input closes, even by a crash."""

    def __init__(self, arguments: list[str]) -> None:
        folder = tempfile.TemporaryDirectory(prefix="orchestral-piper-")
        self._folder = Path(folder.name)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "piper", *arguments, f"--output-dir={self._folder}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env={**NO_TELEMETRY, **os.environ, "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,  # Ctrl-C is for the host to handle
        )
        weakref.finalize(self, _clean_up, self._process, folder)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def say(self, line: str) -> bytes:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):  # its last words say why
            print(line, file=self._process.stdin, flush=True)
        last_words = "it was killed"
        for logged in self._process.stdout:
            if logged.startswith("INFO:__main__:Wrote "):
                (file,) = self._folder.iterdir()
                wav = file.read_bytes()
                file.unlink()
                return wav
            last_words = logged.strip()[:300] or last_words
        self._process.wait()
        message = f"Piper stopped ({last_words}). Check that the voice's files are whole and that it suits the text."
        raise ProviderError(message, kind="failed", cost=0)


def _clean_up(process: subprocess.Popen[str], folder: tempfile.TemporaryDirectory[str]) -> None:
    with contextlib.suppress(BrokenPipeError), folder, process:
        process.kill()


def _joined(wavs: list[bytes]) -> tuple[bytes, float]:
    """One WAV file, and its length in seconds."""
    joined = io.BytesIO()
    with wave.open(joined, "wb") as writer:
        for index, wav in enumerate(wavs):
            with wave.open(io.BytesIO(wav)) as reader:
                if index == 0:
                    writer.setparams(reader.getparams())
                writer.writeframes(reader.readframes(reader.getnframes()))
        seconds = writer.getnframes() / writer.getframerate()
    return joined.getvalue(), seconds
