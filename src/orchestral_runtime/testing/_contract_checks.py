"""Assertions for the contract suites. pytest does not rewrite `assert` in a library, so these show the values."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestral_core import OrchestralError


def expect(actual: object, expected: object) -> None:
    __tracebackhide__ = True
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.2000}, got {actual!r:.2000}")


@contextmanager
def refused(code: str) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except OrchestralError as error:
        expect(error.code, code)
    else:
        raise AssertionError(f"expected the error {code}, got none")
