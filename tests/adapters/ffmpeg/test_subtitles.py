import font_source_sans_pro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import InputError
from orchestral_core.memory import InMemoryMediaStore
from orchestral_core.timeline import Captions
from tests.adapters.ffmpeg.media_files import Decoded, made, tone, video

SRT = "1\n00:00:00,200 --> 00:00:00,800\nCafé crème\n\n2\n00:00:01,000 --> 00:00:01,500\nin the year\n1984\n"
CUES = [(0.2, 0.8, "Café crème"), (1, 1.5, "in the year\n1984")]


def one_cue(text, times="00:00:00,000 --> 00:00:01,000"):
    return f"1\n{times}\n{text}\n"


@pytest.fixture
def subtitle(ops, put, watch):
    async def subtitle(srt, mode="soft", clip=None):
        cues = await ops.create_subtitle_asset(srt)
        return await watch(ops.add_subtitles(await put(clip or video(2)), cues.asset_id, mode))

    return subtitle


@pytest.fixture
def burned(subtitle, no_system_fonts):
    async def burned(text):
        return await subtitle(one_cue(text), "hard", video(0.08, "320x240", colour="black"))

    return burned


async def test_a_soft_track_changes_nothing_else(ops, subtitle):
    clip = video(2, sound=tone(2))
    film, before = await subtitle(SRT, clip=clip), Decoded(clip)
    assert (film.codecs, film.cues, film.duration) == (["h264", "aac", "mov_text"], CUES, 2)
    assert (film.packets, list(film.samples)) == (before.packets, list(before.samples))
    assert (await ops.create_subtitle_asset(SRT)).mime == "application/x-subrip"


@pytest.mark.parametrize(
    "srt",
    [
        pytest.param("\ufeff" + SRT.replace("\n", "\r\n"), id="Windows"),
        pytest.param(SRT.replace("\n", "\r"), id="old Mac"),
        pytest.param("\n\n" + SRT.replace("\n", " \n\n"), id="loose"),
        pytest.param(SRT.replace("\n\n", "\n"), id="tight"),
        pytest.param(
            "\u202b" + SRT.replace("\n2\n", "\n\u200f2\n\u200f").replace(" -", "\u200e -"), id="right to left"
        ),
        pytest.param(SRT.replace(",", ".").replace("00:00:0", "0:00:0").replace("800", "8 X1:4"), id="other times"),
        pytest.param(SRT[2:].replace("\n2\n", "\n"), id="no numbers"),
        pytest.param("\n\n".join(SRT.split("\n\n")[::-1]), id="out of order"),
        pytest.param(SRT + "\n3\n00:00:01,600 --> 00:00:01,700\n\n4\n00:00:01,700 --> 00:00:01,800\n", id="empty cues"),
    ],
)
async def test_files_as_people_save_them_read_alike(subtitle, srt):
    assert (await subtitle(srt)).cues == CUES


VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue { color: yellow }

intro
00:00.200 --> 00:00.800 align:start position:0%
\x20
<v Ann><c.loud>Caf&eacute;</c> <00:00:00.400><i>crème</i><00:00:00.600></v>

NOTE checked
at 10:00:00.000

2
00:00:01.000 --> 00:00:01.500
in the <ruby>year<rt>nen</rt></ruby>
1984
"""
ASS = r"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Style: Default,Arial,20

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:00.20,0:00:00.80,Default,Ann,0,0,0,,{\an8\c&H00FFFF&}Café {\i1}crème{a note}
Comment: 0,0:00:00.20,0:00:00.80,Default,,0,0,0,,not shown
Dialogue: 0,0:00:00.20,0:00:00.80,Default,,0,0,0,,{\p1}m 0 0 l 9 9{\p0}
Dialogue: 0,0:00:01.00,0:00:01.50,Default,,0,0,0,,in the year\N1984
"""
TAGGED = SRT.replace("Café", '{\\an8}<font color="#ff0"><B>Café</B></font>').replace("year\n", "<i>year</i><br>")


@pytest.mark.parametrize("file", [VTT, ASS, TAGGED], ids=["vtt", "ass", "srt"])
async def test_a_files_style_tags_and_comments_are_never_shown(ops, put, watch, file):
    assert (await watch(ops.add_subtitles(await put(video(2)), await put(file.encode())))).cues == CUES


async def test_what_only_resembles_a_tag_or_a_time_is_shown(ops, put, watch):
    text = "<laughs> 1 < 2 > 0 {aside}, from 10:00:00.0 to 11:00:00.0"
    film = await watch(ops.add_subtitles(await put(video()), await put(one_cue(text).encode())))
    assert film.cues == [(0, 1, text)]


