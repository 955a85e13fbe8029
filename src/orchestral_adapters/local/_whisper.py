"""Recognition with faster-whisper."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestral_core import DispatchContext, ModelCapability, ProviderError, model
from orchestral_patterns.atomics import AutomaticSpeechRecognitionInput

from ._loading import NO_TELEMETRY, SerialExecutor, downloading, require_installed, unavailable

_FILES = ("model.bin", "config.json", "tokenizer.json", "vocabulary.*")


def whisper_model(
    name: str | os.PathLike[str] = "base",
    *,
    device: str = "cpu",
    compute_type: str = "int8",
    beam_size: int = 5,
    threads: int = 0,
    **options: Any,
) -> ModelCapability:
    """Create an `automatic-speech-recognition` model that runs Whisper. It returns text with segment and word times.

    Args:
        name: A size such as `small`, a Hugging Face repository in CTranslate2's format, or a folder. It is loaded on
            the first call.
        device: The device for CTranslate2, such as `cpu` or `cuda`.
        compute_type: The precision for CTranslate2.
        beam_size: The width of the beam search.
        threads: The number of CPU threads, or 0 to let CTranslate2 choose.
        **options: Other fields of `ModelCapability`.
    """
    require_installed("faster_whisper", "av")
    whisper, executor = (
        _Whisper(name, beam_size, device=device, compute_type=compute_type, cpu_threads=threads),
        SerialExecutor(),
    )

    async def aclose() -> None:
        await executor.close(whisper.unload)

    id = f"whisper:{Path(name).name or 'model'}"

    @model(id, "automatic-speech-recognition", billed=False, blocking=True, aclose=aclose, **options)
    async def transcribe(input: AutomaticSpeechRecognitionInput, ctx: DispatchContext) -> dict[str, Any]:
        sources = ctx.assets_in("source")
        if not sources:
            raise ProviderError("there is nothing to transcribe. Put audio in the source slot.", kind="invalid_input")
        async with ctx.media.local_path(sources[0].asset_id) as path:
            return await executor.run(lambda: whisper.transcribe(path, input, ctx))

    return transcribe


class _Whisper:
    def __init__(self, name: str | os.PathLike[str], beam_size: int, **settings: Any) -> None:
        self._name, self._beam_size, self._settings = name, beam_size, settings
        self._loaded: Any = None

    def unload(self) -> None:
        self._loaded = None

    def transcribe(self, path: Path, input: AutomaticSpeechRecognitionInput, ctx: DispatchContext) -> dict[str, Any]:
        from ._samples import read_samples

        whisper = self._loaded = self._loaded or self._load()
        language = input.language.replace("_", "-").partition("-")[0].lower() if input.language else None
        lazy_segments, info = whisper.transcribe(
            read_samples(path),
            language=language if language in whisper.supported_languages else None,  # it is only a hint
            initial_prompt=input.prompt,
            beam_size=self._beam_size,
            word_timestamps=True,
            vad_filter=True,  # without it, Whisper hears words in silence
        )
        segments, words = [], []
        for segment in lazy_segments:
            if ctx.signal.cancelled:
                break
            segments.append(_timed(segment, segment.text[:4096]))
            words += [_timed(word, word.word[:256]) for word in segment.words]
            ctx.progress(segment.end / info.duration)
        return {
            "modality": "text",
            "text": " ".join(segment["text"] for segment in segments),
            "segments": segments,
            "words": words,
            "audioDurationMs": round(info.duration * 1000),
            **({"language": info.language} if segments else {}),
        }

    def _load(self) -> Any:
        for name, value in NO_TELEMETRY.items():
            os.environ.setdefault(name, value)
        from faster_whisper import WhisperModel

        folder = self._folder()
        try:
            return WhisperModel(str(folder), **self._settings)
        except (RuntimeError, ValueError, OSError) as error:
            remedy = "Use a Whisper model in CTranslate2's format, and a device that this machine has."
            raise unavailable(f"cannot load {self._name} ({error}). {remedy}") from error

    def _folder(self) -> Path:
        from faster_whisper import download_model

        folder = Path(self._name).expanduser()
        if folder.is_dir():
            return folder
        if not isinstance(self._name, str) or folder.is_absolute():
            raise unavailable(f"there is no folder {folder}. Pass a model's folder, or its name on the hub.")
        with suppress(OSError, ValueError):
            cached = Path(download_model(self._name, local_files_only=True))
            if all(any(cached.glob(pattern)) for pattern in _FILES):  # an interrupted download leaves only some
                return cached
        with downloading(f"the Whisper model {self._name}"):
            return Path(download_model(self._name))


def _timed(span: Any, text: str) -> dict[str, Any]:
    return {"startSecond": float(span.start), "endSecond": float(span.end), "text": text.strip()}
