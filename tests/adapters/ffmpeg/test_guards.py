import asyncio
import os
import struct
import tempfile
import zlib

import imageio_ffmpeg
import pytest
from PIL import Image

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import InputError, OrchestralError
from tests.adapters.ffmpeg.media_files import X264, audio, made, saved, tone, video

PICTURE = saved(Image.new("RGB", (40, 40)))


@pytest.fixture
def wrapped(tmp_path):
    """A program that runs some shell, in which `$FFMPEG` is the real one."""

    def wrapped(script):
        path = tmp_path / "wrapped"
        path.write_text(f"#!/bin/sh\nFFMPEG='{imageio_ffmpeg.get_ffmpeg_exe()}' NOTES='{tmp_path}/notes'\n{script}\n")
        path.chmod(0o755)
        (tmp_path / "notes").touch()
        return path

    return wrapped


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "it's a, [folder]: 100%d é"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


async def refused_everywhere(ops, put, data):
    bad, clip, sound, picture = await put(data), await put(video()), await put(audio(1)), await put(PICTURE)
    for operation in (
        lambda: ops.probe(bad),
        lambda: ops.concat_videos([clip, bad]),
        lambda: ops.concat_audio([bad]),
        lambda: ops.still_to_video(bad, sound),
        lambda: ops.still_to_video(picture, bad),
        lambda: ops.pan_and_zoom(bad, 1),
        lambda: ops.fit_video(bad, size=(32, 32), seconds=1),
        lambda: ops.add_background_audio(clip, bad),
        lambda: ops.add_background_audio(bad, sound),
    ):
        with pytest.raises(InputError, match=f"MEDIA_UNREADABLE: asset {bad}"):
            await operation()


async def test_a_script_posing_as_media_cannot_read_the_asset_beside_it(program, tmp_path):
    from orchestral_runtime import DirectoryMediaStore

    ops = FfmpegOps(DirectoryMediaStore(tmp_path), ffmpeg=program)

    async def put(data):
        return (await ops.media.put(data)).asset_id

    script = b"ffconcat version 1.0\nfile private.mp4\n"
    async with ops.media.local_path(await put(script)) as path:
        path.with_name("private.mp4").write_bytes(video(sound=tone(1)))
    await refused_everywhere(ops, put, script)


