"""Converts inline Markdown tokens to plain text. Code and URLs are put in backticks, to be shown but not spoken."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from html.parser import HTMLParser

from markdown_it.token import Token

_NAME = re.compile(r"[^\W\d_]\w{0,29}(?:[.-]\w{1,20}){0,2}(?:\(\))?|\d{1,9}(?:\.\d{1,9}){0,2}")
_ADDRESS = re.compile(
    r"""(?<![\w.+@-])(?:
        [a-z][a-z0-9+]{1,15}:// | mailto: | www\.
        | [\w.+-]{1,64}@[\w-]{1,63}\.(?=[a-z])
        | (?:[a-z0-9-]{1,63}\.){1,4}(?:(?:com|org|net|io|dev|edu|gov)(?-i:(?<![A-Z])\b)|(?:ai|app|co|gg|ly|me|sh)/)
    )(?:[^\s<>"`\u3000-\u9fff\uff00-\uffef]*[\w/=#](?<![\u3000-\u9fff]))?""",
    re.IGNORECASE | re.VERBOSE,
)
_UNPARSED_MARKUP = re.compile(
    r"""!\[[^\[\]]*\]\[[^\[\]]*\]                               # a picture whose reference is not defined
    | (?<![\w:]):(?:[a-z][a-z0-9_+-]{0,40}|[+-]1|100):(?![\w:])  # an emoji's short name
    | \{:?\ ?[#.][\w-][^{}]{0,100}\} | \{[{%][^{}]{0,200}[%}]\}  # attributes and templates
    | ^\[[ xX]\](?=\ ) | ^\[\[?_?TOC_?\]?\] | \[\^\w{1,20}\]
    | (?:^|\ )(?::::+|!!!|\?\?\?\+?)(?=\ |\w|$)                  # the fences of an admonition
    | ^\#{1,6}(?=[A-Z])""",
    re.VERBOSE,
)
_UNDEFINED_LINK = re.compile(r"(?<!\w)\[([^\[\]]*)\]\[[^\[\]]*\]")
_TICKETS = re.compile(r"\((?:PR |Issue )?#\d+(?:, #\d+)*\)(?=[ .,]|$)")
_ALERT = re.compile(r"^\[!([A-Za-z]+)\]")
_CODE_TAGS = {"code", "samp", "tt"}
_HIDDEN_TAGS = {"del", "s", "script", "strike", "style", "sup", "svg", "template"}


@dataclass
class Inline:
    text: str = ""
    pictures: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    has_unlinked_words: bool = False


class Html(HTMLParser):
    """Extracts the few things that slides need from HTML: its images, its first heading, and the open tags."""

    def __init__(self) -> None:
        super().__init__()
        self.pictures: list[str] = []
        self.heading = ""
        self.heading_level = 0
        self.open: set[str] = set()
        self._in_heading = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.open.add(tag)
        if tag == "img" and "table" not in self.open and (source := dict(attrs).get("src")):
            self.pictures.append(source.strip())
        if re.fullmatch("h[1-6]", tag) and not self.heading_level:
            self.heading_level, self._in_heading = int(tag[1]), True
        if tag == "br":
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        self.open.discard(tag)
        self._in_heading &= tag != f"h{self.heading_level}"

    def handle_data(self, data: str) -> None:
        if self._in_heading:
            self.heading += data

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        return self.parse_bogus_comment(i)  # as browsers do; the base class asserts on `<![`


def read_inline(tokens: Sequence[Token]) -> Inline:
    found, html = Inline(), Html()
    pieces: list[str] = []
    struck = linked = False
    for token in tokens:
        if token.type in ("s_open", "s_close"):
            struck = token.type == "s_open"
        elif token.type == "html_inline":
            html.feed(token.content)
            pieces.append(" " if re.match(r"</?(br|p|li|div)\b", token.content, re.IGNORECASE) else "")
        elif struck or html.open & _HIDDEN_TAGS:
            continue
        elif token.type in ("link_open", "link_close"):
            linked = token.type == "link_open"
            found.links += [str(token.attrs["href"])] if linked else []
        elif token.type == "image":
            html.pictures.append(str(token.attrs["src"]))
        elif token.type in ("softbreak", "hardbreak"):
            pieces.append(" ")
        elif token.type in ("text", "code_inline"):
            is_code = token.type == "code_inline" or html.open & _CODE_TAGS
            pieces.append(_code(token.content) if is_code else token.content.replace("`", "'"))
            found.has_unlinked_words |= not (linked or "a" in html.open) and any(map(str.isalpha, token.content))
    found.text, found.pictures = _tidy("".join(pieces)), html.pictures
    return found


def silent(text: str) -> str:
    text = " ".join(without_emoji(text).replace("`", "'").split())
    return f"`{text}`" if text else ""


def without_emoji(text: str) -> str:
    return "".join(filter(_is_text, unicodedata.normalize("NFC", text)))


def _is_text(character: str) -> bool:
    if character in "\ufe0e\ufe0f\u20e3\u2139" or "\U0001f3fb" <= character <= "\U0001f3ff":  # parts of emoji
        return False
    category = unicodedata.category(character)
    if category == "So":  # keep signs such as degrees and units, but not pictographs
        return character < "\u2190" or "\u3300" <= character <= "\u33ff"
    return character.isspace() or character == "\u200c" or not category.startswith("C")


def _code(code: str) -> str:
    """Treat a plain name or number as a word to speak, and anything more complex as code that is only shown."""
    return code.removesuffix("()") if _NAME.fullmatch(code) else silent(code)


def _tidy(text: str) -> str:
    parts = without_emoji(text).split("`")
    for index in range(0, len(parts), 2):
        prose = _ALERT.sub(lambda alert: f"{alert[1].capitalize()}:", parts[index])
        prose = _UNDEFINED_LINK.sub(r"\1", _UNPARSED_MARKUP.sub("", prose))
        parts[index] = _ADDRESS.sub(lambda address: silent(re.sub("^https?://", "", address[0])), prose)
        parts[index] = _TICKETS.sub(r"`\g<0>`", parts[index])
    return re.sub(r" (?=[.,!?](?: |$))", "", " ".join("`".join(parts).split()))
