import gzip
import io
import wave
import zipfile

import pytest
from PIL import Image

from orchestral_core import sniff_media


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
def test_pictures(format):
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), format)
    assert sniff_media(file.getvalue())[:2] == ("image", Image.MIME[format])


def test_sound_and_archives():
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("a", "a")
    found = [sniff_media(data).extension for data in (sound.getvalue(), archive.getvalue(), gzip.compress(b"a"))]
    assert found == ["wav", "zip", "gz"]


@pytest.mark.parametrize(
    ("head", "extension"),
    [
        (b"\0\0\0\x20ftypisom", "mp4"),
        (b"\0\0\0\x1cftypM4A ", "m4a"),
        (b"\0\0\0\x1cftypavif", "avif"),
        (b"ID3\x04\0", "mp3"),
        (b'\xef\xbb\xbf<?xml version="1.0"?>\r\n<!-- a -> b -->\r\n<svg/>', "svg"),
        (b'<!DOCTYPE svg [\n<!ENTITY ns "x">\n]>\n<svg>', "svg"),
        (b"\xef\xbb\xbf1\r\n00:00:01,000 --> 00:00:02,000\r\nHello", "srt"),
        (b"WEBVTT\n", "vtt"),
        (b"<!DOCTYPE html><html><svg>", "bin"),
        (b"BMW is a car", "bin"),
        ("text".encode("utf-16"), "bin"),
        (b"<!-- -->" * 1000, "bin"),
        (b"", "bin"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_signatures(head, extension):
    assert sniff_media(head).extension == extension
