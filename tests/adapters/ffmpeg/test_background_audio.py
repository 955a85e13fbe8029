import pytest

from tests.adapters.ffmpeg.media_files import X264, Decoded, audio, made, marked, near, tone, video


@pytest.mark.parametrize("mode", ["mix", "replace"])
async def test_a_short_voice_is_followed_by_silence(ops, put, watch, mode):
    clip = video(5)
    film = await watch(ops.add_background_audio(await put(clip), await put(audio(2)), mode, extend=True))
    assert film.lengths == pytest.approx([5, 5], abs=0.001)
    assert (film.level(0, 2), film.level(2.1, 5)) == pytest.approx((0.3, 0), abs=0.01)
    assert film.packets == Decoded(clip).packets


@pytest.mark.parametrize("mode", ["mix", "replace"])
async def test_extend_holds_the_last_frame_until_a_long_voice_ends(ops, put, watch, mode):
    ends_red = f"-vf drawbox=c=red:t=fill:enable='eq(n,49)' {X264}"
    clip = await put(video(2, sound=tone(2, 1000), options=ends_red))
    film = await watch(ops.add_background_audio(clip, await put(audio(5)), mode, extend=True))
    assert film.lengths == pytest.approx([5, 5], abs=0.001)
    assert near(film.at(4.99), (255, 0, 0))
    assert film.level(4.9, 5) > 0.25
    assert film.level(0, 2, 1000) == pytest.approx(0.3 if mode == "mix" else 0, abs=0.02)


@pytest.mark.parametrize(
    ("mode", "extend", "seconds"), [("mix", None, 3), ("replace", None, 3), ("duck", None, 2), ("replace", False, 2)]
)
async def test_a_long_track_is_cut_only_as_music_or_on_request(ops, put, watch, mode, extend, seconds):
    clip = await put(video(2, sound=tone(1, 1000)))
    film = await watch(ops.add_background_audio(clip, await put(audio(3)), mode, extend))
    assert film.lengths == pytest.approx([seconds] * 2, abs=0.001)


@pytest.mark.parametrize("mode", ["mix", "duck"])
async def test_a_mono_track_keeps_its_level_on_a_silent_stereo_one(ops, put, watch, mode):
    clip = await put(video(2, sound="anullsrc=cl=stereo:d=2"))
    film = await watch(ops.add_background_audio(clip, await put(audio(2)), mode))
    assert film.level(0, 2) == pytest.approx(0.3, abs=0.02)


async def test_mixing_keeps_the_sound_in_place_and_does_not_clip(ops, put, watch):
    quiet = await watch(ops.add_background_audio(await put(marked(1, fps=30)), await put(audio(1, level=0.01))))
    assert quiet.beeps() == pytest.approx(quiet.flashes(), abs=0.002)
    clip = await put(video(sound=tone(1, level=0.9)))
    loud = await watch(ops.add_background_audio(clip, await put(audio(1, level=0.9))))
    assert loud.level(0.2, 0.8) > 0.8
    assert loud.level(0.2, 0.8, pitch=1320) < 0.02


@pytest.mark.parametrize("voice", [0.4, 0.04])
async def test_music_is_lowered_under_a_voice_of_any_level_and_fades_where_it_is_cut(ops, put, watch, voice):
    clip = await put(video(4, sound=f"aevalsrc='between(t,1,2)*{voice}*sin(1000*2*PI*t)':d=4"))
    film = await watch(ops.add_background_audio(clip, await put(audio(5, level=0.9)), "duck"))
    alone, under = film.level(0.2, 0.9), film.level(1.3, 1.9)
    assert film.level(1.3, 1.9, 1000) == pytest.approx(voice, rel=0.1)
    assert alone > voice / 8
    assert under < min(alone / 2.5, voice / 8)
    assert film.level(3.95, 4) < alone / 8


@pytest.mark.parametrize(
    ("options", "extension", "mime"),
    [
        (X264, "mov", "video/quicktime"),
        (X264, "mkv", "video/x-matroska"),
        ("-c:v libvpx", "webm", "video/webm"),
        ("-c:v mjpeg", "avi", "video/mp4"),
    ],
)
async def test_the_container_is_kept_if_players_take_it(ops, put, options, extension, mime):
    clip, track = await put(video(options=options, extension=extension)), await put(audio(1.5))
    result = await ops.add_background_audio(clip, track, extend=False)
    found = await ops.probe(result.asset_id)
    assert (result.mime, found.duration, found.has_audio) == (mime, pytest.approx(1, abs=0.03), True)
    extended = await ops.add_background_audio(clip, track, extend=True)
    assert (await ops.probe(extended.asset_id)).duration == pytest.approx(1.52, abs=0.03)


@pytest.mark.parametrize("extend", [False, True])
async def test_rotation_and_subtitles_are_kept(ops, put, extend):
    cues = await ops.create_subtitle_asset("1\n00:00:00,000 --> 00:00:01,000\nHello\n")
    clip = await ops.add_subtitles(await put(made("-display_rotation 90 -i in -c copy", given=video())), cues.asset_id)
    result = await ops.add_background_audio(clip.asset_id, await put(audio(2)), extend=extend)
    found = await ops.probe(result.asset_id)
    assert (found.width, found.height, found.has_subtitles) == (48, 64, True)
