"""The small examples. The larger ones are tested beside the code that they show."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["hello.py"], "Hello, world!"),
        (["hello_wired.py"], "done Hello, world!"),
        (["logo.py"], "Which one? Option 2\nThe logo is image/png"),
        (["fallback.py"], "done by way of via-caption, which loses subject-identity"),
        (
            ["-m", "pytest", "-c", "/dev/null", "--rootdir=.", "-pno:cacheprovider", "-pno:asyncio", "test_logo.py"],
            "3 passed",
        ),
    ],
    ids=["hello", "hello_wired", "logo", "fallback", "test_logo"],
)
def test_example(arguments, printed):
    result = subprocess.run([sys.executable, *arguments], cwd=EXAMPLES, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert printed in result.stdout
