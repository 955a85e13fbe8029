"""The manual as it is read on a git host. `test_site.py` checks it as a site."""

import re

import pytest

from tests.adapters.certificates import new_chain
from tests.pages import PAGES, ROOT, assert_runs, code_of

# The examples only construct clients with these values, and connect to nothing.
ENVIRONMENT = {
    "DATABASE_URL": "postgresql://orchestral@db.invalid/studio",
    "TEMPORAL_ADDRESS": "temporal.invalid:7233",
    "WEBHOOK_SECRET": "whsec_" + "QUJD" * 11,
}
FENCED = re.compile(r"^```.*?^```$", re.DOTALL | re.MULTILINE)
by_name = {"ids": lambda page: page.name}


def text_of(path):
    return path.read_text(encoding="utf-8")


def links_in(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", FENCED.sub("", text_of(page))))


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], **by_name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    if "chain.pem" in code_of(page):
        certificate, key, _ = new_chain()
        (tmp_path / "chain.pem").write_bytes(certificate)
        (tmp_path / "key.pem").write_bytes(key)
    assert_runs(code_of(page), page, tmp_path)


def test_no_python_example_is_left_out():
    fences = {line for page in PAGES for line in re.findall(r"(?im)^.*(?:```|~~~) *py.*", text_of(page))}
    assert fences == {"```python"}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "llms.txt"], **by_name)
def test_the_links_of_a_page_lead_somewhere(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        has_headings = target.parent.name != "api"  # those of the API pages exist only in the site
        return not target.is_file() or (anchor and has_headings and anchor not in anchors_in(target))

    assert list(filter(is_broken, links_in(page))) == []


@pytest.mark.parametrize("index", ["README.md", "llms.txt", "mkdocs.yml"])
def test_each_index_lists_every_page(index):
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text_of(ROOT / index)] == []
