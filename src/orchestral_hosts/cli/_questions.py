"""Formats questions as text, and parses typed answers."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from orchestral_core import AskRequest, InputError

from .._fields import parse_json, split_pair
from .._questions import standard_kind
from ._text import local_time, one_line, say

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_SHAPES = {"confirm": "yes|no", "choice": "OPTION", "form": "KEY=VALUE...", None: "JSON"}


def describe(question: AskRequest, files: Mapping[str, str]) -> str:
    """Format a question. `files` maps the ids of the media that it offers to their saved copies."""
    kind, payload = standard_kind(question), question.payload
    if kind is None:
        lines = [f"{question.kind}: {json.dumps(payload, indent=2, ensure_ascii=False)}", *files.values()]
    else:
        lines = [one_line(payload["title"]), *filter(None, [payload.get("body")])]
    if kind == "choice":
        is_numbered = _can_number(payload["options"])
        for number, option in enumerate(payload["options"], 1):
            mark = f"{number}." if is_numbered else "-"
            lines.append(f"  {mark} {one_line(option['label'])}  {files.get(option['value'], '')}".rstrip())
    if kind == "form":
        lines += [f"  {one_line(field['key'])}: {_prompt_for(field)}" for field in payload["fields"]]
    if question.deadline is not None:
        lines.append(f"It waits until {local_time(question.deadline)}.")
    return "\n".join(lines)


def shape_of(question: AskRequest) -> str:
    """Return a placeholder for the answer that `orchestral answer` expects."""
    return _SHAPES[standard_kind(question)]


def read_answer(question: AskRequest, words: Sequence[str]) -> Any:
    """Parse command-line words as an answer. A complete answer in JSON is always accepted."""
    kind, text = standard_kind(question), " ".join(words).strip()
    chosen = _option_named(question.payload["options"], text) if kind == "choice" else None
    if chosen is not None:
        return {"chosen": chosen}
    if kind is None or text.startswith("{"):
        return parse_json(text, "the answer")
    if kind == "confirm":
        return {"confirmed": _yes_or_no(text)}
    if kind == "choice":
        raise _invalid(f"{text[:80]!r} is not one of the options. Enter an option as it is listed.")
    fields = {field["key"]: field for field in question.payload["fields"]}
    given = dict(map(split_pair, words))
    if unknown := given.keys() - fields.keys():
        raise _invalid(f"the form has no field {min(unknown)!r}. It has {', '.join(fields)}.")
    return {"values": {key: _field_value(field, given.get(key)) for key, field in fields.items()}}


def discard_typed_ahead() -> None:
    """Discard input that was typed before a question appeared, so that it is not taken as the answer."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with suppress(termios.error):  # the terminal has gone
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def ask(question: AskRequest) -> Any:
    """Read an answer from the terminal. Raises `EOFError` if the person leaves it for later."""
    if standard_kind(question) != "form":
        return read_answer(question, [await _read_line(f"Your answer ({shape_of(question).lower()}): ")])
    values = {}
    for field in question.payload["fields"]:
        while field["key"] not in values:
            try:
                values[field["key"]] = _field_value(field, await _read_line(f"{_prompt_for(field)}: ") or None)
            except InputError as error:
                say(error.message.partition(": ")[2])
    return {"values": values}


def _can_number(options: Sequence[Mapping[str, str]]) -> bool:
    """Options are not numbered if any of them is itself a number, because `2` would be ambiguous."""
    return not any(option[key].strip().isdigit() for option in options for key in ("label", "value"))


def _option_named(options: Sequence[Mapping[str, str]], text: str) -> str | None:
    numbered = enumerate(options if _can_number(options) else (), 1)
    by_number = {str(number): option["value"] for number, option in numbered}
    matches = {option["value"] for option in options if option["value"] == text} or {
        option["value"] for option in options if one_line(option["label"]).casefold() == text.casefold()
    }
    return matches.pop() if len(matches) == 1 else by_number.get(text)


def _prompt_for(field: Mapping[str, Any]) -> str:
    return one_line(field["label"] + (f" [{field['value']}]" if "value" in field else ""))


def _field_value(field: Mapping[str, Any], text: str | None) -> Any:
    if text is None and "value" in field:
        return field["value"]
    if field["type"] == "boolean":
        return _yes_or_no(text or "")
    if field["type"] != "number":
        return text or ""
    try:
        number = parse_json(text or "", "")
    except InputError:
        number = None
    if type(number) not in (int, float):
        raise _invalid(f"{field['key']} takes a number.")
    return number


def _yes_or_no(text: str) -> bool:
    if text.strip().lower() not in _YES_OR_NO:
        raise _invalid("answer yes or no.")
    return _YES_OR_NO[text.strip().lower()]


def _invalid(message: str) -> InputError:
    return InputError(message, code="ASK_ANSWER_INVALID")


async def _read_line(prompt: str) -> str:
    """Read a line on a daemon thread, bypassing `sys.stdin`'s lock so that Ctrl-C does not wait for the line."""
    line: Future[bytes] = Future()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            line.set_result(os.read(sys.stdin.fileno(), 2**16))
        except OSError:  # the terminal has gone
            line.set_result(b"")

    say(prompt, end="")
    threading.Thread(target=read, daemon=True).start()
    if not (typed := await asyncio.wrap_future(line)):
        raise EOFError
    return typed.decode(sys.stdin.encoding, errors="replace").rstrip("\r\n")
