"""Made-up text: plain phrases, the formats of JSON Schema, and strings that match a pattern."""

import importlib
import random
import re
import string
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

_ADJECTIVES = ("quiet", "bright", "golden", "small", "early", "gentle", "bold", "silver", "warm", "clever", "calm")
_NOUNS = ("fox", "lantern", "kite", "teapot", "heron", "bicycle", "sailboat", "robin", "compass", "balloon", "otter")
_VERBS = ("waits", "glows", "drifts", "rests", "turns", "shines", "wanders")
_PLACES = ("by the harbour", "in the garden", "above the hills", "at sunrise", "under the stars", "near the river")
_ALPHABET = string.ascii_lowercase + string.digits + string.ascii_uppercase + string.punctuation + " "
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s", "NOT_DIGIT": r"\D", "NOT_WORD": r"\W", "NOT_SPACE": r"\S"}


def name(rng: random.Random) -> str:
    return f"{_pick(rng, _ADJECTIVES)} {_pick(rng, _NOUNS)}".title()


def sentence(rng: random.Random) -> str:
    return f"The {name(rng).lower()} {_pick(rng, _VERBS)} {_pick(rng, _PLACES)}."


def formatted(kind: str, rng: random.Random) -> str | None:
    number = int(rng.random() * 10**6)
    date, time = f"2030-{number % 12 + 1:02}-{number % 28 + 1:02}", f"12:{number % 60:02}:00Z"
    return {
        "date": date,
        "time": time,
        "date-time": f"{date}T{time}",
        "duration": f"PT{number % 59 + 1}S",
        "email": f"user{number}@example.com",
        "hostname": f"host{number}.example.com",
        "ipv4": f"192.0.2.{number % 254 + 1}",
        "ipv6": f"2001:db8::{number % 0xFFFF + 1:x}",
        "uri": f"https://example.com/{number}",
        "uuid": str(uuid.UUID(int=number << 96 | number, version=4)),
    }.get(kind.rstrip("4") if kind.startswith("uuid") else kind)


def matching(pattern: str, rng: random.Random, shortest: int) -> Iterator[str]:
    """Yield candidates for a regular expression, with longer and longer repeats. The caller checks them."""
    tree = importlib.import_module("re._parser").parse(pattern)  # the standard library has no public parser
    for repeats in sorted({*range(8), *range(max(0, shortest - 16), shortest + 1)}, key=lambda count: count < 3):
        yield from (_spell(tree, rng, repeats) for _ in range(3))


def _spell(tree: Any, rng: random.Random, repeats: int) -> str:
    text = ""
    for operation, value in tree:
        match str(operation):
            case "LITERAL":
                text += chr(value)
            case "ANY":
                text += _pick(rng, string.ascii_lowercase)
            case "NOT_LITERAL":
                text += _pick(rng, string.ascii_lowercase.replace(chr(value), ""))
            case "IN":
                text += _pick(rng, _members(value)[:26] or "?")
            case "BRANCH":
                text += _spell(value[1][int(rng.random() * len(value[1]))], rng, repeats)
            case "SUBPATTERN":
                text += _spell(value[3], rng, repeats)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, inner = value
                count = min(max(least, min(most, repeats)), 4096)
                text += "".join(_spell(inner, rng, min(repeats, 2)) for _ in range(count))
    return text


def _members(items: list[tuple[Any, Any]]) -> str:
    parts, letters = [], _ALPHABET
    for operation, value in items:
        if str(operation) in ("LITERAL", "RANGE"):
            first, last = value if isinstance(value, tuple) else (value, value)
            parts.append(f"{re.escape(chr(first))}-{re.escape(chr(last))}")
            letters += chr(first)
        else:
            parts.append("^" if str(operation) == "NEGATE" else _CATEGORIES[str(value).removeprefix("CATEGORY_")])
    return "".join(re.findall(f"[{''.join(parts)}]", letters))


def _pick(rng: random.Random, options: Sequence[str]) -> str:
    return options[int(rng.random() * len(options))]  # only `random()` is the same in every version of Python
