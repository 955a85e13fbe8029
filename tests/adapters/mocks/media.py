"""Small files of each kind."""

import base64
import io
import random
import wave

import av
from PIL import Image


def picture(format="PNG", colour="red", size=(8, 8)):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, format)
    return file.getvalue()


def noise(format):
    """A picture that does not compress."""
    file = io.BytesIO()
    Image.frombytes("RGB", (64, 64), random.Random(0).randbytes(64 * 64 * 3)).save(file, format)
    return file.getvalue()


def recording(container, codec):
    """A second of noise."""
    frame, file = av.AudioFrame("s16", "mono", 48_000), io.BytesIO()
    frame.planes[0].update(random.Random(0).randbytes(96_000))
    frame.sample_rate = 48_000
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, 48_000, layout="mono")
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


PNG, JPEG = picture(), picture("JPEG", "blue")
LARGE_PNG = PNG + random.Random(0).randbytes(300_000)
"""Too large to be sent inline."""
PCM = b"\x01\x02" * 2400
WAV = _wav(PCM)
"""A tenth of a second."""
MP4 = b"\0\0\0\x18ftypisom\0\0\x02\0isomiso2" + bytes(64)
FILES = {"out.png": PNG, "out.jpg": JPEG, "out.wav": WAV, "out.mp4": MP4}
