"""Loading conformance vectors, and comparing results with them."""

import json
import os
from pathlib import Path

import pytest

from orchestral_core import to_json

FOLDER = Path(os.environ.get("ORCHESTRAL_VECTORS") or Path(__file__).parent / "vectors")


def load_cases(topic):
    return json.loads((FOLDER / f"{topic}.json").read_text(encoding="utf-8"))["cases"]


def each_case(topic):
    """Runs a test once for each vector of a topic, with `given` and `expect`."""
    cases = [pytest.param(case["given"], case["expect"], id=case["name"]) for case in load_cases(topic)]
    return pytest.mark.parametrize(("given", "expect"), cases)


def assert_matches(actual, expected):
    """An expected object is a subset, a list matches in length and order, and null matches an absent key."""
    _compare(to_json(actual), expected, "$")


def _compare(actual, expected, path):
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path}: expected an object, got {actual!r}"
        for key, value in expected.items():
            _compare(actual.get(key), value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), f"{path}: expected {expected}, got {actual}"
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            _compare(got, wanted, f"{path}[{index}]")
    else:
        same = actual == expected and isinstance(actual, bool) == isinstance(expected, bool)
        assert same, f"{path}: expected {expected!r}, got {actual!r}"
