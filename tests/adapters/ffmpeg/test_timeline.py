"""Timelines, judged by their decoded frames and samples."""

import json
from random import Random

import numpy as np
import pytest
from PIL import Image

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import InputError
from orchestral_core.timeline import Clip, Timeline
from tests.adapters.ffmpeg.media_files import (
    RATE,
    X264,
    audio,
    box_of,
    lufs,
    made,
    marked,
    near,
    saved,
    speech,
    tone,
    true_peak,
    video,
    with_alpha,
)

BLACK, WHITE = {"background": "#000000", "seconds": 1}, {"background": "#ffffff", "seconds": 1}
SRT = "1\n00:00:00,200 --> 00:00:00,800\nHello\n"


def greys(film):
    return np.array([frame.mean() / 255 for frame in film.frames])


@pytest.mark.parametrize("before", [1, 5], ids=["within a batch", "between batches"])
async def test_a_crossfade_overlaps_two_clips_in_picture_and_sound(render, put, before):
    white, black = video(sound=tone(1)), video(colour="black", sound=tone(1, 1000))
    fillers = [WHITE | {"seconds": 0.04}] * (before - 1)
    film = await render(
        *fillers, {"source": await put(white)}, {"source": await put(black), "transition": {"seconds": 0.4}}
    )
    expected = [1] * (14 + before) + list(np.arange(10, 0, -1) / 10) + [0] * 15
    assert greys(film) == pytest.approx(expected, abs=0.04)
    at = 0.04 * (before - 1)
    assert [film.level(at + 0.4, at + 0.6, pitch) for pitch in (440, 1000)] == pytest.approx([0.3, 0], abs=0.02)
    assert [film.level(at + 0.75, at + 0.85, pitch) for pitch in (440, 1000)] == pytest.approx([0.21] * 2, abs=0.02)
    assert [film.level(at + 1, at + 1.5, pitch) for pitch in (440, 1000)] == pytest.approx([0, 0.3], abs=0.02)


async def test_a_clip_plays_on_while_the_next_batch_fades_from_it(render, put):
    flashing = {"source": await put(marked(1, fps=30)), "start": 0.1, "end": 0.8}
    film = await render(*[BLACK | {"seconds": 0.1}] * 4, flashing, BLACK | {"transition": {"seconds": 0.4}})
    assert [time for time, grey in zip(film.times, greys(film), strict=True) if grey > 0.2] == pytest.approx(
        0.8 + np.arange(4) / 30
    )


async def test_fades_go_through_black_and_take_no_time_away(render):
    fade = {"transition": {"kind": "fade", "seconds": 0.4}}
    grey = greys(await render(WHITE | fade, WHITE | fade, fadeOut=0.2))
    assert len(grey) == 50
    assert grey[[0, 5, 10, 20, 23, 25, 28, 30, 45, 47, 49]] == pytest.approx(
        [0, 0.5, 1, 1, 0.4, 0, 0.6, 1, 1, 0.5, 0], abs=0.04
    )


@pytest.mark.parametrize(
    ("fields", "seconds", "mark"),
    [
        ({"start": 0.2, "end": 0.9}, 0.7, 0.3),
        ({"start": 0.1, "speed": 2}, 0.467, 0.2),
        ({"start": 0.4, "end": 0.7, "speed": 0.25}, 1.2, 0.4),
        ({"end": 0.8, "seconds": 1.5}, 1.5, 0.5),
    ],
)
async def test_trims_and_speed_move_picture_and_sound_together(render, put, fields, seconds, mark):
    film = await render({"source": await put(marked(1, fps=30)), **fields})
    assert film.lengths == pytest.approx([seconds] * 2, abs=0.002)
    assert film.flashes() == [pytest.approx(mark, abs=0.034)]
    # atempo moves sound in windows of 43 ms.
    assert film.beeps() == [pytest.approx(mark, abs=0.043 / min(1, fields.get("speed", 1)))]


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
async def test_a_trim_far_into_a_file_is_exact(render, put, extension):
    late = made(f"-i in -vf tpad=start=120 -af adelay=4000 -g 20 {X264}", extension, marked(1, fps=30))
    film = await render({"source": await put(late), "start": 4.2})
    assert film.flashes() == [pytest.approx(0.3)]
    assert film.beeps() == [pytest.approx(0.3, abs=0.025)]


