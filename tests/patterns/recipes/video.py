"""What is in a finished video, read with PyAV and not with the code that made it."""

import io
from dataclasses import dataclass

import av
import numpy as np

FRAME = 1 / 25


@dataclass
class Video:
    codecs: list[str]
    picture_seconds: float
    sound_seconds: float
    cues: list[tuple[float, float, str]]
    samples: np.ndarray
    rate: int

    @property
    def script(self):
        return [text for _, _, text in self.cues]

    def loudness(self, start, end):
        return np.abs(self.samples[round(start * self.rate) : round(end * self.rate)]).max()


def watch(data):
    with av.open(io.BytesIO(data)) as file:
        picture, sound = file.streams.video[0], file.streams.audio[0]
        cues, blocks = [], []
        for packet in file.demux(sound, *file.streams.subtitles):
            if packet.stream is sound:
                blocks += [frame.to_ndarray()[0] for frame in packet.decode()]
            elif text := bytes(packet)[2 : 2 + int.from_bytes(bytes(packet)[:2])].decode():
                start, end = (float(at * packet.time_base) for at in (packet.pts, packet.pts + packet.duration))
                cues.append((start, end, text.replace("\n", " ")))
        samples, rate = np.concatenate(blocks), sound.codec_context.sample_rate
        codecs = [stream.codec_context.name for stream in file.streams]
        seconds = float(picture.frames / picture.average_rate)
        return Video(codecs, seconds, len(samples) / rate, cues, samples, rate)


def assert_plays(video):
    assert video.codecs == ["h264", "aac", "mov_text"]
    assert abs(video.picture_seconds - video.sound_seconds) <= FRAME
    assert video.cues[-1][1] <= video.picture_seconds
