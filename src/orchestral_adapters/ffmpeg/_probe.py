"""Probes video and audio files by reading their packets, because headers are often missing or wrong."""

import statistics
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any

from orchestral_core import needs_extra

from ._limits import Limits, unreadable

with needs_extra("ffmpeg"):
    import av
    from av.container import InputContainer
    from av.stream import Disposition, Stream

# Only self-contained formats. A playlist or a script would make ffmpeg open the files and URLs that it lists.
_DEMUXERS = "mov,matroska,avi,gif,ogg,wav,aiff,flac,mp3,aac"
_MATRICES = {1: "bt709", 5: "smpte170m", 6: "smpte170m", 9: "bt2020"}
# Before version 19, PyAV rejects a file whose tags are not UTF-8 by default.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_HDR_TRANSFERS = (16, 18)
_CODEC_DELAY = Fraction(1, 10)
"""Audio that starts at most this long before the video is treated as encoder delay."""
_CODEC_PADDING = Fraction(1, 20)
"""Audio that ends at most this long after the video is treated as padding in the encoder's last block."""


@dataclass(frozen=True)
class VideoInfo:
    """A file's video stream."""

    index: int
    width: int
    height: int
    """The displayed size, after rotation and in square pixels."""
    rate: Fraction
    frames: int
    end: Fraction
    matrix: str | None
    hdr: bool
    alpha: bool
    decoder: str | None
    """The decoder to request explicitly, if the default one would drop the transparency."""
    encoding: bytes | None
    """The H.264 parameter sets, if the frames can be spliced unchanged after others with the same sets."""
    reorder: int
    """How many frames the decode order runs ahead of the display order."""

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


@dataclass(frozen=True)
class AudioInfo:
    """A file's audio stream."""

    index: int
    rate: int
    channels: int
    end: Fraction


@dataclass(frozen=True)
class MediaFile:
    """A probed file. Its times are relative to `origin`."""

    name: str
    path: Path
    demuxer: str
    origin: Fraction
    picture: VideoInfo | None
    sound: AudioInfo | None
    subtitle_tracks: int

    @property
    def duration(self) -> Fraction:
        heard = self.sound.end if self.sound else Fraction(0)
        return self.picture.end if self.picture and heard <= self.picture.end + _CODEC_PADDING else heard

    def need_picture(self) -> VideoInfo:
        if self.picture is None:
            raise unreadable(self.name, "has no video stream. Use a video.")
        return self.picture

    def need_sound(self) -> AudioInfo:
        if self.sound is None:
            raise unreadable(self.name, "has no sound. Use an audio file.")
        return self.sound


@dataclass
class _Scan:
    """The packets of one stream, in ticks of its time base."""

    stream: Stream
    times: list[int] = field(default_factory=list)
    last: int = -(2**63)
    last_length: int = 0
    hidden: int = 0
    """The number of packets that an edit list hides."""
    opening: bytes = b""
    frame: av.VideoFrame | None = None
    samples: Counter[int] = field(default_factory=Counter)
    """Sample counts by sample rate, which can change within a file that was concatenated byte by byte."""

    def seconds(self, ticks: int) -> Fraction:
        return ticks * (self.stream.time_base or Fraction(0))

    @property
    def start(self) -> Fraction:
        if self.stream.type == "audio" and self.stream.start_time is not None:
            return self.seconds(self.stream.start_time)
        return self.seconds(min(self.times))

    @property
    def end(self) -> Fraction:
        return self.seconds(self.last + self.last_length)

    @property
    def declared_end(self) -> Fraction:
        return self.start + self.seconds(self.stream.duration or 0)

    @property
    def is_cut_short(self) -> bool:
        """Whether packets are missing for a reason other than an edit list."""
        missing = len(self.times) + self.hidden < self.stream.frames
        return missing and (not self.times or self.declared_end > self.end + 2 * _CODEC_DELAY)


def safe_options(limits: Limits) -> dict[str, str]:
    """Return input options, for both PyAV and ffmpeg, that stop a stored file from opening other files or URLs."""
    return {"protocol_whitelist": "file", "format_whitelist": _DEMUXERS, "max_pixels": limits.decoder_pixels}


def open_clip(path: Path, limits: Limits) -> InputContainer:
    container: InputContainer = av.open(f"file:{path}", "r", options=safe_options(limits), **_ANY_TAGS)
    return container


def read_clip(name: str, path: Path, limits: Limits) -> MediaFile:
    try:
        with open_clip(path, limits) as container:
            return _measure(name, path, container, limits)
    except av.FFmpegError as error:
        formats = "MP4, MOV, WebM, MKV, AVI, GIF, Ogg, WAV, AIFF, FLAC, MP3 or AAC"
        raise unreadable(name, f"is damaged, or is not video or audio. Use a complete {formats} file.") from error


def _measure(name: str, path: Path, container: InputContainer, limits: Limits) -> MediaFile:
    demuxer = container.format.name.split(",")[0]
    video = _main([stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic])
    audio = _main(list(container.streams.audio))
    if isinstance(video, av.VideoStream):
        limits.check_pixels(f"asset {name}", video.codec_context.width, video.codec_context.height)
        video.codec_context.options = {"max_pixels": limits.decoder_pixels}
    scans: dict[str, _Scan] = {stream.type: _Scan(stream) for stream in (video, audio) if stream is not None}
    if scans:
        _scan(name, container, scans, limits)
    if demuxer == "mov" and any(scan.is_cut_short for scan in scans.values()):
        raise unreadable(name, "is cut short: it ends earlier than its header says. Use the complete file.")
    seen, heard = (scan if (scan := scans.get(kind)) and scan.times else None for kind in ("video", "audio"))
    if not (seen or (heard and heard.samples)):
        raise unreadable(name, "has no video or audio. Use a file that plays.")

    origin = min(scan.start for scan in (seen, heard) if scan)
    if seen and seen.start - origin <= _CODEC_DELAY:
        origin = seen.start
    picture = _picture(name, seen, origin, limits) if seen else None
    sound = _sound(heard, origin, demuxer) if heard else None
    clip = MediaFile(name, path, demuxer, origin, picture, sound, len(container.streams.subtitles))
    limits.check_length(f"asset {name}", clip.duration)
    return clip


