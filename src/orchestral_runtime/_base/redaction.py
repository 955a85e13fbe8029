"""Keeps secrets out of everything that is stored or shown."""

import hashlib
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from orchestral_core import (
    CapabilityRouter,
    DiagnosticsLogger,
    JobError,
    ModelCapability,
    PatternRegistry,
    ResolveContext,
)
from orchestral_core._internal import REDACTED, SEAL, dump_json, load_json, without_seals

_PLACEHOLDER_KEYS = frozenset(
    {
        "anything",
        "something",
        "whatever",
        "placeholder",
        "not-needed",
        "not-required",
        "lm-studio",
        "sk-no-key-required",
    }
)
_SHORTEST_KEY = 8  # local servers take keys such as "none", and blanking those out would damage results


class Redactor:
    """Removes the policy's secrets, and those of every model seen so far, from text.

    Text that is only displayed is redacted permanently. Text that `compose` or a model will read again is *sealed*:
    each secret is stored as a hash, which is restored on reading and displayed as redacted everywhere else.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms: list[str] = []
        self._in_json: list[str] = []
        self._patterns_surveyed = 0
        self._add(secrets)

    def survey(self, registry: PatternRegistry, router: CapabilityRouter) -> None:
        """Learn the keys of the models that serve the registered patterns, if there are new patterns."""
        if self._patterns_surveyed != len(registry):
            self._patterns_surveyed = len(registry)
            for pattern in registry.values():
                with suppress(Exception):  # the job that needs this pattern reports what the router raises
                    if pattern.kind == "atomic":
                        self.learn(router.check_satisfiable(pattern.id, (), ResolveContext()).candidates)

    def learn(self, models: Iterable[ModelCapability]) -> None:
        for model in models:
            if model.secrets:
                declared = [model.secrets] if isinstance(model.secrets, str) else model.secrets
                keys = (key for key in declared if len(key) >= _SHORTEST_KEY and key.lower() not in _PLACEHOLDER_KEYS)
                self._add(key for key in keys if key not in self._forms)

    def _add(self, secrets: Iterable[str]) -> None:
        if forms := {form for key in secrets if key for form in (key, quote(key, safe=""), dump_json(key)[1:-1])}:
            self._forms = sorted({*self._forms, *forms}, key=len, reverse=True)
            self._in_json = [dump_json(form)[1:-1] for form in self._forms]

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, REDACTED)
        return text

    def json(self, text: str) -> str:
        """Return JSON text with the secrets in its strings redacted."""
        text = without_seals(text)
        return _map_strings(text, self.text) if self._in_json and self._reveals(text) else text

    def _reveals(self, text: str) -> bool:
        return any(form in text for form in self._in_json)

    def error(self, error: JobError) -> JobError:
        """Return the error with its secrets redacted. Its cause is dropped if the traceback would show a secret."""
        if not self._forms:
            return error
        clean = JobError.model_validate_json(self.json(dump_json(error)))
        printed = "".join(traceback.format_exception(error.cause)) if error.cause is not None else ""
        clean.cause = error.cause if self.text(printed) == printed else None
        return clean

    def seal(self, text: str) -> str:
        """Like `json`, but reversible by a process that knows the same secrets. Use it for a model's input."""
        return (
            self._swap(text, [(form, _seal_of(form)) for form in self._forms])
            if self._in_json and self._reveals(text)
            else text
        )

    def unseal(self, text: str) -> str:
        return self._swap(text, [(_seal_of(form), form) for form in self._forms]) if SEAL in text else text

    def _swap(self, text: str, pairs: list[tuple[str, str]]) -> str:
        def swap(string: str) -> str:
            for old, new in pairs:
                string = string.replace(old, new)
            return string

        return _map_strings(text, swap) if pairs else text


def _seal_of(secret: str) -> str:
    return f"{SEAL}{hashlib.sha256(secret.encode()).hexdigest()[:16]}]"


def _map_strings(text: str, change: Callable[[str], str]) -> str:
    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {change(key): visit(item) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return dump_json(visit(load_json(text)))


class Log:
    """Wraps the host's logger, and redacts every message."""

    def __init__(self, logger: DiagnosticsLogger, redactor: Redactor) -> None:
        self._logger = logger
        self._redactor = redactor

    def warn(self, message: str, error: BaseException | None = None) -> None:
        self._logger.warn(self._redactor.text(message), self._detail(error))

    def error(self, message: str, error: BaseException | None = None) -> None:
        self._logger.error(self._redactor.text(message), self._detail(error))

    def _detail(self, error: BaseException | None) -> str | None:
        return None if error is None else self._redactor.text("".join(traceback.format_exception(error)).rstrip())
