"""Reads settings from the file, and applies overrides from the environment and then from the caller."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestral_core import InputError, ManifestError, OrchestralError

from ._settings import CAPABILITIES, TABLES, Settings, UnknownKeys, nearest

_MAX_BYTES = 2**20

Key = tuple[str, ...]
_KEYS: list[Key] = [
    ("packages",),
    ("prices",),
    *(("models", capability) for capability in CAPABILITIES),
    *((name, field) for name, table in TABLES.items() for field in table.model_fields),
]
_VARIABLES = {"_".join(["orchestral", *key]).replace("-", "_").upper(): key for key in _KEYS}
_TABLE_PREFIXES = tuple(f"ORCHESTRAL_{name.upper()}_" for name in ("models", *TABLES))


def read_value(text: str) -> Any:
    """Parse the value of a variable or an option as TOML, or return it as text if it is not valid TOML."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


class ConfigFile:
    """A config file with its overrides applied. It tracks where each key was set, so that errors name the source."""

    def __init__(self, path: Path, overrides: Mapping[str, Any]) -> None:
        self.path = path
        self.folder = path.absolute().parent
        self._sources: dict[Key, str] = {}
        self._data = self._read()
        for variable, text in os.environ.items():
            if variable in _VARIABLES:
                if text.strip():
                    self._override(_VARIABLES[variable], read_value(text.strip()), variable)
            elif variable.startswith(_TABLE_PREFIXES):
                advice = nearest(variable, [name.lower() for name in _VARIABLES])
                advice = re.sub(r"orchestral_\w+", lambda name: name[0].upper(), advice)
                raise _invalid(f"the variable {variable} is unknown. {advice}")
        for name, value in overrides.items():
            self._override(_split(name), value, "the overrides")
        try:
            self.settings = Settings.model_validate(self._data)
        except ValidationError as error:
            raise _invalid(" ".join(text for each in error.errors() for text in self._describe(each))) from None

    def resolve(self, path: str) -> Path:
        """Resolve a path relative to the config file, so that a command finds the same stores from any folder."""
        return self.folder / Path(path).expanduser()

    def mistake(self, key: Sequence[str | int], problem: str) -> InputError:
        return _invalid(f"{self._place(key)}: {problem}")

    @contextmanager
    def blaming(self, *key: str | int) -> Iterator[None]:
        """Add the key and its source to any input error that the block raises."""
        try:
            yield
        except (InputError, ManifestError) as error:
            raise _placed(error, self._place(key)) from None

    def _read(self) -> dict[str, Any]:
        try:
            with self.path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise _invalid(f"{self.path} is larger than 1 MiB. Check that it is the right file.")
            return tomllib.loads(content.decode("utf-8-sig"))
        except OSError as error:
            message = f"cannot read {self.path}: {error.strerror}. `orchestral init` writes a new one."
            raise InputError(message, code="CONFIG_NOT_FOUND") from None
        except UnicodeDecodeError:
            raise _invalid(f"{self.path} is not UTF-8. Save it in that encoding.") from None
        except (ValueError, RecursionError) as error:
            advice = 'Text, and a key with ":" or "/" in it, goes in straight quotes; write \\ as \\\\.'
            raise _invalid(f"{self.path} is not valid TOML: {error}. {advice}") from None

    def _override(self, key: Key, value: Any, source: str) -> None:
        table = self._data
        for part in key[:-1]:
            inner = table.get(part, {})
            if not isinstance(inner, dict):
                raise _invalid(f"{_dotted(key)} in {source} cannot be set, since {part} is not a table. Set it whole.")
            table[part] = table = dict(inner)
        table[key[-1]] = value
        self._sources[key] = source

    def _place(self, key: Sequence[str | int]) -> str:
        sources = [source for known, source in self._sources.items() if known[: len(key)] == tuple(key[: len(known)])]
        return f"{_dotted(self._as_written(key))} in {sources[-1] if sources else self.path}"

    def _as_written(self, key: Sequence[str | int]) -> list[str | int]:
        """Return the key as the user wrote it, without the levels that a short form omits."""
        written: list[str | int] = []
        value: Any = self._data
        for part in key:
            if isinstance(part, int) and isinstance(value, list):
                value = value[part]
            elif isinstance(part, str) and isinstance(value, dict):
                value = value.get(part)
            else:
                continue
            written.append(part)
        return written

    def _describe(self, problem: Mapping[str, Any]) -> Iterator[str]:
        """Describe a validation error without showing its value, which might be a misplaced API key."""
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, UnknownKeys):
            for name, remedy in cause.remedies.items():
                yield f"{self._place([*problem['loc'], name])} is unknown. {remedy}"
        else:
            is_table = problem["type"] in ("model_type", "dict_type")
            said = "it should be a table" if is_table else str(cause or problem["msg"]).replace("Input", "it", 1)
            yield f"{self._place(problem['loc'])}: {said}."


def _split(name: str) -> Key:
    """Split a dotted key such as `limits.concurrency.fal`. A model id may contain dots, and needs no quotes."""
    parts = name.strip().split(".", 1 if name.startswith("prices.") else 2)
    return tuple(part.strip("\"'") for part in parts)


def _dotted(key: Sequence[str | int]) -> str:
    def spelt(part: str | int) -> str:
        if isinstance(part, int):
            return f"[{part}]"
        return f".{part}" if re.fullmatch(r"[\w-]+", part) else f'."{part}"'

    return "".join(map(spelt, key)).removeprefix(".")


def _placed(error: OrchestralError, place: str) -> OrchestralError:
    message = f"{place}: {error.message.removeprefix(f'{error.code}: ')}"
    return type(error)(message, code=error.code, details=error.details)


def _invalid(message: str) -> InputError:
    return InputError(message, code="CONFIG_INVALID")