async def converted(file):
    ops = FfmpegOps(InMemoryMediaStore())
    written = await ops.write_subtitles(Captions(source=(await ops.media.put(file.encode())).asset_id))
    return (await ops.media.read(written.asset_id)).decode().replace("\u2060", "")


@pytest.mark.parametrize("arrow", ["→", "\u2014>", "-- >", "- ->", "--&gt;", "--", ""])
@pytest.mark.parametrize(
    ("file", "line"),
    [(SRT, 2), (SRT, 6), (SRT.replace("\n\n", "\n"), 5), (SRT.replace("\n2\n", "\n"), 5), (VTT, 8), (VTT, 16)],
    ids=["first", "later", "tight", "no number", "vtt settings", "vtt"],
)
async def test_a_damaged_arrow_is_refused_with_its_line(file, line, arrow):
    lines = file.split("\n")
    lines[line - 1] = lines[line - 1].replace("-->", arrow)
    with pytest.raises(InputError, match=f"SUBTITLES_INVALID.*bad time on line {line}"):
        await converted("\n".join(lines))


@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"], ids=["srt", "vtt"])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"Open C:\home\New", None),
        ("Open\n" + r"C:\Program Files\New" + "\nnow", None),
        (r"\\nas\home", None),
        ("10:00:00.000 → 11:00:00.000", None),
        ("1\n9:00 → 10:00", None),
        ("\u200fתה חם\u200f", None),
        (r"{\an8}ANN:\Nten\hkm", "ANN:\nten\xa0km"),
        (r"A:\NHere's:\Nil y a:\Nplan B:\Nrun", "A:\nHere's:\nil y a:\nplan B:\nrun"),
    ],
    ids=range(8),
)
async def test_paths_and_times_stay_text_and_borrowed_escapes_still_work(header, text, shown):
    assert await converted(header + one_cue(text, "00:00:00.000 --> 00:00:01.000")) == one_cue(shown or text) + "\n"


PIECES = ["<i>", "</b>", "{", "}", "\\", "N", "h", "an8", "&amp;", "<", ">", "1", "0:0:1.0", " --> ", ",", "é", "\nx"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1).map(lambda pieces: "".join(pieces).strip()))
async def test_plain_text_survives_every_format(text):
    ops = FfmpegOps(InMemoryMediaStore())
    captions = Captions(cues=[{"startSecond": 1, "endSecond": 2, "text": text}])
    for format in ("srt", "vtt", "ass"):
        captions = Captions(source=(await ops.write_subtitles(captions, format)).asset_id)
    last = await ops.media.read((await ops.write_subtitles(captions)).asset_id)
    lines = [line.strip() for line in text.split("\n")]
    assert last.decode().replace("\u2060", "").split("\n")[1:-2] == ["00:00:01,000 --> 00:00:02,000", *lines]


async def test_joining_fitting_and_trimming_keep_a_track(ops, put, watch):
    cues = await ops.create_subtitle_asset(one_cue("<i>{a}", "00:00:00,200 --> 00:00:00,800"))
    plain = await put(video())
    clip = (await ops.add_subtitles(plain, cues.asset_id)).asset_id
    for operation, times in (
        (ops.concat_videos([clip, plain, clip]), [(0.2, 0.8), (2.2, 2.8)]),
        (ops.concat_videos([await put(video(size="32x32")), clip]), [(1.2, 1.8)]),
        (ops.fit_video(clip, size=(32, 32), seconds=1.4, when_short="loop"), [(0.2, 0.8), (1.2, 1.4)]),
        (ops.trim(clip, 0.4), [(0, 0.4)]),
    ):
        assert (await watch(operation)).cues == [(*span, "<i>{a}") for span in times]


@pytest.mark.parametrize("codec", ["srt", "ass", "webvtt"])
async def test_tracks_are_joined_by_their_language(ops, put, watch, codec):
    def clip(*languages):
        tracks = " ".join(f"-map 1 -metadata:s:s:{n} language={code}" for n, code in enumerate(languages))
        arguments = f"-f lavfi -i color=s=32x32:d=1 -f srt -i in -map 0 {tracks} -c:s {codec}"
        return made(arguments, "mkv", one_cue("<i>a, b</i>").encode())

    film = await watch(ops.concat_videos([await put(clip("eng", "fra")), await put(clip("fra"))]))
    assert (film.languages[1:], sorted(film.cues)) == (["eng", "fra"], [(0, 1, "a, b"), (0, 1, "a, b"), (1, 2, "a, b")])


async def test_a_cue_that_is_only_a_number_is_kept(subtitle):
    srt = "1\n00:00:00,000 --> 00:00:01,000\n2\n\n2\n00:00:01,000 --> 00:00:02,000\n1\n"
    assert (await subtitle(srt)).cues == [(0, 1, "2"), (1, 2, "1")]