async def test_sound_stays_within_a_frame_of_the_picture_after_fifty_clips(render, put):
    ids = [await put(marked(1, fps=fps, rate=rate)) for fps, rate in ((30, 44_100), (24, 48_000), (50, 22_050))]
    clips = [
        {
            "source": ids[n % 3],
            "start": 0.25,
            "end": 0.83 + n % 2 * 0.013,
            **({"transition": {"seconds": 0.11}} if n % 2 else {}),
        }
        for n in range(50)
    ]
    film = await render(*clips, width=16, height=16, fps=25)
    assert len(film.flashes()) == 50
    assert film.beeps() == pytest.approx(film.flashes(), abs=0.04)
    assert film.lengths == pytest.approx([50 * 0.58 + 25 * (0.013 - 0.11)] * 2, abs=0.04)


@pytest.mark.parametrize("kind", ["video", "still"])
async def test_a_clip_is_padded_cropped_or_set_on_its_own_blur(render, put, kind):
    clip = made(f"-f lavfi -i color=blue:s=128x64:d=0.04,drawbox=48:16:32:32:white:fill {X264}")
    source = await put(clip if kind == "video" else made("-i in", "png", clip))
    fits = [{"source": source, "seconds": 0.04, "fit": fit, "background": "#808080"} for fit in ("pad", "crop", "blur")]
    padded, cropped, blurred = (await render(*fits, width=64, height=128)).frames
    assert box_of(padded[:, :, 0] > 200) == pytest.approx((24, 56, 40, 72), abs=1)
    assert box_of(cropped[:, :, 0] > 200) == pytest.approx((0, 32, 64, 96), abs=2)
    assert near(padded[4, 32], 128) and near(blurred[4, 32], (0, 0, 255), 24) and near(blurred[64, 8], (0, 0, 255), 24)
    assert 60 < blurred[32, 32, 0] < 200


async def test_a_logo_keeps_its_place_its_time_and_its_transparency(render, put):
    logo = Image.new("RGBA", (40, 20), (255, 0, 0, 0))
    logo.paste((0, 255, 0, 255), (20, 0, 40, 20))
    overlay = {"source": await put(saved(logo)), "size": 0.25, "margin": 0.1, "at": 0.12, "until": 0.32}
    faint = overlay | {"position": "bottom-left", "opacity": 0.5, "at": 0, "until": 9}
    film = await render(*[BLACK | {"seconds": 0.04}] * 10, overlays=[overlay, faint], width=160, height=100)
    assert [box_of(frame[:, :, 1] > 200) is not None for frame in film.frames] == [3 <= n < 8 for n in range(10)]
    assert box_of(film.at(0.2)[:, :, 1] > 200) == pytest.approx((130, 10, 150, 30), abs=1)
    assert near(film.at(0.2)[20, 118], 0) and near(film.at(0.39)[80, 40], (0, 128, 0))


ALPHA = [("-c:v png", "mov"), ("-c:v libvpx-vp9 -pix_fmt yuva420p", "webm"), ("-c:v libvpx -auto-alt-ref 0", "webm")]


@pytest.mark.parametrize(("codec", "extension"), ALPHA)
async def test_a_clips_transparency_is_honoured_as_a_clip_and_as_an_overlay(render, put, codec, extension):
    source = await put(with_alpha(codec, extension))
    overlay = {"source": source, "size": 1, "at": 0.32}
    film = await render(
        {"source": source, "background": "#0000ff"}, *[WHITE | {"seconds": 0.08}] * 6, overlays=[overlay]
    )
    assert near(film.at(0)[16, 4], (0, 255, 0)) and near(film.at(0)[16, 28], (0, 0, 255))
    assert [near(frame[16, 4], (0, 255, 0)) for frame in film.frames[5:]] == [8 <= n < 13 for n in range(5, 17)]
    assert near(film.at(0.4)[16, 28], 255)


