"""Reads YAML 1.2 with positions. It uses the parser's events, so aliases are not expanded and tags never run."""

import re
from typing import Any

from orchestral_core import needs_extra

from ._problems import brief
from ._source import Builder, Located, SourceError, integer

with needs_extra("cli"):
    from ruamel.yaml import YAML, events
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

_CORE_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": int, "float": float, "bool": bool, "null": type(None)}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_NO_BREAK_SPACE = re.compile(r"(?m)(^ *-?|:)\xa0")
_NO_VALUE = re.compile(r"\s*[,}]")
_HASH_IN_TEXT = re.compile(r" #[^\s#]")


def read_yaml(text: str) -> Builder:
    reader = _Reader(text)
    try:
        for event in YAML(typ="safe", pure=True).parse(text):
            reader.take(event)
    except MarkedYAMLError as error:
        offset = (error.problem_mark or error.context_mark).index
        hint = "Check the indentation. Put text in quotes if it has ': ' in it, or starts with a symbol."
        if text[offset : offset + 1] == "\t":
            hint = "Indent with spaces, not tabs."
        elif blank := _NO_BREAK_SPACE.search(text, 0, offset + 1):
            offset, hint = blank.end() - 1, "This is a no-break space. Replace it with a plain one."
        raise SourceError("SYNTAX", offset, f"This is not YAML: {error.problem or error.context}.", hint) from None
    except ReaderError as error:
        message = f"YAML does not allow the character U+{error.character:04X}."
        raise SourceError("SYNTAX", error.position, message, "Remove it.") from None
    except (ValueError, OverflowError, AssertionError):  # what the parser raises for a bad \U escape or %YAML directive
        message, hint = "This is not YAML 1.2.", "Check the escapes and directives from here on."
        raise SourceError("SYNTAX", reader.offset, message, hint) from None
    return reader.builder


class _Reader:
    def __init__(self, text: str) -> None:
        self.builder = Builder()
        self.offset = 0
        self._text = text
        self._anchors: dict[str, Located] = {}
        self._open_anchors: list[str | None] = []

    def take(self, event: Any) -> None:
        self.offset = event.start_mark.index
        if isinstance(event, events.DocumentStartEvent) and event.version not in (None, (1, 2)):
            raise self._error("Plans are YAML 1.2.", "Remove the %YAML line, and write booleans as true or false.")
        if isinstance(event, events.CollectionEndEvent):
            self._remember(self._open_anchors.pop(), self.builder.close())
        elif isinstance(event, events.NodeEvent):
            self._node(event)

    def _node(self, event: Any) -> None:
        scalar = isinstance(event, events.ScalarEvent)
        if not self._open_anchors and scalar and not event.value:
            return  # an empty document, such as a trailing ---
        if self.builder.root is not None:
            raise self._error("The file has a second document.", "A file holds one plan.")
        if self.builder.wants_key:
            if not scalar:
                raise self._error("A key must be text.", "Put text in quotes if it starts with {, [ or *.")
            self._check_key(event)
            self.builder.key(event.value, self.offset, merges=event.value == "<<" and event.style is None)
            self._remember(event.anchor, Located(event.value, self.offset, size=len(event.value)))
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"There is no finished anchor {brief(event.anchor)} above."
                raise self._error(message, "Define it with & before this, or put text that starts with * in quotes.")
            self.builder.repeat(self._anchors[event.anchor], self.offset)
        elif scalar:
            self._remember(event.anchor, self.builder.scalar(self._scalar(event), self.offset))
        else:
            mapping = isinstance(event, events.MappingStartEvent)
            if event.tag not in (None, "!", _CORE_TAG + ("map" if mapping else "seq")):
                raise self._bad_tag(event)
            self._anchors.pop(event.anchor, None)
            self._open_anchors.append(event.anchor)
            self.builder.open({} if mapping else [], self.offset)

    def _check_key(self, event: Any) -> None:
        """Reject keys that are valid YAML, but are almost certainly part of the preceding text."""
        if event.style is None and event.value.startswith("\xa0"):
            raise self._error("This line is indented with no-break spaces.", "Replace them with plain ones.")
        if _NO_VALUE.match(self._text, event.end_mark.index):
            message = f"{brief(event.value)} is read as a key, and has no value."
            raise self._error(message, "Inside {...}, put text in quotes if it has a comma.")

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        if event.style == '"':  # JSON escapes an emoji as a surrogate pair, and YAML must accept JSON
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if event.tag in ("!", _CORE_TAG + "str") or (event.tag is None and event.style is not None):
            return text
        value = self._resolve(text)
        if event.tag is not None:
            wanted = _TAGGED_TYPES.get(event.tag.removeprefix(_CORE_TAG))
            if type(value) is not wanted and (type(value), wanted) != (int, float):
                raise self._bad_tag(event)
        if text and isinstance(value, str) and _HASH_IN_TEXT.match(self._text, event.end_mark.index):
            message, hint = (
                "The text ends here, because # starts a comment.",
                "Put the text in quotes to keep the rest.",
            )
            self.builder.warnings.append(SourceError("TEXT_CUT_SHORT", event.end_mark.index + 1, message, hint))
        return value

    def _resolve(self, text: str) -> Any:
        """Apply YAML's core schema. ruamel's own resolver would also create dates, and read 1_000 as a number."""
        if text in _WORDS:
            return _WORDS[text]
        for pattern, base in ((r"[-+]?[0-9]+", 10), (r"0o[0-7]+", 8), (r"0x[0-9a-fA-F]+", 16)):
            if re.fullmatch(pattern, text):
                return integer(text, base, self.offset)
        if _FLOAT.fullmatch(text):
            return float(text)
        return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text

    def _remember(self, anchor: str | None, node: Located) -> None:
        if anchor is not None:
            self._anchors[anchor] = node

    def _bad_tag(self, event: Any) -> SourceError:
        message = f"The tag {brief(event.tag)} cannot be used here."
        return self._error(message, "Remove it, or put text that starts with ! in quotes.")

    def _error(self, message: str, hint: str) -> SourceError:
        return SourceError("SYNTAX", self.offset, message, hint)
