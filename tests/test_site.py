"""The site builds without a warning, links only to what it has, and documents every export."""

import ast
import importlib
import re
import subprocess
from collections import defaultdict
from functools import cache
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import pytest

from tests.pages import ROOT

pytestmark = pytest.mark.services
SOURCE = ROOT / "src"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.resources = set(), set(), set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.ids.add(attributes.get("id"))
        if address := attributes.get("href") or attributes.get("src"):
            is_link = tag == "a" or attributes.get("rel") == "canonical"
            (self.links if is_link else self.resources).add(address)


@pytest.fixture(scope="module")
def pages():
    result = subprocess.run([ROOT / "scripts" / "docs"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    output = re.sub(r"\x1b\[[\d;]*m", "", result.stdout)
    assert result.returncode == 0 and "warning" not in output.lower(), output
    # The links of the page for 404 start at the server's root.
    return {path: Page(path) for path in (ROOT / "site").rglob("*.html") if path.name != "404.html"}


@cache
def exports():
    """Each exported object, with the dotted paths under which public modules export it."""
    found = defaultdict(set)
    for path in SOURCE.rglob("*.py"):
        module = ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
        if "._" not in module:
            imported = importlib.import_module(module)
            for name in getattr(imported, "__all__", ()):
                found[name, id(getattr(imported, name))].add(f"{module}.{name}")
    return found


def test_every_link_and_anchor_exists(pages):
    def is_broken(page, address):
        parts = urlsplit(unquote(address))
        target = (page.parent / parts.path).resolve() if parts.path else page
        return not parts.scheme and not (
            target.is_file() and (not parts.fragment or parts.fragment in pages[target].ids)
        )

    addresses = [(path, address) for path, page in pages.items() for address in page.links | page.resources]
    assert len(addresses) > 1000
    assert [(path.name, address) for path, address in addresses if is_broken(path, address)] == []


def test_a_page_loads_nothing_from_another_host(pages):
    assert {address for page in pages.values() for address in page.resources if urlsplit(address).netloc} == set()


def test_the_reference_has_every_export(pages):
    ids = set().union(*(page.ids for page in pages.values()))
    assert len(exports()) > 500
    missing = sorted(min(paths) for paths in exports().values() if not paths & ids)
    assert missing == [], "give each public module a `:::` line in docs/api/"


def test_every_exported_class_and_function_has_a_docstring():
    definitions = defaultdict(list)
    for path in SOURCE.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                definitions[node.name].append(ast.get_docstring(node))
    assert [name for name, _ in exports() if name in definitions and not any(definitions[name])] == []


def test_the_text_for_language_models_has_the_manual_and_the_reference(pages):
    site = ROOT / "site"
    links = re.findall(r"\]\(([^)]+)\)", (site / "llms.txt").read_text(encoding="utf-8"))
    assert links and [link for link in links if not (site / link).is_file()] == []
    everything = (site / "llms-full.txt").read_text(encoding="utf-8")
    assert "# First steps" in everything and "abandon_orphaned_jobs(" in everything
