"""Every link between pages, and every page path in the source, resolves."""

import re

import pytest

from tests.support.examples import FENCE
from tests.support.shared import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_DIRECTORIES = ("service", "worker", "benchmarks", "tests")
RELATIVE_LINK = re.compile(r"\]\((?!https?://)([^)]+)\)")
PAGE_PATH = re.compile(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?")


def read_prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_resolvable(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    links = RELATIVE_LINK.findall(read_prose(page))
    assert [link for link in links if not is_resolvable(link, page)] == []


def test_page_paths_in_the_source_resolve():
    sources = [path for name in SOURCE_DIRECTORIES for path in (ROOT / name).rglob("*.py")]
    links = {link for path in sources for link in PAGE_PATH.findall(path.read_text())}
    assert links
    assert {link for link in links if not is_resolvable(link, ROOT / "README.md")} == set()


def test_readme_links_to_every_page():
    links = RELATIVE_LINK.findall(read_prose(ROOT / "README.md"))
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(links)
