"""The manual's pages, and the Python in them."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python( no-run)?\n(.*?)^```$", re.DOTALL | re.MULTILINE)
RUN_WITH_TOP_LEVEL_AWAIT = """
import ast, asyncio, sys
started = eval(compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals())
if started is not None:
    asyncio.run(started)
"""


def code_of(page, *, with_no_run=False):
    """A page's blocks as one script, each on the lines that it has in the page. Only 0.1.0's pages have `no-run`."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        if with_no_run or not block[1]:
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def assert_runs(script, page, folder):
    command = [sys.executable, "-c", RUN_WITH_TOP_LEVEL_AWAIT, str(page)]
    result = subprocess.run(command, input=script, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