async def test_cues_do_not_outlast_the_video(subtitle):
    film = await subtitle(one_cue("a", "00:00:01,500 --> 00:00:09,000") + one_cue("b", "00:01:00,000 --> 00:01:01,000"))
    assert (film.cues[0][:2], len(film.cues), film.duration) == ((1.5, 2), 1, 2)
    with pytest.raises(InputError, match="after the video's end"):
        await subtitle(one_cue("late", "00:01:00,000 --> 00:01:01,000"))


async def test_cues_that_overlap_are_both_shown(subtitle):
    film = await subtitle(one_cue("a") + "\n" + one_cue("b", "00:00:00,500 --> 00:00:01,500"))
    assert film.cues == [(0, 0.5, "a"), (0.5, 1, "a\nb"), (1, 1.5, "b")]


async def test_markup_stays_text_in_a_track(subtitle):
    text = r"{braces}, <b>bold</b> & {\an8} C:\new\Now\h a --> b 中文 😀"
    assert (await subtitle(one_cue(text))).cues == [(0, 1, text)]


async def test_webm_gets_the_kind_of_track_that_it_allows(subtitle):
    film = await subtitle(one_cue("<b> & {x}"), clip=video(options="-c:v libvpx", extension="webm"))
    assert (film.codecs, film.cues) == (["vp8", "webvtt"], [(0, 1, "&lt;b&gt; &amp; {x}")])


async def test_burned_text_shows_during_its_cue_only(subtitle):
    film = await subtitle(SRT, "hard", video(2, "320x240", colour="black", sound=tone(2)))
    assert (film.codecs, film.lengths) == (["h264", "aac"], [2, 2])
    assert [film.lit(second) > (0, 0) for second in (0.1, 0.5, 0.9, 1.2, 1.8)] == [False, True, False, True, False]


@pytest.mark.parametrize("run", ["example.com/" + "long" * 20, "W" * 60], ids=["address", "wide"])
async def test_burned_text_without_spaces_stays_in_the_frame(burned, run):
    width, height = (await burned(run)).lit()
    assert 150 < width < 300 and height > 25


async def test_burned_accents_are_drawn(burned):
    assert (await burned("ééé")).lit()[1] > (await burned("eee")).lit()[1]


@pytest.mark.parametrize("markup", ["{mm}", "<b></b>", r"{\an8}", r"\N\n\h"])
async def test_markup_is_burned_as_text(burned, markup):
    (plain, line), (width, height) = (await burned("Hg|Hg")).lit(), (await burned(f"Hg|{markup}Hg")).lit()
    assert width > plain + 10
    assert height < line + 4


@pytest.mark.parametrize("font", ["SourceSansPro", "SourceSansProBoldIt", "SourceSansProExtraLight"])
async def test_the_font_that_is_given_is_used(media, program, put, watch, burned, font):
    ops = FfmpegOps(media, ffmpeg=program, font=font_source_sans_pro.font_files_otf[font])
    cues = await ops.create_subtitle_asset(one_cue("Hamburg"))
    film = await watch(ops.add_subtitles(await put(video(0.08, "320x240", colour="black")), cues.asset_id, "hard"))
    assert film.packets != (await burned("Hamburg")).packets


async def test_a_letter_that_no_font_has_is_named(burned):
    with pytest.raises(InputError, match=r"SUBTITLE_GLYPH_MISSING.*中.*font="):
        await burned("a 中")


@pytest.mark.parametrize(
    ("srt", "cause"),
    [
        ("", "no cue"),
        ("just words", "no cue"),
        (one_cue("a", "00:00:02,000 --> 00:00:01,000"), "ends before it starts, on line 2"),
        (SRT + "\n" + one_cue("a", "00:00:02 -> 00:00:03"), "bad time on line 11"),
        (one_cue("a" * 2001), "over 2,000 characters"),
        (one_cue("\ud800"), "not UTF-8"),
    ],
    ids=range(6),
)
async def test_bad_subtitles_are_refused_with_the_cause(ops, srt, cause):
    with pytest.raises(InputError, match=f"SUBTITLES_INVALID.*{cause}"):
        await ops.create_subtitle_asset(srt)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
async def test_a_stored_file_in_another_encoding_is_refused(ops, put, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        await ops.add_subtitles(await put(video()), await put(SRT.encode(encoding)))


async def test_subtitles_past_the_limits_are_refused(ops, put, subtitle):
    with pytest.raises(InputError, match="MEDIA_TOO_LARGE"):
        await ops.add_subtitles(await put(video()), await put(bytes(8 * 2**20 + 1)))
    with pytest.raises(InputError, match="over 8 cues at once"):
        await subtitle((one_cue("a") + "\n") * 9)
