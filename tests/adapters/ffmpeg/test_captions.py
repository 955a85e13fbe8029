"""Captions and titles, judged by where their ink is."""

import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_core import InputError
from orchestral_core.timeline import Captions
from orchestral_patterns.moves import clusters, split_evenly
from tests.adapters.ffmpeg.media_files import box_of

STYLES = ["plain", "boxed", "highlight", "word"]
SHAPES = {(180, 320): (0.12, 0.14, 0.25), (240, 240): (0.08, 0.08, 0.08), (320, 180): (0.08, 0.08, 0.08)}
LONG = "Whole leaves, SLOWLY SMOKED over pine wood, make an extraordinarily warm cup: see example.com/" + "tea" * 12
THAI = "เขาไปโรงเรียนแล้วกินน้ำที่บ้านเมื่อวานนี้"


def timed(*spans):
    return [{"startSecond": start, "endSecond": end, "text": text} for start, end, text in spans]


def ink(frame):
    return box_of(frame.max(axis=2) > 170)


def yellow(frame):
    return box_of((frame[:, :, 0] > 180) & (frame[:, :, 0] - frame[:, :, 2] > 110))


@pytest.fixture
def show(render):
    async def show(seconds=0.2, size=(320, 180), background="#000000", **fields):
        clip = {"background": background, "seconds": seconds}
        return await render(clip, width=size[0], height=size[1], fps=10, **fields)

    return show


@pytest.mark.parametrize(
    ("style", "size"), [*((style, (180, 320)) for style in STYLES), ("plain", (240, 240)), ("highlight", (320, 180))]
)
async def test_every_style_stays_inside_the_safe_area(show, no_system_fonts, style, size):
    title = {"text": "Fox Tea " * 8, "position": "top", "size": 0.5, "until": 0.1}
    captions = {"cues": timed((0.1, 2, LONG)), "style": style}
    film = await show(2, size, "#606060", captions=captions, titles=[title])
    (width, height), (side, top, bottom) = size, SHAPES[size]
    boxes = [box_of(abs(frame - 96).max(axis=2) > 50) for frame in film.frames]
    for left, upper, right, lower in boxes:
        assert width * side - 2 <= left and right <= width * (1 - side) + 2
        assert height * top - 2 <= upper and lower <= height * (1 - bottom) + 2
    assert min(upper for _, upper, _, _ in boxes[1:]) > height / 2


async def test_the_word_that_is_spoken_is_lit_and_the_line_stands_still(show, no_system_fonts):
    words = timed((0.2, 0.4, "one"), (0.5, 0.7, "one"), (0.8, 1.0, "one."), (2, 2.2, "two"))
    film = await show(2.4, captions={"words": words, "style": "highlight"})
    left, _, right, _ = line = ink(film.at(0.25))
    for second, place in ((0.25, 0), (0.45, 0), (0.55, 1), (0.85, 2)):
        lit = yellow(film.at(second))
        assert (lit[0] + lit[2]) / 2 == pytest.approx(left + (right - left) * (place + 0.5) / 3, abs=4)
        assert ink(film.at(second)) == pytest.approx(line, abs=1)
    assert [ink(film.at(second)) is None for second in (0.15, 1.05, 1.95, 2.05, 2.25)] == [
        True,
        True,
        True,
        False,
        True,
    ]


async def test_word_by_word_shows_one_word_at_its_time_in_every_batch(render, no_system_fonts):
    words = timed(*((n / 10, n / 10 + 0.1, "m" * (n + 1)) for n in range(7)))
    clips = [{"seconds": 0.1}] * 7
    film = await render(*clips, captions={"words": words, "style": "word"}, width=320, height=180, fps=10)
    widths = [right - left for left, _, right, _ in map(ink, film.frames)]
    assert [round(width / widths[-1] * 7) for width in widths] == [1, 2, 3, 4, 5, 6, 7]


async def test_a_title_has_its_time_place_and_colour(show, no_system_fonts):
    film = await show(0.4, titles=[{"text": "Fox", "at": 0.1, "until": 0.3, "color": "#ffd000", "size": 0.3}])
    assert [yellow(frame) is not None for frame in film.frames] == [False, True, True, False]
    left, top, right, bottom = yellow(film.at(0.1))
    assert ((left + right) / 2, (top + bottom) / 2) == pytest.approx((160, 90), abs=5)


