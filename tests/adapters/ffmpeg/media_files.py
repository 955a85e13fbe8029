"""Making tiny media, and looking at and listening to results without the code under test."""

import io
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import av
import imageio_ffmpeg
import numpy as np

RATE = 48_000
X264 = "-c:v libx264 -preset ultrafast -pix_fmt yuv420p"


@cache
def made(arguments, extension="mp4", given=b""):
    """What ffmpeg writes. `given` is readable as the file `in`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(given)
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *arguments.split(), f"out.{extension}"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, f"out.{extension}").read_bytes()


def video(seconds=1, size="64x48", fps=25, colour="white", sound=None, options=X264, extension="mp4"):
    audio = f"-f lavfi -i {sound}" if sound else ""
    return made(f"-f lavfi -i color={colour}:s={size}:r={fps}:d={seconds},format=rgb24 {audio} {options}", extension)


def tone(seconds, pitch=440, rate=16_000, level=0.3):
    return f"aevalsrc={level}*sin({pitch}*2*PI*t):d={seconds}:s={rate}"


def audio(seconds, extension="wav", options="", **kwargs):
    return made(f"-f lavfi -i {tone(seconds, **kwargs)} {options}", extension)


def marked(seconds, size="64x48", fps=25, rate=48_000, channels=1, heard=None, options=X264, extension="mp4"):
    """A clip that flashes and beeps at half a second. The frame rate must be even."""
    flash = f"color=black:s={size}:r={fps}:d={seconds},drawbox=c=white:t=fill:enable='between(t,0.499,0.62)'"
    beep = f"aevalsrc='between(t,0.5,0.6)*sin(1000*2*PI*t)/2':s={rate}:d={heard or seconds}"
    sound = f"-f lavfi -i {beep} -ac {channels}" if channels else ""
    return made(f"-f lavfi -i {flash} {sound} {options}", extension)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


class Decoded:
    """A decoded file: `frames` in RGB with their `times`, and the left channel as `samples` at 48 kHz."""

    def __init__(self, data):
        self.data = data
        self.frames, self.times, self.packets, self.cues, sound = [], [], [], [], []
        resampler = av.AudioResampler("fltp", rate=RATE)
        with av.open(io.BytesIO(data)) as container:
            self.codecs = [stream.codec_context.name for stream in container.streams]
            self.languages = [stream.language for stream in container.streams]
            self.lengths = [float((stream.duration or 0) * stream.time_base) for stream in container.streams]
            self.duration = container.duration / av.time_base
            for packet in container.demux():
                if packet.stream.type == "subtitle":
                    self._read_cue(packet)
                elif packet.stream.type == "video":
                    self.packets += [bytes(packet)] * bool(packet.size)
                    for frame in packet.decode():
                        self.pixel_format = frame.format.name
                        self.frames.append(frame.to_ndarray(format="rgb24").astype(int))
                        self.times.append(frame.time)
                else:
                    sound += [part.to_ndarray()[0] for frame in packet.decode() for part in resampler.resample(frame)]
        self.samples = np.concatenate(sound) if sound else None

    def _read_cue(self, packet):
        body = bytes(packet)
        if packet.stream.codec_context.name == "mov_text":
            body = body[2 : 2 + int.from_bytes(body[:2])]
        if body:
            start, end = (round(float(at * packet.time_base), 3) for at in (packet.pts, packet.pts + packet.duration))
            self.cues.append((start, end, body.decode()))

    @property
    def size(self):
        return self.frames[0].shape[1], self.frames[0].shape[0]

    def at(self, second):
        return self.frames[np.searchsorted(self.times, second, side="right") - 1]

    def lit(self, second=0):
        """The width and height of what is not black."""
        bright = self.at(second).max(axis=2) > 100
        return int(bright.any(axis=0).sum()), int(bright.any(axis=1).sum())

    def level(self, start, end, pitch=440):
        """The amplitude of one pitch."""
        part = self.samples[round(start * RATE) : round(end * RATE)]
        assert len(part) == round(end * RATE) - round(start * RATE), "the sound ends early"
        return 2 * abs(np.mean(part * np.exp(-2j * np.pi * pitch * np.arange(len(part)) / RATE)))

    def flashes(self):
        bright = [frame[frame.shape[0] // 2, frame.shape[1] // 2].mean() > 128 for frame in self.frames]
        return [time for time, now, before in zip(self.times, bright, [False, *bright], strict=False) if now > before]

    def beeps(self):
        loud = np.flatnonzero(abs(self.samples) > 0.1)
        return list(loud[np.diff(loud, prepend=-RATE) > RATE / 10] / RATE)


def near(pixel, colour, within=12):
    return bool(np.all(abs(np.array(pixel) - colour) <= within))


def speech(seconds, level=0.3):
    """A WAV with the bursts and high peaks of a voice."""
    burst = f"{level}*pow(abs(sin(9*t)),6)*(sin(1100*t)+sin(2200*t)+sin(3300*t)+sin(4400*t))/4"
    return made(f"-f lavfi -i aevalsrc='{burst}':d={seconds}:s=24000", "wav")


def with_alpha(codec="-c:v png", extension="mov", seconds=0.2):
    """A 32x32 clip whose left half is green, and whose right half is red but wholly clear."""
    halves = "geq=r='255*gte(X,16)':g='255*lt(X,16)':b=0:a='255*lt(X,16)'"
    return made(f"-f lavfi -i color=s=32x32:d={seconds},format=gbrap,{halves} {codec}", extension)


def lufs(samples):
    """The loudness, by ITU-R BS.1770, of one channel at 48 kHz that is played on both sides."""
    z = np.exp(-2j * np.pi * np.fft.rfftfreq(len(samples)))
    shelf = np.polyval([1.19839281, -2.69169619, 1.53512486], z) / np.polyval([0.73248077, -1.69065929, 1], z)
    high_pass = np.polyval([1, -2, 1], z) / np.polyval([0.99007225, -1.99004745, 1], z)
    weighted = np.fft.irfft(np.fft.rfft(samples) * shelf * high_pass, len(samples))
    powers = np.array([2 * np.mean(weighted[at : at + 19_200] ** 2) for at in range(0, len(weighted) - 19_199, 4800)])
    powers = powers[powers > 10 ** ((-70 + 0.691) / 10)]
    return -0.691 + 10 * np.log10(powers[powers > powers.mean() / 10].mean())


def true_peak(samples):
    """In dB, from four times as many samples."""
    return 20 * np.log10(4 * abs(np.fft.irfft(np.fft.rfft(samples), 4 * len(samples))).max())


def box_of(mask):
    """The left, top, right and bottom of what is true, or `None`."""
    rows, columns = mask.nonzero()
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else None
