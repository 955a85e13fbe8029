"""What the slides look like, read from their pixels."""

import io

import pytest
from font_source_sans_pro import font_files_ttf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops

from orchestral_core import InputError
from orchestral_patterns.recipes.narrated_slides import Code, Paragraph, Picture, Scene
from orchestral_patterns.recipes.narrated_slides._cards import draw_scene
from orchestral_patterns.recipes.narrated_slides._script import scene_sentences

RED = (255, 0, 0)


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def frames(scene, picture=None, font=None):
    cards, _ = draw_scene(scene, {"p": picture} if picture else {}, font, "en")
    return [Image.open(io.BytesIO(card.png)) for card in cards]


def showing(picture):
    return frames(Scene(heading="A", blocks=[Picture(asset_id="p"), Paragraph(text="Text.")]), picture)[0]


def extent(frame, colour):
    """The box around the pixels that are near a colour."""
    red, green, blue = ImageChops.difference(frame, Image.new("RGB", frame.size, colour)).split()
    return ImageChops.lighter(ImageChops.lighter(red, green), blue).point(lambda level: 255 * (level < 12)).getbbox()


WORDS = st.sampled_from(["a", "Word.", "Wide" * 9, "W" * 250, "`x = 1`", "Żółć,", "你好", "the quick brown fox " * 9])
TEXT = st.lists(WORDS, min_size=1, max_size=12).map(" ".join)
BLOCKS = st.one_of(
    st.builds(Paragraph, text=TEXT, marker=st.sampled_from(["•", "100."]), depth=st.integers(1, 6)),
    st.builds(Paragraph, text=TEXT),
    st.builds(Code, text=st.lists(TEXT, min_size=1, max_size=20).map("\n".join)),
    st.just(Picture(asset_id="p")),
)


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(heading=TEXT | st.just(""), is_title=st.booleans(), blocks=st.lists(BLOCKS, max_size=4))
def test_every_sentence_has_a_slide_and_nothing_reaches_the_edge(heading, is_title, blocks):
    scene = Scene(heading=heading, is_title=is_title, blocks=blocks)
    cards, _ = draw_scene(scene, {"p": saved(Image.new("RGB", (90, 90), RED))}, None, "en")
    assert [sentence for card in cards for sentence in card.sentences] == scene_sentences(scene, "en")
    for card in cards:
        frame = Image.open(io.BytesIO(card.png))
        ground = Image.new("RGB", (1280, 720), frame.getpixel((0, 0)))
        left, top, right, bottom = ImageChops.difference(frame, ground).getbbox() or (99, 99, 99, 99)
        assert left >= 64 and top >= 32 and right <= 1216 and bottom <= 644


def test_long_text_takes_more_slides():
    assert len(frames(Scene(heading="A", blocks=[Paragraph(text="This is one more sentence. " * 60)]))) > 1


def test_accented_letters_are_drawn_and_missing_ones_are_reported():
    letters = "eéèêëęeжλ"
    assert len({frames(Scene(heading=letter))[0].tobytes() for letter in letters}) == len(set(letters))
    assert draw_scene(Scene(heading=f"{letters} 你"), {}, None, "en")[1] == {"你"}
    assert frames(Scene(heading="Say 你好")) == frames(Scene(heading="Say …"))


def test_a_font_of_ones_own():
    with open(font_files_ttf["SourceSansProLightIt"], "rb") as file:
        assert frames(Scene(heading="A"), font=file.read()) != frames(Scene(heading="A"))
    with pytest.raises(InputError, match="font cannot be read"):
        frames(Scene(heading="A"), font=b"not a font")


@pytest.mark.parametrize("size", [(1600, 900), (300, 900), (2000, 200), (101, 101)])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_picture_keeps_its_shape(size, format):
    left, top, right, bottom = extent(showing(saved(Image.new("RGB", size, RED), format)), RED)
    assert (right - left) / (bottom - top) == pytest.approx(size[0] / size[1], rel=0.03)
    assert max(right - left, bottom - top) >= 300


def test_a_photograph_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    left, top, right, bottom = extent(showing(saved(Image.new("RGB", (400, 200), RED), "JPEG", exif=exif)), RED)
    assert bottom - top > right - left


def test_clear_pixels_hide_their_colour_and_sixteen_bits_keep_theirs():
    assert extent(showing(saved(Image.new("RGBA", (200, 200), (*RED, 0)))), RED) is None
    assert showing(saved(Image.new("I;16", (200, 200), 128 * 256))).getpixel((930, 350)) == (128, 128, 128)


def test_an_svg_is_drawn_but_cannot_show_another_file(tmp_path):
    (tmp_path / "private.png").write_bytes(saved(Image.new("RGB", (9, 9), RED)))
    svg = f"""<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 10 10">
        <rect width="10" height="10" fill="blue"/><image href="{tmp_path}/private.png" width="5" height="5"/></svg>"""
    frame = showing(svg.encode())
    assert extent(frame, (0, 0, 255)) and extent(frame, RED) is None
