"""Detects the type of media from its first bytes."""

import re
from typing import NamedTuple

from .types import AssetKind

SNIFF_BYTES = 4096
"""The number of leading bytes that `sniff_media` examines."""


class MediaType(NamedTuple):
    """The modality, MIME type and file extension of a piece of media."""

    modality: AssetKind
    mime: str
    extension: str


_XML_PROLOG = rb"(?><!--.*?-->|<!DOCTYPE[^>\[]*+\[.*?\]\s*+>|<[?!][^>]*+>)"
_SIGNATURES: list[tuple[bytes, MediaType]] = [
    (rb"\x89PNG\r\n\x1a\n", MediaType("image", "image/png", "png")),
    (rb"\xff\xd8\xff", MediaType("image", "image/jpeg", "jpg")),
    (rb"GIF8[79]a", MediaType("image", "image/gif", "gif")),
    (rb"RIFF....WEBP", MediaType("image", "image/webp", "webp")),
    (rb"BM....\0\0\0\0", MediaType("image", "image/bmp", "bmp")),
    (rb"II\*\0|MM\0\*", MediaType("image", "image/tiff", "tiff")),
    (rb"....ftypavi[fs]", MediaType("image", "image/avif", "avif")),
    (rb"....ftyp(hei[cxms]|mif1)", MediaType("image", "image/heic", "heic")),
    (rb"(RIFF|RF64)....WAVE", MediaType("audio", "audio/wav", "wav")),
    (rb"FORM....AIF[FC]", MediaType("audio", "audio/aiff", "aiff")),
    (rb"fLaC", MediaType("audio", "audio/flac", "flac")),
    (rb"OggS.{24}\x80theora", MediaType("video", "video/ogg", "ogv")),
    (rb"OggS", MediaType("audio", "audio/ogg", "ogg")),
    (rb"\xff[\xf0\xf1\xf8\xf9]", MediaType("audio", "audio/aac", "aac")),
    (rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", MediaType("audio", "audio/mpeg", "mp3")),
    (rb"....ftypM4[AB] ", MediaType("audio", "audio/mp4", "m4a")),
    (rb"....ftypqt  ", MediaType("video", "video/quicktime", "mov")),
    (rb"....ftyp", MediaType("video", "video/mp4", "mp4")),
    (rb"\x1aE\xdf\xa3(?!.*V_(VP|AV1|MPEG)).{0,64}webm.*A_(OPUS|VORBIS)", MediaType("audio", "audio/webm", "webm")),
    (rb"\x1aE\xdf\xa3.{0,64}webm", MediaType("video", "video/webm", "webm")),
    (rb"\x1aE\xdf\xa3", MediaType("video", "video/x-matroska", "mkv")),
    (rb"RIFF....AVI ", MediaType("video", "video/x-msvideo", "avi")),
    (rb"%PDF-", MediaType("document", "application/pdf", "pdf")),
    (rb"PK\x03\x04", MediaType("archive", "application/zip", "zip")),
    (rb"\x1f\x8b\x08", MediaType("archive", "application/gzip", "gz")),
    (rb"(\xef\xbb\xbf)?\s*+(" + _XML_PROLOG + rb"\s*+)*+<svg\b", MediaType("image", "image/svg+xml", "svg")),
    (rb"(\xef\xbb\xbf)?\s*+\[Script Info\]", MediaType("document", "text/x-ssa", "ass")),
    (rb"(\xef\xbb\xbf)?WEBVTT", MediaType("document", "text/vtt", "vtt")),
    (rb"(\xef\xbb\xbf)?\s*+\d++\s++\d++:\d\d:\d\d[,.]\d+ *-->", MediaType("document", "application/x-subrip", "srt")),
]
_UNKNOWN = MediaType("other", "application/octet-stream", "bin")


def sniff_media(head: bytes) -> MediaType:
    """Detect a file's media type from its first bytes. Unrecognized data has the modality `other`."""
    head = head[:SNIFF_BYTES]
    return next((kind for signature, kind in _SIGNATURES if re.match(signature, head, re.DOTALL)), _UNKNOWN)
