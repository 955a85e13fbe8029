"""The Python examples in the manual of 0.1.0 still run."""

import ast
from pathlib import Path

import pytest

from tests.pages import assert_runs, code_of

PAGES = sorted(Path(__file__).with_name("0.1.0").glob("manual/*.txt"))


@pytest.mark.services
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, tmp_path):
    assert_runs(code_of(page), page, tmp_path)


def test_every_example_finds_its_imports_even_if_it_needs_a_key_or_a_server():
    nodes = [node for page in PAGES for node in ast.walk(ast.parse(code_of(page, with_no_run=True)))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("orchestral")]
    assert len(imports) > 100
    exec("\n".join(map(ast.unparse, imports)), {})
