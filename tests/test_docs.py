"""The links between the README and the pages under docs/."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.program import ROOT

README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/*.md"))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings. A repeated one gets a number."""
    seen = Counter()
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def relative_links(page):
    """The file and the anchor of each link or image."""
    for child in (child for token in tokens(page) for child in token.children or ()):
        if address := child.attrs.get("href") or child.attrs.get("src"):
            url = urlsplit(address)
            if not url.scheme:
                yield (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in set(relative_links(page))
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in relative_links(README)}
    assert PAGES and [page.name for page in PAGES if page.resolve() not in linked] == []