async def test_a_playlist_posing_as_media_fetches_nothing(ops, put):
    visits = []
    async with await asyncio.start_server(lambda _, writer: visits.append(writer.close()), "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/part.ts"
        for text in (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
            f"ffconcat version 1.0\nfile {url}\n",
        ):
            await refused_everywhere(ops, put, text.encode())
    assert visits == []


@pytest.mark.parametrize(
    "data", [b"", b"<html>502 Bad Gateway</html>", PICTURE[:20], b"RIFF\0\0\0\0WAVEfmt "], ids=range(4)
)
async def test_what_is_not_media_is_refused_by_name(ops, put, data):
    await refused_everywhere(ops, put, data)


@pytest.mark.parametrize("flags", ["", "-movflags +faststart"])
async def test_a_download_that_was_cut_short_is_refused(ops, put, flags):
    whole = made(f"-f lavfi -i testsrc2=s=64x48:d=2 {X264} {flags}")
    await refused_everywhere(ops, put, whole[: len(whole) * 3 // 4])


async def test_media_of_the_wrong_kind_is_refused(ops, put):
    with pytest.raises(InputError, match="has no video stream"):
        await ops.concat_videos([await put(audio(1))])
    with pytest.raises(InputError, match="has no sound"):
        await ops.add_background_audio(await put(video()), await put(video()))
    with pytest.raises(InputError, match="ASSET_NOT_FOUND"):
        await ops.concat_videos(["sha256-" + "0" * 64])


@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
async def test_a_picture_over_the_pixel_limit_is_refused_from_its_header(ops, put, side):
    header = b"IHDR" + struct.pack(">II", side, side) + PICTURE[24:29]
    huge = await put(PICTURE[:12] + header + zlib.crc32(header).to_bytes(4) + PICTURE[33:])
    with pytest.raises(InputError, match=r"MEDIA_TOO_LARGE.*80,000,000 pixels"):
        await ops.pan_and_zoom(huge, 1)


async def test_videos_and_results_over_the_limits_are_refused(media, put):
    with pytest.raises(InputError, match="1,000 pixels"):
        await FfmpegOps(media, max_pixels=1000).concat_videos([await put(video(0.04, "640x480"))])
    ops, second = FfmpegOps(media, max_seconds=2), await put(video(sound=tone(1)))
    for operation in (
        ops.probe(await put(video(3))),
        ops.concat_videos([second] * 3),
        ops.concat_audio([second] * 2, gap=1),
        ops.fit_video(second, size=(32, 32), seconds=3),
    ):
        with pytest.raises(InputError, match=r"MEDIA_TOO_LARGE.*2 seconds"):
            await operation


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (lambda ops: ops.concat_videos([]), "1 to 10,000"),
        (lambda ops: ops.concat_videos("id"), "a list"),
        (lambda ops: ops.concat_audio(["id"] * 10_001), "1 to 10,000"),
        (lambda ops: ops.concat_audio(["id"], gap=-1), "gap is -1"),
        (lambda ops: ops.pan_and_zoom("id", float("nan")), "seconds is nan"),
        (lambda ops: ops.pan_and_zoom("id", 0), "more than 0"),
        (lambda ops: ops.still_to_video("id", "id", size=(101, 50)), "even numbers"),
        (lambda ops: ops.fit_video("id", size=(9000, 50), seconds=1), "to 8192"),
        (lambda ops: ops.fit_video("id", size="64x64", seconds=1), "width, height"),
        (lambda ops: ops.add_background_audio("id", "id", "under"), "mix, replace, duck"),
        (lambda ops: ops.add_subtitles("id", "id", "burn"), "soft, hard"),
    ],
)
async def test_bad_arguments_are_refused(media, operation, cause):
    with pytest.raises(InputError, match=cause):
        await operation(FfmpegOps(media))


def test_a_missing_program_or_font_is_found_before_any_work(media, tmp_path):
    with pytest.raises(OrchestralError, match="FFMPEG_NOT_FOUND"):
        FfmpegOps(media, ffmpeg=tmp_path / "absent")
    with pytest.raises(InputError, match="not a font"):
        FfmpegOps(media, font=tmp_path / "absent.ttf")


async def test_any_folder_name_works_and_nothing_is_left_behind(ops, put, scratch):
    clip = await ops.still_to_video(await put(PICTURE), await put(audio(0.2)))
    cues = await ops.create_subtitle_asset("1\n00:00:00,000 --> 00:00:01,000\nHello\n")
    assert (await ops.add_subtitles(clip.asset_id, cues.asset_id, "hard")).mime == "video/mp4"
    assert list(scratch.iterdir()) == []


async def test_cancelling_ends_the_child_processes(media, put, wrapped, tmp_path, scratch):
    ops = FfmpegOps(media, ffmpeg=wrapped('echo $$ >> "$NOTES"; exec sleep 600'), max_processes=2)
    job = asyncio.create_task(ops.concat_audio([await put(audio(1))] * 5))
    while len(children := (tmp_path / "notes").read_text().split()) < 2:
        await asyncio.sleep(0.01)
    job.cancel()
    with pytest.raises(asyncio.CancelledError):
        await job
    for child in children:
        with pytest.raises(ProcessLookupError):
            os.kill(int(child), 0)
    assert list(scratch.iterdir()) == []


async def test_processes_are_bounded_across_operations(media, put, wrapped, tmp_path):
    program = wrapped('echo 1 >> "$NOTES"; sleep 0.05; "$FFMPEG" "$@"; echo -1 >> "$NOTES"')
    ops, sound = FfmpegOps(media, ffmpeg=program, max_processes=2), await put(audio(0.1))
    await asyncio.gather(*(ops.concat_audio([sound] * 2) for _ in range(4)))
    changes = [int(line) for line in (tmp_path / "notes").read_text().split()]
    assert len(changes) == 16
    assert max(sum(changes[:upto]) for upto in range(16)) <= 2


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo '[error] No space left on device' >&2; exit 1", "FFMPEG_FAILED.*No space left"),
        ("exit 0", "FFMPEG_WRONG_RESULT.*does not play"),
        ('"$FFMPEG" -t 0.4 "$@"', r"FFMPEG_WRONG_RESULT.*not 2\.000 s"),
    ],
)
async def test_a_failed_or_wrong_result_is_an_error_and_is_not_stored(media, put, wrapped, script, error):
    ops = FfmpegOps(media, ffmpeg=wrapped(script))
    clip = await put(video())
    with pytest.raises(OrchestralError, match=error):
        await ops.concat_videos([clip, clip])
    assert [asset_id async for asset_id in media.ids(put_before=float("inf"))] == [clip]
