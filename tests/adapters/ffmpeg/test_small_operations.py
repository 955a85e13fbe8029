import io

import numpy as np
import pytest
from PIL import Image

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import InputError, OutputError, StoreError
from orchestral_patterns.moves import check_media
from tests.adapters.ffmpeg.media_files import (
    RATE,
    X264,
    audio,
    lufs,
    made,
    marked,
    near,
    saved,
    speech,
    tone,
    video,
    with_alpha,
)

VP9_ALPHA = with_alpha("-c:v libvpx-vp9 -pix_fmt yuva420p", "webm")


@pytest.fixture
def look(media):
    async def look(operation):
        return Image.open(io.BytesIO(await media.read((await operation).asset_id)))

    return look


@pytest.mark.parametrize(("at", "number"), [(0, 0), (0.119, 2), (0.12, 3), (2.0, 50), (2.4, 59), ("last", 59)])
async def test_a_frame_is_the_one_on_screen_at_that_time(ops, put, look, at, number):
    counting = made(f"-f lavfi -i color=s=32x16:d=2.4,format=gbrp,geq=r=4*N:g=4*N:b=4*N -g 10 -crf 1 {X264}")
    frame = await look(ops.take_frame(await put(counting), at))
    assert (frame.format, frame.size, round(np.mean(frame) / 4)) == ("PNG", (32, 16), number)


async def test_a_frame_is_upright_and_keeps_its_transparency(ops, put, look):
    assert (await look(ops.take_frame(await put(made("-display_rotation 90 -i in -c copy", given=video()))))).size == (
        48,
        64,
    )
    frame = await look(ops.take_frame(await put(VP9_ALPHA)))
    assert near(frame.getpixel((4, 4)), (0, 255, 0, 255)) and frame.getpixel((28, 4))[3] == 0


async def test_no_operation_shows_the_colours_under_a_webms_alpha(ops, put, watch):
    clip, cues = await put(VP9_ALPHA), await put(b"1\n00:00:00,100 --> 00:00:00,200\n.\n")
    for operation in (
        ops.concat_videos([clip]),
        ops.fit_video(clip, size=(32, 32), seconds=0.1),
        ops.trim(clip, 0.04),
        ops.add_subtitles(clip, cues, "hard"),
        ops.add_background_audio(clip, await put(audio(0.4))),
    ):
        frame = (await watch(operation)).at(0)
        assert near(frame[16, 4], (0, 255, 0)) and near(frame[16, 28], 0)


async def test_a_video_or_a_sound_is_trimmed(ops, put, watch):
    film = await watch(ops.trim(await put(marked(1, fps=30)), 0.3, 0.8))
    assert film.lengths == pytest.approx([0.5, 0.5], abs=0.001)
    assert (film.flashes(), film.beeps()) == ([pytest.approx(0.2)], [pytest.approx(0.2, abs=0.002)])
    for extension in ("wav", "mp3", "opus"):
        sound = await watch(
            ops.trim(await put(made("-i in -vn -af adelay=2000", extension, marked(1, fps=30))), 2.3, 2.9)
        )
        assert (sound.duration, sound.beeps()) == (pytest.approx(0.6), [pytest.approx(0.2, abs=0.008)])


@pytest.mark.parametrize(
    ("format", "mime"), [("wav", "wav"), ("mp3", "mpeg"), ("m4a", "mp4"), ("opus", "ogg"), ("flac", "flac")]
)
async def test_the_sound_is_extracted(ops, put, watch, format, mime):
    stored = await ops.extract_audio(await put(marked(1, fps=30, rate=44_100)), format=format)
    assert stored.mime == f"audio/{mime}"
    assert (await watch(ops.media.stat(stored.asset_id))).beeps() == [pytest.approx(0.5, abs=0.003)]


async def test_joined_sounds_are_each_brought_to_a_loudness(ops, put, watch):
    film = await watch(ops.concat_audio([await put(speech(1, level)) for level in (0.9, 0.04)], gap=1, loudness=-16))
    assert [lufs(film.samples[at * RATE :][:RATE]) for at in (0, 2)] == pytest.approx([-16, -16], abs=0.7)
    short = await watch(ops.concat_audio([await put(audio(0.1, pitch=1000, level=0.02))], loudness=-20))
    assert short.level(0, 0.1, 1000) == pytest.approx(0.1, rel=0.06)


