"""From a Markdown file to scenes, and to the words that are said."""

import base64
import io
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from orchestral_core import InputError
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.recipes.narrated_slides import Code, Paragraph, read_markdown
from orchestral_patterns.recipes.narrated_slides._script import scene_sentences


def png(size=(64, 64)):
    file = io.BytesIO()
    Image.new("RGB", size, "red").save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    (tmp_path / "docs/img").mkdir(parents=True)
    (tmp_path / "docs/img/a b.png").write_bytes(png())

    async def read(text, **options):
        (tmp_path / "docs/doc.md").write_bytes(text if isinstance(text, bytes) else text.encode())
        return await read_markdown(tmp_path / "docs/doc.md", InMemoryMediaStore(), **options)

    return read


def said(scenes, language="en"):
    return [sentence.spoken for scene in scenes for sentence in scene_sentences(scene, language) if sentence.spoken]


async def test_headings_become_scenes(read):
    scenes = await read("Title\n=====\n\nHello.\n\nPart\n----\n\n3. one\n   - deep\n\n```sh\nls\n```\n\n### End ###\n")
    assert [(scene.heading, scene.is_title) for scene in scenes] == [("Title", True), ("Part", False), ("End", False)]
    assert scenes[1].blocks == [
        Paragraph(text="one", marker="3.", depth=1),
        Paragraph(text="deep", marker="•", depth=2),
        Code(text="ls"),
    ]


async def test_a_file_without_headings_is_split_by_paragraph(read):
    scenes = await read("One. Still one.\n\nTwo:\n\n- a\n- b\n\nThree.")
    assert [said([scene]) for scene in scenes] == [["One.", "Still one."], ["Two:", "a", "b"], ["Three."]]


@pytest.mark.parametrize(
    "silent",
    [
        "---\ntitle: secret\ntags:\n  - secret\n---",
        "\n--- \n# secret\ntitle: secret\n...",
        '+++\ntitle = "secret"\n+++',
        "[![secret](https://example.com/b.svg)](https://example.com)",
        "[![secret][b]][l]\n\n[b]: https://example.com/b.svg\n[l]: https://example.com",
        "[![secret][undefined]][undefined-too]",
        '<p align="center">secret</p>',
        "<h1>secret</h1>",
        "<!-- secret\n\nsecret -->",
        "<div><![secret[</div>",
        "<script>\nsecret\n\nsecret\n</script>",
        "<table><tr><td>\n\nsecret\n\n</td></tr></table>",
        "| secret | b |\n|---|---|\n| secret | ![x](absent.png) |",
        "```\n# secret\n```",
        "~~~py\nsecret\n~~~",
        "    secret",
        "`pip install secret`",
        "<code>secret --now</code>",
        "https://example.com/secret?a=1&b=2",
        "<https://example.com/secret> www.secret.example secret.org/docs secret@example.com",
        "[example.com/secret](https://example.com)",
        "- [Secret](#secret)\n- [More](#more)",
        "[Secret](https://example.com) | [Chat](https://example.com)",
        "[^1]: secret",
        "~~secret~~",
        "$$ secret^2 $$",
        "🚀 👨‍💻 :rocket: ... ***",
    ],
)
async def test_what_is_never_read_aloud(read, silent):
    assert said(await read(f"{silent}\n\nHello there.\n")) == ["Hello there."]


@pytest.mark.parametrize(
    ("written", "sentences"),
    [
        ("Dr. Lee has v1.2, e.g. in the U.S. too. Good!", ["Dr. Lee has v1.2, e.g. in the U.S. too.", "Good!"]),
        ("A **bold** _move_,\nwrapped &amp; \\#escaped.", ["A bold move, wrapped & #escaped."]),
        ("See [the guide][g] and [this][undefined].\n\n[g]: https://example.com", ["See the guide and this."]),
        ("Use `3.24.0` with `8` threads.", ["Use 3.24.0 with 8 threads."]),
        ("Call `run()` from `httpx` with `a. B(c)`.", ["Call run from httpx with."]),
        ("Our site (https://example.com/a) is new.[^1]\n\n[^1]: Note.", ["Our site is new."]),
        ("Press <kbd>Enter</kbd><br>now.", ["Press Enter now."]),
        ("It suits ASP.NET and Node.js at 10:30:15.", ["It suits ASP.NET and Node.js at 10:30:15."]),
        ("> [!NOTE]\n> Take care.\n\n- [x] Done 🎉.", ["Note: Take care.", "Done."]),
        ("## 2. Usage {#usage}", ["2. Usage"]),
        ("## Contents\n\n- [A](#a)\n\n## A", ["A"]),
        ("---\n\nA rule is no front matter.\n\n---\n\nEnd.", ["A rule is no front matter.", "End."]),
        ("\x1b[32mIt is 32 ℃\x1b[0m in the café.", ["It is 32 ℃ in the café."]),
        ("We say 你好 and Привет at 5 μs.", ["We say and at 5 μs."]),
    ],
)
async def test_what_is_said(read, written, sentences):
    assert said(await read(written)) == sentences