async def test_hostile_text_stays_text(show, no_system_fonts):
    texts = ["Hg|Hg", *(f"Hg|{text}Hg" for text in (r"{\alpha&HFF&}", r"\N\h{", "':x=1,[a];%{n}", "<i></i>", "\\"))]
    texts.append("Hg|\0\x1b[0mxHg")
    spans = [(n / 10, n / 10 + 0.1, text) for n, text in enumerate(texts)]
    titles = [{"text": text, "position": "top", "size": 0.1, "at": at, "until": until} for at, until, text in spans]
    film = await show(0.7, captions={"cues": timed(*spans), "style": "boxed"}, titles=titles)
    for half in (slice(0, 90), slice(90, 180)):
        plain, *others = (ink(frame[half]) for frame in film.frames)
        assert all(
            box[2] - box[0] > plain[2] - plain[0] and box[3] - box[1] < plain[3] - plain[1] + 4 for box in others
        )


async def test_a_letter_that_no_font_has_is_refused_with_its_field(show, no_system_fonts):
    with pytest.raises(InputError, match=r"SUBTITLE_GLYPH_MISSING: titles\.1\.text: .*茶"):
        await show(titles=[{"text": "Tea"}, {"text": "茶"}])
    with pytest.raises(InputError, match=r"SUBTITLE_GLYPH_MISSING: captions: .*茶"):
        await show(captions={"cues": timed((0, 1, "茶"))})


@pytest.mark.services
@pytest.mark.parametrize("words", [["התה", "חם", "מאוד..."], ["الشاي", "لذيذ", "جدا..."]], ids=["Hebrew", "Arabic"])
async def test_right_to_left_text_runs_from_the_right_and_ends_on_the_left(show, words):
    """It needs a system font such as DejaVu Sans, which Debian's ffmpeg brings."""
    spans = timed(*((n / 10, n / 10 + 0.1, word) for n, word in enumerate(words)))
    film = await show(0.3, (640, 360), captions={"words": spans, "style": "highlight"})
    first, second, third = (yellow(frame)[0] for frame in film.frames)
    assert first > second > third
    left, top, _, bottom = ink(film.at(0))
    _, dots_top, _, dots_bottom = ink(film.at(0)[:, left : left + 10])
    assert dots_bottom - dots_top < (bottom - top) / 3


async def test_timed_words_become_cues_of_a_track(show):
    words = timed((0, 0.2, "Hi."), (0.2, 0.4, "Fox"), (0.4, 0.4, "Tea"), (1.4, 1.6, "茶"), (1.6, 1.8, "です"))
    film = await show(2, (32, 32), captions={"words": words, "mode": "soft"})
    assert film.cues == [(0, 0.2, "Hi."), (0.2, 0.5, "Fox Tea"), (1.4, 1.8, "茶です")]


@pytest.mark.parametrize(
    "text", [THAI * 4, "👨‍👩‍👧🇹🇭🇯🇵👍🏽" * 12, unicodedata.normalize("NFD", "한글ệ" * 30), "क्षत्रिय" * 20]
)
async def test_a_line_never_breaks_inside_a_grapheme_or_beside_a_thai_vowel(ops, text):
    stored = await ops.write_subtitles(Captions(words=timed((0, 9, text))))
    written = [
        line
        for block in (await ops.media.read(stored.asset_id)).decode().split("\n\n")
        for line in block.split("\n")[2:]
    ]
    for lines in (written, *(split_evenly(text, limit) for limit in range(9, 20))):
        assert len(lines) > 1 and "".join(lines) == text
        assert [each for line in lines for each in regex.findall(r"\X", line)] == regex.findall(r"\X", text)
        assert not any(line[-1] in "เแโใไั" or line[0] in "ะาำ" for line in lines)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*THAI, *"a \u0301🇹🇭👩\u200d🏽\ufe0f\u1112\u1161\u11ab한क्षिಕೊ中"])).map("".join))
def test_clusters_are_whole_graphemes(text):
    pieces = clusters(text)
    assert [each for piece in pieces for each in regex.findall(r"\X", piece)] == regex.findall(r"\X", text)