async def test_the_picture_is_held_until_the_voice_ends(render, put):
    ends_red = video(1, options=f"-vf drawbox=c=red:t=fill:enable='eq(n,9)' {X264}")
    voices = [{"source": await put(audio(0.5)), "gap": 0.2}] * 2
    film = await render({"source": await put(ends_red), "seconds": 0.4}, voices=voices, tail=0.2)
    assert film.lengths == pytest.approx([1.6, 1.6], abs=0.001)
    assert film.beeps() == pytest.approx([0.2, 0.9], abs=0.003) and film.level(1.3, 1.4) > 0.25
    assert near(film.at(1.5), (255, 0, 0))


async def test_voices_are_levelled_and_music_is_looped_and_ducked(render, put):
    voices = [{"source": await put(audio(0.8, level=level)), "at": at} for level, at in ((0.4, 1), (0.02, 2))]
    film = await render(voices=voices, music=[{"source": await put(audio(0.5, pitch=1000, level=0.8))}], tail=3)
    assert (film.codecs, film.frames) == (["mp3float"], [])
    spoken = film.level(1.2, 1.7)
    assert film.level(2.2, 2.7) == pytest.approx(spoken, rel=0.06)
    alone, under = film.level(0.55, 0.95, 1000), film.level(1.3, 1.7, 1000)
    assert 2.5 * under < alone < spoken / 2
    assert film.level(4.2, 4.6, 1000) == pytest.approx(alone, rel=0.1) and film.level(5.75, 5.8, 1000) < alone / 8


@pytest.mark.parametrize(
    ("level", "fields", "target"),
    [
        (0.03, {"clips": [BLACK]}, -16),
        (0.99, {"audioFormat": "wav", "loudness": -23}, -23),
        (0.3, {"audioFormat": "opus", "loudness": -12}, -12),
    ],
)
async def test_the_result_meets_its_loudness_under_the_true_peak(ops, put, watch, level, fields, target):
    film = await watch(ops.render({"voices": [{"source": await put(speech(2, level))}], **fields}))
    assert lufs(film.samples) == pytest.approx(target, abs=0.6)
    assert true_peak(film.samples) < -1


async def test_silence_is_not_turned_up(ops, put, watch):
    film = await watch(ops.render({"music": [{"source": await put(audio(0.2, level=0.0001))}], "audioFormat": "flac"}))
    assert len(film.samples) == 0.2 * RATE and abs(film.samples).max() < 0.0002


async def test_subtitle_tracks_follow_their_clips(ops, render, put):
    cues = (await ops.create_subtitle_asset(SRT)).asset_id
    clip = {"source": (await ops.add_subtitles(await put(video()), cues)).asset_id}
    film = await render(clip | {"start": 0.4}, clip | {"keepSubtitles": False}, clip | {"speed": 2})
    assert film.cues == [(0, 0.4, "Hello"), (1.7, 2, "Hello")]


async def test_it_is_json_and_gives_the_same_bytes_each_time(media, program, put):
    clips = [
        Clip(source=await put(marked(0.7, fps=30)), zoom=n == 1, transition={} if n else None, seconds=1.1)
        for n in range(6)
    ]
    timeline = Timeline(clips=clips, titles=[{"text": "Fox"}], width=32, height=32)
    one, other = (FfmpegOps(media, ffmpeg=program, max_processes=count) for count in (1, 4))
    assert await one.render(timeline) == await other.render(json.loads(timeline.model_dump_json()))


VIDEO, SOUND, STILL, MISSING = video(), audio(1), saved(Image.new("RGB", (8, 8))), "sha256-" + "0" * 64
WORD = {"startSecond": 0, "endSecond": 1, "text": "a"}


