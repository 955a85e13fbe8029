"""A runtime with the product video, fake models and real ffmpeg."""

import io
import math
import wave
from pathlib import Path

import av
import numpy as np

from orchestral_adapters.fake import fake_models
from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import JobSpec, Policy
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.recipes import PRODUCT_VIDEO_PATTERN_ID, register_product_video
from orchestral_runtime import InlineRuntime
from orchestral_runtime.testing import ScriptedAnswers

EXAMPLE = Path(__file__).parents[3] / "examples" / "product_video"
PHOTO = EXAMPLE / "photo.jpg"
SCRIPT = ["Meet Xylofoxx™ tea.", "Sip <i>now</i> {\\an8}."]
INPUT = {"brief": "Xylofoxx tea", "resolution": "360p", "aspectRatio": "1:1", "subtitles": "soft", "seconds": 5}
PRICES = {
    "text-generation": 0.001,
    "image-to-text": 0.002,
    "image-to-image": 0.04,
    "image-to-video": 0.5,
    "text-to-speech": 0.01,
    "text-to-audio": 0.1,
}
POLICY = Policy(prices={f"fake:{capability}": price for capability, price in PRICES.items()})
VOICE_HZ, MUSIC_HZ = 300, 2000


def tone(seconds, hertz=VOICE_HZ, rate=16_000):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        samples = 9000 * np.sin(2 * math.pi * hertz * np.arange(round(seconds * rate)) / rate)
        writer.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def strength(video, hertz, start, end):
    """The amplitude of one pitch in a stretch of a video's sound."""
    samples = video.samples[round(start * video.rate) : round(end * video.rate)]
    return 2 * abs(np.mean(samples * np.exp(-2j * math.pi * hertz * np.arange(len(samples)) / video.rate)))


def frame_at(data, seconds):
    with av.open(io.BytesIO(data)) as file:
        frame = next(frame for frame in file.decode(video=0) if frame.time >= seconds)
        # The luma plane itself: PyAV 17's conversion to grey now and then spoils a few pixels.
        return ((frame.to_ndarray()[: frame.height].astype(int) - 16) * 255 // 219).clip(0, 255)


class RememberingOps:
    """`FfmpegOps` gives equal bytes for equal inputs, so the tests encode each thing once."""

    def __init__(self):
        self.media, self._results = InMemoryMediaStore(), {}

    def __getattr__(self, name):
        async def operate(*arguments, **options):
            key = repr((name, arguments, options))
            if key not in self._results:
                self._results[key] = await getattr(FfmpegOps(self.media), name)(*arguments, **options)
            return self._results[key]

        return operate


OPS = RememberingOps()


def write(input, ctx):
    if "sentences" in input.json_schema["properties"]:
        return {"sentences": SCRIPT}
    return {"scenes": [{"setting": f"Place {n}.", "motion": f"Move {n}."} for n in range(1, 10)], "music": "Keys."}


def brief_models(scripts=None):
    """Fakes whose speech is short, so that there is little to encode."""
    models = fake_models(PRICES, scripts=scripts, vary=False)
    defaults = {"text-generation": write, "text-to-speech": tone(0.4), "text-to-audio": tone(4, MUSIC_HZ)}
    for capability, reply in defaults.items():
        script = models[capability].script
        entries = [reply if entry is None else entry for entry in script]
        script.clear()
        script.extend([*entries, *[reply] * 20])
    return models


class Harness:
    def __init__(self, *answers, scripts=None, without=(), further=(), models=None, ops=OPS, **options):
        self.models, self.answers = models or brief_models(scripts), ScriptedAnswers(*answers)
        served = [*self.models.without(*without), *further]
        options = {"models": served, "ask_user": self.answers, "policy": POLICY, **options}
        self.runtime = InlineRuntime(media=OPS.media, **options)
        register_product_video(self.runtime.registry, ops)

    @property
    def asked(self):
        return [question.payload for question in self.answers.asked]

    async def make(self, photo=PHOTO, budget=None, logo=None, **input):
        assets = {slot: await OPS.media.put(file) for slot, file in (("photo", photo), ("logo", logo)) if file} or None
        spec = JobSpec(pattern_id=PRODUCT_VIDEO_PATTERN_ID, input=INPUT | input, assets=assets, budget=budget)
        self.job = await self.runtime.submit_job(spec)
        return self.job

    async def redo(self, *steps, **options):
        """The capabilities that were called for it."""
        before = len(self.models.calls)
        self.job = await self.runtime.resume_job(self.job.id, redo=steps, **options)
        assert self.job.status == "done", self.job.error
        return sorted(call.capability for call in self.models.calls[before:])

    @property
    def assets(self):
        assert self.job.status == "done", self.job.error
        return {asset["label"]: asset for asset in self.job.output["assets"]}

    async def read(self, label="final-video"):
        return await OPS.media.read(self.assets[label]["assetId"])
