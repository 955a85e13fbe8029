"""Splits Markdown into sections. It reads no files, so pictures remain the links that the document contains."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from mdit_py_plugins.footnote import footnote_plugin

from orchestral_core import InputError

from ._inline import Html, Inline, read_inline, silent, without_emoji
from ._scenes import Code, Paragraph

# YAML or TOML. The first line must look like a setting, because a document may also start with a horizontal rule.
_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?:[ \t]*(?:#.*)?\n)*+(?=[\w\"' .-]+[:=]|\[\w)(?:.*\n)*?(?:\1|\.\.\.)[ \t]*(?:\n|\Z)"
)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Pasted text has no-break and other spaces where Markdown wants a plain one: in an indent, or after a block's marker.
_MARKERS = re.compile(r"^(?:[^\S\n]*+(?:>|(?:#{1,6}|[-+*]|\d{1,9}[.)])(?=[^\S\n])))*+[^\S\n]*+", re.MULTILINE)
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_MAX_NESTING = 40


@dataclass(frozen=True)
class PictureLink:
    source: str
    line: int


@dataclass
class Section:
    heading: str = ""
    level: int = 0
    blocks: list[Paragraph | Code | PictureLink] = field(default_factory=list)


class _Navigation:
    """A table of contents, or a row of links."""


_Item = Section | Paragraph | Code | PictureLink | _Navigation


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # a rejected link would be left in the text, and links are never followed


def outline(markdown: str) -> list[Section]:
    """Return one section for each heading, or for each paragraph if there are no headings."""
    parser = _Parser("commonmark", {"maxNesting": _MAX_NESTING}).enable(["table", "strikethrough"])
    body = _FRONT_MATTER.sub(lambda matter: "\n" * matter[0].count("\n"), _COLOUR_CODE.sub("", markdown))
    body = _MARKERS.sub(_with_plain_spaces, body)
    tokens = parser.use(footnote_plugin).disable("footnote_inline").parse(body)
    for token in tokens:
        if token.level >= _MAX_NESTING - 1:  # the parser drops what is deeper
            raise InputError("lists or quotes are nested too deeply. Flatten them.", code="DOCUMENT_TOO_LARGE")
        token.meta["inline"], token.children = token.children or [], None  # kept flat, since they nest without limit
    items = list(_BlockReader().items(SyntaxTreeNode(tokens).children, depth=0))
    sections = _by_heading(items) if any(isinstance(item, Section) for item in items) else _by_paragraph(items)
    # A logo above the title belongs to the title.
    if len(sections) > 1 and not sections[0].heading and not _has_prose(sections[0]):
        sections[1].blocks[:0] = sections[0].blocks
        del sections[0]
    return sections


def _with_plain_spaces(markers: re.Match[str]) -> str:
    """Replace unusual spaces, except in a paragraph's indentation, where four plain spaces would make it code."""
    is_blank = markers.string[markers.end() : markers.end() + 1] in ("", "\n")
    return _ODD_SPACE.sub(" ", markers[0]) if markers[0].strip() or is_blank else markers[0]


class _BlockReader:
    def __init__(self) -> None:
        self._in_html_table = False

    def items(self, nodes: Sequence[SyntaxTreeNode], depth: int) -> Iterator[_Item]:
        for node in nodes:
            line = node.map[0] + 1 if node.map else 0
            if node.type == "html_block":
                yield from self._html(node.content, line)
            elif self._in_html_table and node.type != "heading":
                continue
            elif node.type in ("heading", "paragraph"):
                self._in_html_table = False
                inline = read_inline(node.children[0].meta["inline"])
                if node.type == "heading":
                    yield Section(inline.text, int(node.tag[1]))
                elif _is_navigation(inline):
                    yield _Navigation()
                elif any(map(str.isalnum, inline.text)) and not inline.text.startswith("$$"):
                    yield Paragraph(text=inline.text, depth=depth)
                yield from (PictureLink(source, line) for source in inline.pictures)
            elif node.type in ("fence", "code_block"):
                if node.content.strip() and node.info.strip() not in ("mermaid", "math"):
                    yield Code(text="\n".join(map(str.rstrip, without_emoji(node.content).splitlines())))
            elif node.type in ("bullet_list", "ordered_list"):
                yield from self._list(node, depth + 1)
            elif node.type == "blockquote":
                yield from self.items(node.children, depth)

    def _list(self, node: SyntaxTreeNode, depth: int) -> Iterator[_Item]:
        for number, entry in enumerate(node.children, int(node.attrs.get("start", 1))):
            marker = f"{number}." if node.type == "ordered_list" else "•"
            for item in self.items(entry.children, depth):
                if isinstance(item, Paragraph) and item.depth == depth:
                    item.marker, marker = marker, ""
                yield item

    def _html(self, source: str, line: int) -> Iterator[_Item]:
        html = Html()
        html.open |= {"table"} if self._in_html_table else set()
        html.feed(source)
        self._in_html_table = "table" in html.open
        if heading := silent(html.heading):
            yield Section(heading, html.heading_level)
        yield from (PictureLink(picture, line) for picture in html.pictures)


def _is_navigation(inline: Inline) -> bool:
    if inline.has_unlinked_words or not inline.links:
        return False
    return len(inline.links) > 1 or inline.links[0].startswith("#")


def _by_heading(items: Sequence[_Item]) -> list[Section]:
    sections, contents = [Section(level=1)], set()
    for item in items:
        if isinstance(item, Section):
            sections.append(item)
        elif isinstance(item, _Navigation):
            contents.add(len(sections) - 1)
        else:
            sections[-1].blocks.append(item)
    return [
        section
        for index, section in enumerate(sections)
        if section.blocks or (section.heading and (index not in contents or section.level == 1))
    ]


def _by_paragraph(items: Sequence[_Item]) -> list[Section]:
    sections: list[Section] = []
    for item in items:
        if not isinstance(item, Section | _Navigation):
            if not sections or (isinstance(item, Paragraph) and not item.depth):
                sections.append(Section())
            sections[-1].blocks.append(item)
    return sections


def _has_prose(section: Section) -> bool:
    return any(isinstance(block, Paragraph) for block in section.blocks)
