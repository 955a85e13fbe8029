import numpy as np
import pytest
from PIL import Image, ImageCms

from orchestral_adapters.ffmpeg import MediaInfo
from tests.adapters.ffmpeg.media_files import X264, audio, made, marked, near, saved, tone, video


@pytest.fixture
def show(ops, put, watch):
    async def show(picture, **options):
        return await watch(ops.still_to_video(await put(picture), await put(audio(0.1)), **options))

    return show


@pytest.mark.parametrize(("seconds", "frames"), [(0.01, 1), (2, 50), (6.33, 159)])
async def test_a_still_lasts_as_long_as_its_sound(ops, put, watch, seconds, frames):
    picture = await put(saved(Image.new("RGB", (33, 21), (200, 120, 40))))
    film = await watch(ops.still_to_video(picture, await put(audio(seconds))))
    assert (film.codecs, film.pixel_format, film.size) == (["h264", "aac"], "yuv420p", (96, 54))
    assert (len(film.frames), film.lengths) == (frames, pytest.approx([frames / 25] * 2, abs=0.001))
    assert all(near(frame[27, 48], (200, 120, 40), within=5) for frame in film.frames)
    assert film.level(seconds - 0.01, seconds) > 0.2


@pytest.mark.parametrize(("given", "lit"), [((33, 33), (40, 40)), ((301, 75), (80, 20)), ((1, 1), (40, 40))])
async def test_a_still_is_fitted_without_stretching(show, given, lit):
    film = await show(saved(Image.new("RGB", given, "white")), size=(80, 40))
    assert (film.size, film.lit()) == ((80, 40), lit)


def with_profile():
    return saved(
        Image.new("RGB", (8, 8), (128,) * 3),
        icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
    )


@pytest.mark.parametrize(
    ("picture", "colour"),
    [
        pytest.param(saved(Image.new("RGBA", (8, 8), (255, 0, 0, 0))), 255, id="hidden colour"),
        pytest.param(saved(Image.new("LA", (8, 8), (0, 128))), 127, id="half clear"),
        pytest.param(saved(Image.new("P", (8, 8), 0), "GIF", transparency=0), 255, id="clear palette entry"),
        pytest.param(saved(Image.new("I;16", (8, 8), 32768)), 128, id="16 bits"),
        pytest.param(saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"), (0, 255, 255), id="CMYK"),
        pytest.param(saved(Image.new("RGB", (8, 8), "blue"), "WEBP"), (0, 0, 255), id="WebP"),
        pytest.param(with_profile(), 128, id="profile"),
        pytest.param(saved(Image.new("RGB", (8, 8), "red"), icc_profile=b"junk"), (255, 0, 0), id="broken profile"),
    ],
)
async def test_a_still_looks_as_it_does_in_a_viewer(show, picture, colour):
    assert near((await show(picture)).at(0)[27, 48], colour)


async def test_a_photo_is_turned_as_its_exif_says(ops, put, show):
    photo, exif = Image.new("RGB", (60, 30), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 30, 30))
    exif[0x0112] = 6
    data = saved(photo, "JPEG", exif=exif)
    frame = (await show(data)).at(0)
    assert near(frame[10, 48], (255, 0, 0))
    assert near(frame[44, 48], (0, 0, 255))
    assert await ops.probe(await put(data)) == MediaInfo(duration=0, width=30, height=60)


async def test_cover_art_is_not_taken_for_a_picture(ops, put, watch):
    cover = saved(Image.new("RGB", (16, 16), "red"))
    song = await put(made(f"-f lavfi -i {tone(0.4)} -i in -map 0 -map 1 -c:v copy", "mp3", cover))
    assert await ops.probe(song) == MediaInfo(duration=0.4, has_audio=True)
    film = await watch(ops.still_to_video(await put(saved(Image.new("RGB", (16, 9), "blue"))), song))
    assert (film.codecs, len(film.frames)) == (["h264", "aac"], 10)
    assert near(film.at(0), (0, 0, 255))


async def test_pan_and_zoom_moves_smoothly(ops, put, watch):
    picture = Image.new("L", (160, 90))
    picture.paste(255, (24, 30, 40, 46))
    film = await watch(ops.pan_and_zoom(await put(saved(picture)), 2, size=(160, 90)))
    weights = [np.clip(frame[:, :, 1] - 20, 0, None).sum(axis=0) for frame in film.frames]
    places = np.array([np.average(np.arange(160), weights=weight) for weight in weights])
    line = np.polyval(np.polyfit(film.times, places, 2), film.times)
    assert (len(film.frames), film.samples) == (50, None)
    assert places[0] - places[-1] > 4
    assert abs(places - line).max() < 0.25  # rounding to pixels would give 0.5


async def test_pan_and_zoom_fills_the_frame_around_a_picture_of_another_shape(ops, put, watch):
    film = await watch(ops.pan_and_zoom(await put(saved(Image.new("RGB", (50, 50), "orange"))), 0.2, size=(36, 64)))
    assert film.size == (36, 64)
    assert near(film.at(0), (255, 165, 0))


@pytest.mark.parametrize(
    ("seconds", "when_short", "marks"),
    [
        (0.8, "auto", [0.5]),
        (1.8, "auto", [0.5]),
        (2.8, "auto", [0.5, 1.5, 2.5]),
        (2.8, "hold", [0.5]),
        (1.8, "loop", [0.5, 1.5]),
    ],
)
async def test_a_fitted_video_is_cut_held_or_looped(ops, put, watch, seconds, when_short, marks):
    clip = await put(marked(1, fps=30))
    film = await watch(ops.fit_video(clip, size=(32, 32), seconds=seconds, when_short=when_short))
    assert (film.size, film.lengths) == ((32, 32), pytest.approx([seconds] * 2, abs=0.001))
    assert (film.flashes(), film.beeps()) == (pytest.approx(marks), pytest.approx(marks, abs=0.002))


@pytest.mark.parametrize(("shape", "square"), [("pad", (8, 8)), ("crop", (32, 32))])
async def test_a_fitted_video_keeps_its_proportions(ops, put, watch, shape, square):
    clip = await put(made(f"-f lavfi -i color=s=128x64:d=0.2,drawbox=48:16:32:32:white:fill {X264}"))
    film = await watch(ops.fit_video(clip, size=(32, 64), seconds=0.2, shape=shape))
    assert (film.size, film.lit()) == ((32, 64), pytest.approx(square, abs=1))


async def test_probe_measures_what_headers_do_not_say(ops, put):
    live = video(0.6, options="-c:v libvpx -live 1", extension="webm")
    assert await ops.probe(await put(live)) == MediaInfo(duration=0.6, width=64, height=48, fps=25)
    wav = audio(0.5)
    at = wav.index(b"data") + 4
    streamed = wav[:4] + b"\xff" * 4 + wav[8:at] + b"\xff" * 4 + wav[at + 4 :]
    assert (await ops.probe(await put(streamed))).duration == 0.5
    variable = made("-f lavfi -i aevalsrc='gte(t,1)*random(0)':d=2 -q:a 2 -write_xing 0", "mp3")
    assert (await ops.probe(await put(variable))).duration == pytest.approx(2, abs=0.06)


async def test_tags_in_an_old_encoding_do_no_harm(ops, put):
    tagged = audio(0.5, options="-metadata title=CafX").replace(b"CafX", "Café".encode("cp1252"))
    assert (await ops.probe((await ops.concat_audio([await put(tagged)])).asset_id)).duration == 0.5
