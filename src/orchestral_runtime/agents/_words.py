"""From a text to the terms that a search compares."""

import re
import unicodedata

_HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_WORD = re.compile(f"[{_HAN}]+|[^\\W_{_HAN}]+")
_IS_HAN = re.compile(f"[{_HAN}]")
_STOP_WORDS = """
a about after all also am an and any are as at be been but by can could d did do does for from get give got had has have
he help her him his i if in into is it its just let like ll m make me my need of on one or our please s she should so
some something t than that the their them then there these they this those to up us ve want was we were when where which
while will with would you your
"""
_STOP = frozenset(_STOP_WORDS.split())
_SUFFIX = re.compile(r"(?<=\w{3})(ations?|ions?|ings?|ers?|ed|ly)$|(?<=\w{2}[^su])s$")
_MEDIA_WORDS = {
    "image": "image photo photograph picture pic snapshot selfie portrait screenshot drawing painting illustration "
    "sketch artwork still headshot scan jpg jpeg png",
    "video": "video clip footage movie film reel animation gif mp4",
    "audio": "audio recording podcast memo voicemail interview mp3 wav",
}
_OWNED = frozenset(["my", "our", "this", "these", "that", "those", "attached", "uploaded", "existing", "old", "the"])
_NEW = frozenset(["a", "an", "some", "new", "into", "as", "to"])
_PHRASE_WORDS = 4


def words_of(text: str) -> list[str]:
    """The words in order, in lower case and without accents."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return _WORD.findall(plain.casefold())


def is_han(word: str) -> bool:
    return _IS_HAN.match(word) is not None


def stem(word: str) -> str:
    """Enough of a stem that "animate", "animated" and "animation" meet."""
    word = re.sub(r"(?<=\w{2})ie[sd]$", "y", word).replace("colour", "color")
    word = re.sub(r"(?<=\w{4})is(e|ed|es|ing)$", "ize", word)
    word = _SUFFIX.sub("", word)
    word = re.sub(r"(?<=\w{3})(ate?|e)$", "", word)
    return re.sub(r"(?<=\w{2})([^\W\d])\1$", r"\1", word)


_MEDIA = {word: kind for kind, words in _MEDIA_WORDS.items() for word in words.split()}


def _medium(word: str) -> str | None:
    return _MEDIA.get(word) or _MEDIA.get(word.removesuffix("s"))


def terms_of(text: str) -> set[str]:
    """Stems, with the kind of media that any of them names. Han text has no spaces, so it gives 1- and 2-grams."""
    terms: set[str] = set()
    for word in words_of(text):
        if is_han(word):
            terms.update(word[at : at + size] for size in (1, 2) for at in range(len(word)))
        elif word not in _STOP:
            terms.add(stem(word))
            if medium := _medium(word):
                terms.add(stem(medium))
    return terms


def media_in(request: str) -> tuple[set[str], set[str]]:
    """The kinds of media that a request has ("my old photo"), and those that it wants ("a short clip")."""
    had: set[str] = set()
    wanted: set[str] = set()
    words = words_of(request)
    for at, word in enumerate(words):
        if medium := _medium(word):
            before = words[max(at - _PHRASE_WORDS, 0) : at]
            nearest = next((word for word in reversed(before) if word in _OWNED or word in _NEW), None)
            is_source = nearest in _OWNED or bool({"from", "in"} & set(before[-2:]))
            (had if is_source else wanted).add(medium)
    return had, wanted
