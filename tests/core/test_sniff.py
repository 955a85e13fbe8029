import gzip
import io
import wave
import zipfile

import pytest
from PIL import Image

from orchestral_core import sniff_media
from orchestral_core.media import Intake, describe_media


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


def box(kind, *parts):
    return (8 + sum(map(len, parts))).to_bytes(4) + kind + b"".join(parts)


@pytest.mark.parametrize("chunk_size", [1, 7, 4096])
@pytest.mark.parametrize("is_index_first", [True, False])
@pytest.mark.parametrize(
    ("handlers", "mime"), [([b"soun"], "audio/mp4"), ([b"soun", b"vide"], "video/mp4"), ([], "video/mp4")]
)
async def test_an_mp4_file_with_sound_alone_is_audio(handlers, mime, is_index_first, chunk_size):
    tracks = [box(b"trak", box(b"tkhd"), box(b"mdia", box(b"hdlr", bytes(8), kind), box(b"minf"))) for kind in handlers]
    parts = [box(b"mdat", bytes(5000)), box(b"moov", *tracks)]
    data = box(b"ftyp", b"mp42") + b"".join(parts[::-1] if is_index_first else parts)

    async def chunks():
        for at in range(0, len(data), chunk_size):
            yield data[at : at + chunk_size]

    intake = Intake(chunks())
    assert b"".join([chunk async for chunk in intake]) == data
    later = describe_media(intake.asset.asset_id, data[:4096], len(data), lambda at, length: data[at : at + length])
    assert (intake.asset.mime, later) == (mime, intake.asset)
