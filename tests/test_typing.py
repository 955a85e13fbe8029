"""What users write passes mypy and pyright: the manual's blocks, the examples, and the types in `inference.py`."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.pages import PAGES, ROOT, code_of

EXAMPLES = sorted((ROOT / "examples").rglob("*.py"))
# The pages use `await` outside a function, as `python -m asyncio` allows. No setting of a checker covers that.
TOP_LEVEL_AWAIT = re.compile(r'page_.*"(await|async|async with|async for)" .*(outside|only within) .*function')
WRONG = 'from orchestral_runtime import InlineRuntime\n\nInlineRuntime(patterns=["not a pattern"])\n'


@pytest.fixture
def project(tmp_path):
    """A user's project. Each page is one file, with its code on the lines that it has in the page."""
    for page in PAGES:
        if code := code_of(page):
            (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(code, encoding="utf-8")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "tests" / "inference.py", tmp_path)
    (tmp_path / "wrong.py").write_text(WRONG)  # a checker that cannot see the library would accept it
    return tmp_path


def run(project, *command):
    return subprocess.run([sys.executable, "-m", *command], cwd=project, capture_output=True, text=True)


def check(findings):
    findings = [finding for finding in findings if not TOP_LEVEL_AWAIT.match(finding)]
    assert {finding.partition(":")[0] for finding in findings} == {"wrong.py"}, "\n".join(findings)


@pytest.mark.services
@pytest.mark.timeout(600)
def test_mypy_accepts_what_users_write(project):
    files = [str(path.relative_to(project)) for path in project.rglob("*.py")]
    result = run(project, "mypy", "--strict", "--no-error-summary", *files)
    assert not result.stderr
    check(result.stdout.splitlines())


@pytest.mark.services
@pytest.mark.timeout(600)
def test_pyright_accepts_what_users_write(project):
    result = run(project, "pyright", "--outputjson", "--pythonpath", sys.executable, ".")
    assert result.stdout.startswith("{"), result.stdout + result.stderr
    found = [
        f"{item['file'].removeprefix(f'{project}/')}:{item['range']['start']['line'] + 1}: {item['message']}"
        for item in json.loads(result.stdout)["generalDiagnostics"]
    ]
    check(found)


def test_no_example_silences_a_checker():
    sources = {page: code_of(page) for page in PAGES}
    sources |= {path: path.read_text(encoding="utf-8") for path in EXAMPLES}
    assert [
        path.name for path, code in sources.items() if re.search(r"#\s*(type:\s*ignore|pyright:|mypy:)", code)
    ] == []
