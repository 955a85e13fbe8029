"""Each capability's default reply, as a pure function of the request."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

from orchestral_core import ProviderError

from . import _h264, _strings, _wav
from ._json import fitting_value
from ._mp4 import mp4, mp4_seconds, mp4_size
from ._scene import ContentSeed, colour, landscape, png, png_seed, png_size

_MAX_SIDE, _MAX_SECONDS, _MAX_COUNT, _MAX_SPOKEN = 4096, 600, 16, 100_000
_IMAGE_SIDE, _VIDEO_SIDE, _CLIP_SECONDS, _FPS = 512, 384, 5, 24
_SHORT_SIDES = {"720p": 720, "1080p": 1080, "4k": 2160}

Size = tuple[int, int]


@dataclass(frozen=True)
class FakeRequest:
    fields: Mapping[str, Any]
    """The input as JSON, merged over its provider options."""
    source: bytes
    """The asset that the call works on, if there is one."""
    seed: ContentSeed
    list_length: int

    def number(self, keys: tuple[str, ...], default: float, most: float) -> float:
        key = next((key for key in keys if self.fields.get(key) is not None), None)
        if key is None:
            return min(default, most)
        text = str(self.fields[key]).removesuffix("s")  # providers take 5, "5" and "5s"
        if not (re.fullmatch(r"\d+(\.\d+)?", text) and 0 < float(text) <= most):
            raise _refusal(f"{key} is {self.fields[key]!r}. Use a number above 0, up to {most}.")
        return float(text)

    def seconds(self, default: float) -> float:
        return self.number(("durationSeconds", "duration_seconds", "duration"), default, _MAX_SECONDS)

    def seeds(self) -> list[ContentSeed]:
        """Return a seed for each of the `n` results."""
        count = max(1, int(self.number(("n",), 1, _MAX_COUNT)))
        return [ContentSeed(self.seed.digest, self.seed.take * count + place) for place in range(count)]

    def size(self, shape: Size, long_side: int) -> Size:
        if given := self._pair(("size",), "x", "1024x768"):
            size = round(given[0]), round(given[1])
        else:
            across, down = self._pair(("aspectRatio", "aspect_ratio"), ":", "16:9") or shape
            short_side = _SHORT_SIDES.get(self.fields.get("targetResolution", ""))
            scale = short_side / min(across, down) if short_side else long_side / max(across, down)
            size = max(1, round(across * scale)), max(1, round(down * scale))
        if not 1 <= min(size) <= max(size) <= _MAX_SIDE:
            raise _refusal(f"the size is {size[0]}x{size[1]}. Use sides from 1 to {_MAX_SIDE}.")
        return size

    def _pair(self, keys: tuple[str, ...], sign: str, example: str) -> tuple[float, float] | None:
        for key in keys:
            if (given := self.fields.get(key)) not in (None, "auto"):
                found = re.fullmatch(rf"([1-9]\d{{0,8}}(?:\.\d+)?){sign}([1-9]\d{{0,8}}(?:\.\d+)?)", str(given))
                if found is None:
                    raise _refusal(f"{key} is {given!r}. Write it like {example!r}.")
                return float(found[1]), float(found[2])
        return None


def _refusal(message: str) -> ProviderError:
    return ProviderError(message, kind="invalid_input")


def _text(request: FakeRequest) -> dict[str, Any]:
    fields, rng = request.fields, request.seed.random()
    if fields.get("jsonSchema") is not None:
        return {"text": json.dumps(fitting_value(fields["jsonSchema"], rng, request.list_length), ensure_ascii=False)}
    text = f"{_strings.sentence(rng)} {_strings.sentence(rng)}"[: fields.get("maxLength")]
    return {"text": json.dumps({"text": text}) if fields.get("responseFormat") == "json" else text}


def _generation(request: FakeRequest) -> dict[str, Any]:
    reply = _text(request)
    asked = len(request.fields.get("system", "")) + len(request.fields.get("prompt", ""))
    usage = {"inputTokens": -(-asked // 4), "outputTokens": -(-len(reply["text"]) // 4)}
    return {**reply, "usage": usage, "finishReason": "stop"}


def _image(request: FakeRequest) -> dict[str, Any]:
    size = request.size(png_size(request.source) or (1, 1), _IMAGE_SIDE)
    return {"assets": [png(seed, *size) for seed in request.seeds()]}


def _video(request: FakeRequest) -> dict[str, Any]:
    shape = mp4_size(request.source)
    size = request.size(shape or png_size(request.source) or (16, 9), min(max(shape or [_VIDEO_SIDE]), _MAX_SIDE))
    width, height = (side + side % 2 for side in size)
    seconds = request.seconds(mp4_seconds(request.source) or _CLIP_SECONDS)
    if request.fields.get("mode") == "extend":
        seconds += request.number(("extendSeconds",), _CLIP_SECONDS, _MAX_SECONDS)
    fps = max(1, round(request.number(("fps",), _FPS, 60)))
    frames = max(1, round(seconds * fps))

    def clip(seed: ContentSeed) -> bytes:
        rows = landscape(png_seed(request.source) or seed, width, height)
        stream = _h264.encode(rows, width, height, frames, fps, bar=colour(seed.hue, 0.7, 0.9))
        return mp4(stream, width, height, fps, f"fake {seed}")

    facts = {"videoDurationMs": round(frames * 1000 / fps), "width": width, "height": height, "fps": fps}
    return {"assets": [clip(seed) for seed in request.seeds()], **facts}


def _speech(request: FakeRequest) -> dict[str, Any]:
    if len(text := request.fields.get("text", "")) > _MAX_SPOKEN:
        raise _refusal(f"the text is over {_MAX_SPOKEN:,} characters. Speak it in parts.")
    return _sounds([_wav.speech(seed, text) for seed in request.seeds()])


def _music(request: FakeRequest) -> dict[str, Any]:
    return _sounds([_wav.music(seed, request.seconds(10)) for seed in request.seeds()])


def _sounds(files: list[bytes]) -> dict[str, Any]:
    return {"assets": files, "audioDurationMs": round(1000 * (_wav.wav_seconds(files[0]) or 0))}


def _transcript(request: FakeRequest) -> dict[str, Any]:
    seconds = _wav.wav_seconds(request.source) or _CLIP_SECONDS
    if not (text := _wav.wav_words(request.source)):
        rng = request.seed.random()
        text = " ".join(_strings.sentence(rng) for _ in range(max(1, min(round(seconds / 3), 1000))))
    spoken = text.split()
    ends = list(accumulate(map(_wav.word_samples, spoken), initial=0))
    times = [round(seconds * end / max(1, ends[-1]), 3) for end in ends]

    def span(first: int, last: int) -> dict[str, Any]:
        return {"startSecond": times[first], "endSecond": times[last + 1], "text": " ".join(spoken[first : last + 1])}

    sentence_of = list(accumulate((word.endswith((".", "!", "?")) for word in spoken), initial=0))
    lines = [list(places) for _, places in groupby(range(len(spoken)), key=sentence_of.__getitem__)]
    segments = [span(line[at], line[at : at + 16][-1]) for line in lines for at in range(0, len(line), 16)]
    reply = {"text": text, "audioDurationMs": round(seconds * 1000), "language": request.fields.get("language", "en")}
    if request.fields.get("timestamps") != "none":
        reply["segments"] = segments
    if request.fields.get("timestamps") == "word":
        reply["words"] = [span(at, at) | {"text": word[:256]} for at, word in enumerate(spoken)]
    return reply


REPLIES: Mapping[str, Callable[[FakeRequest], dict[str, Any]]] = {
    "text-to-image": _image,
    "image-to-image": _image,
    "image-to-text": _text,
    "text-to-video": _video,
    "image-to-video": _video,
    "video-to-video": _video,
    "text-to-speech": _speech,
    "text-to-audio": _music,
    "automatic-speech-recognition": _transcript,
    "text-generation": _generation,
}
