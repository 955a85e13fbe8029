"""The look-up pages say what the source does."""

import ast
import re
from typing import get_args

from orchestral_core import ProviderErrorKind
from tests.pages import ROOT

SOURCE = ROOT / "src"
CODE = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|CANCELLED|SCHEMA|SYNTAX|ENCODING")
# These hold the names of a vendor's or Python's own constants, and raise only by the shared helpers.
FOREIGN = (
    "orchestral_adapters/gemini/",
    "orchestral_adapters/fake/_strings.py",
    "orchestral_hosts/web/_ag_ui_events.py",
    "orchestral_runtime/_base/captures.py",
)
ENVIRONMENT_VARIABLE = re.compile(r"(XDG|ORCHESTRAL|OPENAI|ELEVENLABS|FAL|REPLICATE|HF|ORT|AV)_.*")


def codes_in(path):
    """Each string that is spelled like a code. A plan's problems get their prefix when they are made."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [statement for statement in tree.body if not is_all(statement)]
    as_written = {node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "code"}
    as_written |= {side for node in ast.walk(tree) if isinstance(node, ast.Compare) for side in node.comparators}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str) and CODE.fullmatch(text):
            is_problem = path.parent.name == "plan" and node not in as_written and not text.startswith("PLAN_")
            if not ENVIRONMENT_VARIABLE.fullmatch(text):
                yield f"PLAN_{text}" if is_problem else text


def is_all(statement):
    return isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__"


def test_the_errors_page_lists_each_code_of_the_source_once_and_no_other():
    paths = [path for path in SOURCE.rglob("*.py") if not path.relative_to(SOURCE).as_posix().startswith(FOREIGN)]
    raised = {code for path in paths for code in codes_in(path)}
    raised |= {f"PROVIDER_{kind.upper()}" for kind in get_args(ProviderErrorKind)}
    page = (ROOT / "docs" / "errors.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?`) \| \S.* \| \S.* \|$", page, re.MULTILINE)
    listed = [code for row in rows for code in re.findall(r"`(\w+)`", row)]

    assert sorted(raised - set(listed)) == [], "add these to docs/errors.md, each with its cause and remedy"
    assert sorted(set(listed) - raised) == [], "these are gone from the source"
    assert len(listed) == len(set(listed))