async def test_a_voice_reads_the_script_of_its_language(read):
    assert said(await read("你好。Python 世界。"), "zh") == ["你好。", "Python 世界。"]


async def test_an_endless_sentence_is_cut_between_words(read):
    parts = said(await read("many words, " * 200))
    assert max(map(len, parts)) <= 300
    assert " ".join(parts) == ("many words, " * 200).strip()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.replace("two words", "two\xa0words"),
        lambda text: unicodedata.normalize("NFD", text),
        str.rstrip,
    ],
)
async def test_a_file_as_people_save_it_reads_like_a_clean_one(read, save):
    text = "---\ntitle: x\n---\n# Café\n\nJust\ntwo words.\n\n```\nls\n```\n"
    assert await read(save(text)) == await read(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "nothing to read"),
        (b" \n<!-- a -->\n", "nothing to read"),
        ("café".encode("cp1252"), "not UTF-8"),
        ("cafe".encode("utf-16"), "not UTF-8"),
        ("cafe".encode("utf-16-le"), "NUL"),
        (b"a" * (2**21 + 1), "over 2 MB"),
        (b"a\n" * 20_001, "20,000 lines"),
        (b"> " * 100 + b"deep", "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_file_that_cannot_be_narrated_names_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        await read(content)


@pytest.mark.parametrize(
    "link",
    [
        "![x](img/a%20b.png)",
        "![x](<./img/a b.png> 'title')",
        "![x](/img/a%20b.png?raw=true)",
        "![x](<img\\a b.png>)",
        "[![x][p]](https://example.com)\n\n[p]: img/a%20b.png",
        '<p align="center"><img width=9 src="img/a b.png"></p>',
        'Inline <img src="img/a b.png"> too.',
        f"![x](data:image/png;base64,{base64.b64encode(png()).decode()})",
    ],
)
async def test_a_local_picture_is_found(read, link):
    (scene,) = await read(f"# Title\n\n{link}")
    assert scene.picture_ids == {(await InMemoryMediaStore().put(png())).asset_id}


async def test_a_logo_above_the_title_goes_with_it(read):
    (scene,) = await read("![x](img/a%20b.png)\n\n# Title")
    assert scene.heading == "Title" and scene.picture_ids


async def test_remote_pictures_badges_and_videos_are_left_out(read, tmp_path):
    (tmp_path / "docs/badge.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="90" height="20"/>')
    (scene,) = await read("# A\n\n![](https://example.com/a.png) ![](//example.com/a.png) ![](badge.svg) ![](a.mp4)")
    assert scene.blocks == []


@pytest.mark.parametrize("data", [b"", png((300, 300))[:200], b"<svg><unclosed></svg>", b"version https://git-lfs"])
async def test_a_damaged_picture_names_its_line(read, tmp_path, data):
    (tmp_path / "docs/bad.png").write_bytes(data)
    with pytest.raises(InputError, match=r"doc\.md, line 6: the picture bad\.png is damaged"):
        await read("---\na: b\n---\n# A\n\n![](bad.png)")


async def test_pictures_must_lie_in_the_project(read, tmp_path):
    (tmp_path / "private.png").write_bytes(png())
    (tmp_path / "docs/link.png").symlink_to(tmp_path / "private.png")
    for source in ("../private.png", "link.png", tmp_path / "private.png", (tmp_path / "private.png").as_uri()):
        with pytest.raises(InputError, match="is outside"):
            await read(f"# A\n\n![]({source})")
    assert (await read("# A\n\n![](../private.png)", root=tmp_path))[0].picture_ids
    (tmp_path / ".git").mkdir()
    assert (await read("# A\n\n![](../private.png)"))[0].picture_ids


MARKUP = [*"#*_`[]()<>|\\-:.&\n\t ", "\n\n", "```", "<h1>", "<![", "http://a.b", "word", "é", "你", "🚀", "1. ", "~~"]


@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(pieces=st.lists(st.sampled_from(MARKUP), max_size=40))
async def test_any_markup_gives_sentences_that_a_voice_can_say(read, pieces):
    for sentence in said(await read("# Title\n\n" + "".join(pieces))):
        assert any(map(str.isalnum, sentence))
        assert not any(mark in sentence for mark in ("`", "*", "\n", "🚀", "你"))


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000"])
async def test_a_pasted_space_after_a_marker_counts_as_a_plain_one(tmp_path, space):
    clean = "#_Tea\n_\n##_Brew\n\n-_Boil\n__-_Wait\n\n1._Pour\n\n>_###_Tip\n"
    scenes = []
    for each in (" ", space):
        (path := tmp_path / "talk.md").write_text(clean.replace("_", each), encoding="utf-8")
        scenes.append(await read_markdown(path, InMemoryMediaStore()))
    assert scenes[0] == scenes[1] and [scene.heading for scene in scenes[1]] == ["Tea", "Brew", "Tip"]