def _main(streams: list[Stream]) -> Stream | None:
    """Return the stream that a player would choose, among those that have a decoder."""
    known = [stream for stream in streams if stream.codec_context is not None]
    return min(known, key=lambda stream: not stream.disposition & Disposition.default, default=None)


def _scan(name: str, container: InputContainer, scans: dict[str, _Scan], limits: Limits) -> None:
    """Read every packet, decoding the first video frame. Audio-only files are fully decoded for an exact duration."""
    for packet in container.demux([scan.stream for scan in scans.values()]):
        assert packet.stream is not None
        scan = scans[packet.stream.type]
        if scan.frame is None and (packet.stream.type == "video" or "video" not in scans):
            scan.opening = scan.opening or bytes(packet)
            with suppress(av.InvalidDataError):  # players skip a bad packet too
                for frame in packet.decode():
                    if isinstance(frame, av.AudioFrame):
                        scan.samples[frame.rate] += frame.samples
                    elif isinstance(frame, av.VideoFrame):
                        scan.frame = frame
        time = packet.dts if packet.pts is None else packet.pts
        if packet.is_discard:
            scan.hidden += 1
        elif time is not None:
            scan.times.append(time)
            if time >= scan.last:
                scan.last, scan.last_length = time, packet.duration or 0
            if len(scan.times) % 1024 == 0:
                limits.check_length(f"asset {name}", scan.seconds(time - scan.times[0]))


def _picture(name: str, scan: _Scan, origin: Fraction, limits: Limits) -> VideoInfo:
    stream, frame = scan.stream, scan.frame
    if frame is None or not isinstance(stream, av.VideoStream):
        raise unreadable(name, "has a video stream that cannot be decoded. Use a file that plays.")
    width, height = max(1, round(frame.width * (stream.sample_aspect_ratio or 1))), frame.height
    limits.check_pixels(f"asset {name}", width, height)
    if frame.rotation % 180 == 90:
        width, height = height, width

    times = sorted(scan.times)
    rate, steady = _rate(scan, times)
    end = len(times) / rate + scan.start - origin
    last_length = scan.seconds(scan.last_length) or 1 / rate
    if not steady or abs(last_length * rate - 1) > 0.5:
        steady, end = False, scan.seconds(scan.last) + last_length - origin

    plain = (frame.format.name, frame.width, frame.height) == ("yuv420p", width, height)
    whole = steady and not scan.hidden and scan.start == origin and scan.times[0] == times[0]
    upright = frame.side_data.get("DISPLAYMATRIX") is None
    header = stream.codec_context.extradata or b""
    spliceable = stream.codec_context.name == "h264" and plain and whole and upright and _is_idr(header, scan.opening)
    has_alpha_track = any(tag.lower() == "alpha_mode" and value == "1" for tag, value in stream.metadata.items())
    decoder = _ALPHA_DECODERS.get(stream.codec_context.name) if has_alpha_track else None
    shown_at = {time: place for place, time in enumerate(times)}
    return VideoInfo(
        index=stream.index,
        width=width,
        height=height,
        rate=rate,
        frames=len(times),
        end=end,
        matrix=_MATRICES.get(frame.colorspace),
        hdr=stream.codec_context.color_trc in _HDR_TRANSFERS,
        alpha=bool(decoder) or frame.format.has_palette or any(part.is_alpha for part in frame.format.components),
        decoder=decoder,
        encoding=header if spliceable else None,
        reorder=max(place - shown_at[time] for place, time in enumerate(scan.times)),
    )


def _rate(scan: _Scan, times: list[int]) -> tuple[Fraction, bool]:
    """Return the frame rate and whether it is constant. For a variable rate, return that of a typical frame."""
    assert isinstance(scan.stream, av.VideoStream)
    for declared in filter(None, (scan.stream.guessed_rate, scan.stream.average_rate)):
        rate = Fraction(declared.numerator, declared.denominator)
        per_tick = float(scan.seconds(1) * rate)
        if all(abs((time - times[0]) * per_tick - place) < 0.25 for place, time in enumerate(times)):
            return rate, True
    gaps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    return Fraction(max(1, round(1 / scan.seconds(statistics.median_low(gaps)))) if gaps else 25), False


def _is_idr(header: bytes, packet: bytes) -> bool:
    """Return whether an H.264 packet in MP4 form is an IDR frame, which resets the decoder. Not every key frame is."""
    if len(header) < 5 or header[0] != 1:
        return False
    prefix, at = (header[4] & 3) + 1, 0
    while at + prefix < len(packet):
        if packet[at + prefix] & 0x1F == 5:
            return True
        at += prefix + int.from_bytes(packet[at : at + prefix])
    return False


def _sound(scan: _Scan, origin: Fraction, demuxer: str) -> AudioInfo | None:
    stream = scan.stream
    if not (isinstance(stream, av.AudioStream) and stream.codec_context.rate):
        return None
    end = origin + sum(Fraction(count, rate) for rate, count in scan.samples.items()) if scan.samples else scan.end
    if demuxer == "mov" and abs(end - scan.declared_end) < 2 * _CODEC_DELAY:
        end = min(end, scan.declared_end)  # only the header says where the padding starts
    return AudioInfo(stream.index, stream.codec_context.rate, stream.codec_context.channels, end - origin)
