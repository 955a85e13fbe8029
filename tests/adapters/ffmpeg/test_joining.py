import io
import wave
from itertools import accumulate

import numpy as np
import pytest
from PIL import Image

from orchestral_adapters.ffmpeg import FfmpegOps
from tests.adapters.ffmpeg.media_files import X264, Decoded, audio, made, marked, near, saved, tone, video

B_FRAMES = "-c:v libx264 -preset veryfast -pix_fmt yuv420p"


async def test_clips_of_two_shapes_and_rates_are_not_stretched_and_keep_their_sound_in_place(ops, put, watch):
    wide, tall = video(2, "320x240", 24), video(2, "240x320", 30, sound=tone(2))
    film = await watch(ops.concat_videos([await put(wide), await put(tall)]))
    assert (film.size, len(film.frames), film.duration) == ((320, 240), 120, pytest.approx(4, abs=0.001))
    assert (film.lit(1), film.lit(3)) == ((320, 240), (180, 240))
    assert film.beeps() == [pytest.approx(2, abs=0.005)]
    assert film.level(2.1, 3.9) == pytest.approx(0.3, abs=0.03)


async def test_twenty_mixed_clips_drift_by_at_most_one_frame(ops, put, watch):
    ids, lengths, with_sound = [], [], []
    for n in range(20):
        fps = (24, 30, 12, 50, 26, 20)[n % 6]
        seconds = (fps * 3 // 4 + n % 4) / fps
        heard = seconds + (0, -0.1, 0.23)[n % 3]
        channels = 0 if n % 7 == 3 else 1 + n % 2
        size = ("64x48", "48x64", "80x44", "32x32", "96x40")[n % 5]
        container = {5: (X264, "mkv"), 9: ("-deadline realtime -c:v libvpx", "webm"), 13: (B_FRAMES, "mov")}
        options, extension = container.get(n, (X264, "mp4"))
        rate = (48_000, 44_100, 22_050, 16_000)[n % 4]
        ids.append(await put(marked(seconds, size, fps, rate, channels, heard, options, extension)))
        lengths.append(max(seconds, heard) if channels else seconds)
        with_sound.append(bool(channels))
    film = await watch(ops.concat_videos(ids))
    frame = film.times[1]
    flashes = np.array(film.flashes())
    assert film.beeps() == pytest.approx(flashes[with_sound], abs=frame)
    assert flashes == pytest.approx([start + 0.5 for start in accumulate(lengths[:-1], initial=0)], abs=2 * frame)
    assert film.duration == pytest.approx(sum(lengths), abs=2 * frame)


@pytest.mark.parametrize(("options", "extension"), [(X264, "mp4"), (B_FRAMES, "mp4"), (B_FRAMES, "mov")])
async def test_uniform_clips_keep_their_frames_and_do_not_drift(ops, put, watch, options, extension):
    clips = [marked(seconds, fps=30, rate=44_100, options=options, extension=extension) for seconds in (0.7, 0.9)] * 5
    film = await watch(ops.concat_videos([await put(clip) for clip in clips]))
    assert film.packets == [packet for clip in clips for packet in Decoded(clip).packets]
    assert film.times == pytest.approx(np.arange(240) / 30)
    assert len(film.flashes()) == 10
    assert film.beeps() == pytest.approx(film.flashes(), abs=0.002)


async def test_stills_and_moves_are_joined_without_encoding_again(ops, media, put, watch):
    red, blue = (await put(saved(Image.new("RGB", (30, 40), "red"))), await put(saved(Image.new("L", (9, 5)), "JPEG")))
    scenes = [
        await ops.still_to_video(red, await put(audio(2.51))),
        await ops.pan_and_zoom(red, 0.4),
        await ops.still_to_video(blue, await put(audio(0.33, rate=22_050))),
        await ops.fit_video(await put(video()), size=(96, 54), seconds=0.2),
    ]
    film = await watch(ops.concat_videos([scene.asset_id for scene in scenes]))
    assert film.packets == [packet for scene in scenes for packet in Decoded(await media.read(scene.asset_id)).packets]
    assert film.beeps() == pytest.approx([0, 2.52 + 0.4], abs=0.005)


async def test_hundreds_of_clips_are_joined_exactly(ops, put):
    clip = await put(video(0.1, "16x16", "30000/1001"))
    joined = await ops.probe((await ops.concat_videos([clip] * 600)).asset_id)
    assert (joined.duration, joined.has_audio) == (pytest.approx(1800 * 1001 / 30000), False)


async def test_clips_of_one_size_from_different_encoders_all_decode(ops, put, watch):
    clips = [video(colour="red"), video(colour="blue", options=B_FRAMES)]
    film = await watch(ops.concat_videos([await put(clip) for clip in clips]))
    assert near(film.at(0.5), (255, 0, 0))
    assert near(film.at(1.5), (0, 0, 255))


async def test_a_clip_that_was_trimmed_without_encoding_shows_only_what_was_kept(ops, put, watch):
    trimmed = await put(made("-ss 0.3 -i in -c copy", given=marked(1, fps=30, options=B_FRAMES)))
    film = await watch(ops.concat_videos([trimmed, trimmed]))
    assert film.flashes() == pytest.approx([0.2, 0.9], abs=0.034)
    assert film.beeps() == pytest.approx(film.flashes(), abs=0.005)


@pytest.mark.parametrize("extension", ["mkv", "mp4"])
@pytest.mark.parametrize(("late", "flash", "beep"), [("1:v", 0.8, 0.5), ("1:a", 0.5, 0.8)])
async def test_a_stream_that_starts_late_stays_late(ops, put, watch, late, flash, beep, extension):
    other = "0:a" if late == "1:v" else "0:v"
    clip = made(f"-i in -itsoffset 0.3 -i in -map {late} -map {other} -c copy", extension, marked(1, fps=30))
    film = await watch(ops.concat_videos([await put(clip)]))
    assert (film.flashes(), film.beeps()) == ([pytest.approx(flash, abs=0.034)], [pytest.approx(beep, abs=0.034)])


async def test_a_variable_frame_rate_keeps_its_timing(ops, put, watch):
    uneven = made(f"-i in -vf select='lt(t,0.2)+gte(t,0.49)' -fps_mode vfr {X264} -c:a copy", given=marked(1, fps=30))
    film = await watch(ops.concat_videos([await put(uneven)] * 2))
    assert film.flashes() == pytest.approx([0.5, 1.5], abs=0.01)
    assert film.beeps() == pytest.approx([0.5, 1.5], abs=0.01)


async def test_a_recording_whose_size_changes_midway_keeps_its_timing(ops, put, watch):
    halves = [marked(1, size, 30, channels=0, extension="h264") for size in ("64x48", "32x24")]
    film = await watch(ops.concat_videos([await put(made("-r 30 -i in -c copy", "avi", b"".join(halves)))]))
    assert (len(film.frames), film.flashes()) == (60, pytest.approx([0.5, 1.5], abs=0.034))


async def test_mp3_files_that_were_joined_byte_by_byte_are_heard_to_their_end(ops, put, watch):
    bare = "-write_xing 0 -id3v2_version 0"
    both = audio(1, "mp3", bare, rate=44_100) + audio(1, "mp3", bare, rate=22_050, pitch=900)
    film = await watch(ops.concat_audio([await put(both)]))
    assert film.duration == pytest.approx(2.1, abs=0.06)
    assert min(film.level(0.1, 0.9), film.level(1.2, 2, 900)) > 0.25


async def test_a_rotated_clip_is_turned_upright(ops, put, watch):
    left_half = made(f"-f lavfi -i color=s=64x32:d=0.4,drawbox=w=32:c=white:t=fill {X264}")
    turned = await put(made("-display_rotation -90 -i in -c copy", given=left_half))
    result = await ops.concat_videos([turned, turned])
    film = await watch(ops.media.stat(result.asset_id))
    shown = await ops.probe(result.asset_id)
    assert film.size == (shown.width, shown.height) == (32, 64)
    assert near(film.at(0)[:28], 255)
    assert near(film.at(0)[36:], 0)


@pytest.mark.parametrize(
    ("size", "options", "extension", "shown"),
    [
        ("48x48", f"-vf setsar=2 {X264}", "mp4", (96, 48)),
        ("63x47", "-pix_fmt yuv444p", "mp4", (64, 48)),
        ("64x48", "-pix_fmt yuv420p10le", "mp4", (64, 48)),
        ("64x48", "-c:v mjpeg", "avi", (64, 48)),
        ("64x48", "-c:v mpeg4 -bf 2", "avi", (64, 48)),
        ("64x48", "-c:v libvpx -deadline realtime -live 1", "webm", (64, 48)),
        ("64x48", "-c:v libtheora -g 1", "ogv", (64, 48)),
        ("64x48", "", "gif", (64, 48)),
    ],
)
async def test_any_clip_becomes_one_that_plays_everywhere(ops, put, watch, size, options, extension, shown):
    clip = made(f"-f lavfi -i testsrc=s={size}:d=0.4,lutrgb=r=val/64+250:g=0:b=0 {options}", extension)
    film = await watch(ops.concat_videos([await put(clip)] * 2))
    assert (film.codecs, film.pixel_format, film.size, len(film.frames)) == (["h264"], "yuv420p", shown, 20)
    assert near(film.at(0.5).mean(axis=(0, 1)), (252, 0, 0))


async def test_colours_hidden_under_a_clips_alpha_do_not_show(ops, put, watch):
    clear = made("-f lavfi -i color=red@0:s=32x32:d=0.2,format=rgba -c:v png", "mov")
    assert near((await watch(ops.concat_videos([await put(clear)]))).at(0), 0)


async def test_colours_survive_a_mix_of_matrices(ops, put, watch):
    def green(matrix):
        return video(0.2, colour="0x20c040", options=f"-vf scale=out_color_matrix={matrix} -colorspace {matrix} {X264}")

    film = await watch(ops.concat_videos([await put(green("bt709")), await put(green("smpte170m"))]))
    assert all(near(frame, (32, 192, 64), within=6) for frame in film.frames)


async def test_high_dynamic_range_is_brought_down_to_standard(ops, put, watch):
    to_pq = "zscale=tin=bt709:pin=bt709:t=smpte2084:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le"
    film = await watch(ops.concat_videos([await put(video(0.2, colour="0x903020", options=f"-vf {to_pq}"))]))
    assert near(film.at(0), (144, 48, 32), within=16)


async def test_the_shape_that_is_on_screen_longest_wins_at_its_largest_size(ops, put, watch):
    clips = [video(0.4, "96x128"), video(0.4, "32x24"), video(0.4, "64x48")]
    assert (await watch(ops.concat_videos([await put(clip) for clip in clips]))).size == (64, 48)


def read_wav(data):
    with wave.open(io.BytesIO(data)) as file:
        return file.getframerate(), file.getnchannels(), file.readframes(file.getnframes())


async def test_sounds_are_joined_sample_for_sample(ops, media, put):
    one, two = audio(0.3337), audio(0.25, pitch=700)
    joined = await ops.concat_audio([await put(one), await put(two)], lead=0.1, gap=0.25, tail=0.5)
    expected = bytes(3200) + read_wav(one)[2] + bytes(8000) + read_wav(two)[2] + bytes(16_000)
    assert (joined.mime, read_wav(await media.read(joined.asset_id))) == ("audio/wav", (16_000, 1, expected))


async def test_sounds_of_mixed_formats_start_where_their_probed_lengths_say(ops, put, watch):
    sounds = [audio(0.3, "mp3", rate=22_050), audio(0.3, "m4a", "-ac 2", rate=44_100), audio(0.3, "opus"), audio(0.3)]
    ids = [await put(sound) for sound in sounds * 3]
    lengths = [(await ops.probe(asset_id)).duration for asset_id in ids]
    assert lengths == pytest.approx([0.3] * 12, abs=0.002)
    film = await watch(ops.concat_audio(ids, gap=0.2))
    assert film.beeps() == pytest.approx(list(accumulate((x + 0.2 for x in lengths[:-1]), initial=0)), abs=0.002)
    assert film.duration == pytest.approx(sum(lengths) + 2.2, abs=1 / 48_000)
    assert film.level(1.55, 1.75) == pytest.approx(0.3, abs=0.01)


async def test_every_operation_gives_the_same_bytes_for_the_same_inputs(media, program, put):
    clip, other = (
        await put(marked(0.7, fps=30)),
        await put(video(0.4, "32x32", options="-c:v libvpx", extension="webm")),
    )
    sound, picture = await put(audio(1)), await put(saved(Image.radial_gradient("L")))

    async def results(ops):
        cues = (await ops.create_subtitle_asset("1\n00:00:00,000 --> 00:00:01,000\nHello\n")).asset_id
        return [
            await ops.concat_videos([clip, other]),
            await ops.concat_audio([sound, clip], gap=0.1),
            await ops.still_to_video(picture, sound),
            await ops.pan_and_zoom(picture, 0.3),
            await ops.fit_video(clip, size=(32, 32), seconds=2),
            await ops.add_background_audio(clip, sound, "duck"),
            await ops.add_background_audio(other, sound),
            await ops.add_subtitles(clip, cues),
            await ops.add_subtitles(clip, cues, "hard"),
        ]

    first, second = (FfmpegOps(media, ffmpeg=program, size=(64, 36), max_processes=count) for count in (1, 4))
    assert await results(first) == await results(second)