@pytest.mark.parametrize(
    ("fields", "path", "code"),
    [
        ({"clips": []}, "clips", None),
        ({"clips": [BLACK, {"source": VIDEO, "end": 1.2}]}, "clips.1.end", None),
        ({"clips": [{"source": VIDEO, "start": 1}]}, "clips.0.start", None),
        ({"clips": [{"source": VIDEO, "start": 0.5, "end": 0.5}]}, "clips.0.end", None),
        ({"clips": [{"source": MISSING}]}, "clips.0.source", "ASSET_NOT_FOUND"),
        ({"clips": [{"source": SOUND}]}, "clips.0.source", "MEDIA_UNREADABLE"),
        ({"clips": [{"source": STILL[:45], "seconds": 1}]}, "clips.0.source", "MEDIA_UNREADABLE"),
        ({"clips": [{"source": STILL}]}, "clips.0.seconds", None),
        ({"clips": [{"source": STILL, "end": 2}]}, "clips.0.end", None),
        ({"clips": [BLACK | {"seconds": 1e5}]}, "clips.0", "MEDIA_TOO_LARGE"),
        ({"clips": [BLACK | {"background": "red:t=fill"}]}, "clips.0.background", None),
        ({"clips": [BLACK | {"secnds": 1}]}, "clips.0.secnds", None),
        ({"clips": [BLACK | {"transition": {}}]}, "clips.0.transition", None),
        ({"clips": [BLACK, *[BLACK | {"transition": {"seconds": 0.7}}] * 2]}, "clips.2.transition.seconds", None),
        ({"width": 64}, "height", None),
        ({"overlays": [{"source": STILL, "at": 1}]}, "overlays.0.at", None),
        ({"overlays": [{"source": SOUND}]}, "overlays.0.source", "MEDIA_UNREADABLE"),
        ({"titles": [{"text": "a", "at": 0.5, "until": 0.2}]}, "titles.0.until", None),
        ({"voices": [{"source": VIDEO}]}, "voices.0.source", "MEDIA_UNREADABLE"),
        ({"voices": [{"source": SOUND, "at": 0}] * 65}, "voices", None),
        ({"music": [{"source": SOUND, "start": 3}]}, "music.0.start", None),
        ({"captions": {"cues": [WORD], "words": [WORD]}}, "captions", None),
        ({"captions": {"words": [WORD, WORD | {"startSecond": 2}]}}, "captions.words.1", None),
        ({"captions": {"source": STILL}}, "captions.source", "SUBTITLES_INVALID"),
        ({"clips": [], "voices": [{"source": SOUND}], "titles": [{"text": "a"}]}, "titles", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_cannot_be_rendered_is_refused_by_its_path_before_ffmpeg_runs(media, put, fields, path, code):
    async def stored(value):
        if isinstance(value, dict):
            return {key: await stored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [await stored(item) for item in value]
        return await put(value) if isinstance(value, bytes) else value

    with pytest.raises(InputError) as refusal:
        await FfmpegOps(media, ffmpeg="false").render(await stored({"clips": [BLACK], **fields}))
    assert refusal.value.message.startswith(f"{code or 'TIMELINE_INVALID'}: {path}: ")
    assert ".".join(map(str, refusal.value.details["path"])) == path


def random_timeline(random, videos, stills):
    """A timeline that is valid by construction, and its length."""
    clips, seconds = [], 0
    for n in range(random.randint(1, 8)):
        start, length, speed = random.uniform(0, 0.4), random.uniform(0.3, 0.6), random.choice([0.4, 1, 1, 1.5])
        if random.random() < 0.7:
            clip = {"source": random.choice(videos), "start": start, "end": start + length, "speed": speed}
            clip |= {"seconds": (length := random.uniform(0.2, 0.9))} if random.random() < 0.3 else {}
            length = clip.get("seconds", length / speed)
        else:
            clip = {"source": random.choice(stills), "seconds": length}
        kind, fade = random.choice(["cut", "fade", "crossfade"][: 3 if n else 2]), random.uniform(0.01, 0.1)
        looks = {"fit": random.choice(["pad", "crop", "blur"]), "zoom": random.random() < 0.2}
        clips.append({**clip, **looks, "transition": {"kind": kind, "seconds": fade}})
        seconds += length - fade * (kind == "crossfade")
    overlays = [{"source": random.choice(videos + stills), "at": random.uniform(0, seconds * 0.9)}]
    size = {"width": random.choice([2, 32, 50]), "height": random.choice([18, 64])}
    return {"clips": clips, "overlays": overlays, "fps": random.choice([5, 24, 29.97, 60]), **size}, seconds


@pytest.mark.parametrize("seed", [0, 4, 36])
async def test_any_valid_timeline_renders_to_its_length(ops, put, seed):
    files = (marked(1, fps=30), video(1, "20x60", 2), with_alpha(seconds=1), video(1, options="", extension="gif"))
    timeline, seconds = random_timeline(Random(seed), [await put(file) for file in files], [await put(STILL)])
    found = await ops.probe((await ops.render(timeline)).asset_id)
    assert found.duration == pytest.approx(seconds, abs=2 / timeline["fps"])