async def test_a_picture_is_cropped_resized_and_converted(ops, put, look):
    picture, exif = Image.new("RGB", (40, 80), "blue"), Image.Exif()
    picture.paste("red", (0, 40, 40, 80))
    exif[0x0112], exif[0x010E] = 6, "a private note"
    source = await put(saved(picture, "JPEG", exif=exif))  # shown as 80x40, with red on the left
    sizes = [(await look(ops.convert_image(source, size=(21, 21), fit=fit))).size for fit in ("contain", "crop", "pad")]
    assert sizes == [(21, 10), (21, 21), (21, 21)]
    assert (await look(ops.convert_image(source, size=(21, 21), fit="pad"))).getpixel((0, 0))[3] == 0
    cropped = await look(ops.convert_image(source, box=(0, 0, 30, 20), format="webp"))
    assert (cropped.format, cropped.size, dict(cropped.getexif())) == ("WEBP", (30, 20), {})
    assert near(np.array(cropped), (255, 0, 0))
    clear = await put(saved(Image.new("RGBA", (8, 8), (255, 0, 0, 0))))
    assert near(np.array(await look(ops.convert_image(clear, format="jpeg"))), 255)
    assert near(
        np.array(await look(ops.convert_image(await put(saved(picture.crop((0, 0, 32, 32)), "HEIF"))))), (0, 0, 255)
    )


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (lambda ops, clip, still: ops.trim(clip, 0.5, 2), "end: it is 2 s, but the source lasts 1.000 s"),
        (lambda ops, clip, still: ops.trim(clip, -1), "start is -1"),
        (lambda ops, clip, still: ops.take_frame(clip, 3), "lasts 1.000 s"),
        (lambda ops, clip, still: ops.extract_audio(clip), "has no sound"),
        (lambda ops, clip, still: ops.extract_audio(clip, format="wma"), "mp3, m4a"),
        (lambda ops, clip, still: ops.concat_audio([clip], loudness=16), "from -40 to -9"),
        (lambda ops, clip, still: ops.convert_image(still, box=(0, 0, 9, 4)), "within the picture's 8x8"),
        (lambda ops, clip, still: ops.convert_image(still, size=(0, 4)), "from 1 to 8192"),
        (lambda ops, clip, still: ops.convert_image(clip), "not a picture"),
    ],
)
async def test_bad_arguments_are_refused(media, put, operation, cause):
    with pytest.raises(InputError, match=cause):
        await operation(FfmpegOps(media), await put(video()), await put(saved(Image.new("RGB", (8, 8)))))


def with_a_dot(mode, ground, dot):
    picture = Image.new(mode, (64, 64), ground)
    picture.paste(dot, (30, 30, 33, 33))
    return saved(picture)


def filmed(source):
    return made(f"-f lavfi -i {source} -t 1 -g 8 {X264}")


MOVING = filmed("testsrc2=s=64x36")


@pytest.mark.parametrize(
    ("data", "options", "fault"),
    [
        pytest.param(saved(Image.new("RGB", (64, 64), (3, 2, 4)), "JPEG"), {}, "blank", id="black"),
        pytest.param(saved(Image.new("L", (64, 64), 255)), {}, "blank", id="white"),
        pytest.param(saved(Image.new("RGBA", (64, 64), (200, 9, 9, 0))), {}, "blank", id="clear"),
        pytest.param(saved(Image.new("L", (64, 64))), {"allow": ["blank"]}, None, id="allowed"),
        pytest.param(with_a_dot("RGB", "white", "grey"), {"aspect_ratio": "1:1"}, None, id="a dot on white"),
        pytest.param(with_a_dot("RGBA", (0, 0, 0, 0), "black"), {}, None, id="a black logo"),
        pytest.param(with_a_dot("RGB", "white", "grey"), {"aspect_ratio": "16:9"}, "64x64, not 16:9", id="shape"),
        pytest.param(video(colour="black"), {}, "is black", id="black video"),
        pytest.param(filmed("testsrc2=s=320x180,loop=-1:1"), {}, "does not move", id="frozen"),
        pytest.param(filmed("color=navy:s=64x36[a];color=white:s=4x4[b];[a][b]overlay=x=9*t"), {}, None, id="slight"),
        pytest.param(filmed("testsrc2=s=64x36,fade=in:0:15"), {"aspect_ratio": "16:9"}, None, id="fading in"),
        pytest.param(MOVING, {"min_seconds": 2}, "1.00 s, which is under 2 s", id="short"),
        pytest.param(MOVING, {"needs_sound": True}, "silent", id="mute"),
        pytest.param(audio(1), {"max_seconds": 0.5}, "over 0.5 s", id="long"),
        pytest.param(audio(1, "mp3", level=0.0003), {}, "silent", id="silent"),
        pytest.param(made(f"-f lavfi -i {tone(0.1, level=0.01)} -af adelay=900", "wav"), {}, None, id="late and quiet"),
    ],
)
async def test_a_check_rejects_bad_media_and_only_that(ops, data, options, fault):
    good, stored = await ops.media.put(with_a_dot("RGB", "white", "grey")), await ops.media.put(data)
    checking = check_media(ops, **options)({"assets": [stored] if "aspect_ratio" in options else [good, stored]})
    if fault is None:
        assert await checking is None
    else:
        with pytest.raises(OutputError, match=fault):
            await checking


async def test_trouble_with_our_own_store_rejects_nothing(media, monkeypatch):
    stored = await media.put(audio(1, level=0))

    async def stat(asset_id):
        raise StoreError("the disk is away")

    monkeypatch.setattr(media, "stat", stat)
    assert await check_media(FfmpegOps(media))({"assets": [stored]}) is None
