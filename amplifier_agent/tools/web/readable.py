"""An HTML page as the text that a reader would see, marked up much like Markdown."""

import re
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import urljoin

_MAX_INDENT = 8
_MAX_TAG = 100_000
_MAX_LINK_CHARACTERS = 5_000_000  # In all: short links to a long base would multiply the page.


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_INVISIBLE = _tags("script style template svg nav select iframe")
_VOID = _tags("area base br col embed hr img input link meta source track wbr")
_END_OPTIONAL = _tags("html head body p li dt dd tr td th option")
_HEADINGS = _tags("h1 h2 h3 h4 h5 h6")
_PARAGRAPHS = _HEADINGS | _tags("p pre table blockquote dl hr figure section article main")
_LINES = _tags("br div li ul ol tr dt dd header footer aside form summary caption figcaption")
_TAG_START = re.compile(r"</?([A-Za-z]|\Z)")
_SPACE = re.compile(r"\s+")


class TolerantParser(HTMLParser):
    """Gets through any input in linear time, which `HTMLParser` alone does not."""

    def read(self, html: str) -> None:
        position = unfinished_tag = 0
        while position < len(html):
            # Matching a tag takes hundreds of bytes for each attribute, so the parser never holds
            # more of one than the limit, and the rest of a longer one is skipped.
            end = position + _MAX_TAG - unfinished_tag
            self._parse(html[position:end])
            position = end
            in_tag = not self.cdata_elem and _TAG_START.match(self.rawdata)
            unfinished_tag = len(self.rawdata) if in_tag else 0
            if unfinished_tag >= _MAX_TAG:
                self.rawdata, unfinished_tag = "", 0
                position = html.find(">", position) + 1 or len(html)
        if self.cdata_elem:
            self.close()
        else:  # `close` would rescan an unfinished tag from each character. A tag flushes too.
            self._parse("<wbr>")

    def _parse(self, text: str) -> None:
        """Like `feed`, which in current Pythons may hold text back until much more has come."""
        self.rawdata += text
        self.goahead(False)

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """As browsers do. Older Pythons raise on a section whose keyword they do not know."""
        return self.parse_bogus_comment(i)


class _OpenElement(NamedTuple):
    tag: str
    closing: str = ""  # What its end adds to the text.
    hides: bool = False
    start: int = 0  # How many pieces came before its content.


def readable_text(html: str, url: str) -> str:
    reader = _TextExtractor(url)
    reader.read(html)
    return reader.text()


class _TextExtractor(TolerantParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._base = url
        self._link_budget = _MAX_LINK_CHARACTERS
        self._title = ""
        self._pieces: list[str] = []
        self._main: list[str] = []
        self._stack: list[_OpenElement] = []
        self._inside: Counter[str] = Counter()
        self._hidden = 0
        self._numbers: list[int | None] = []  # For each open list, that of its last item.
        self._breaks = 0  # Line ends and a marker are deferred until some text follows them.
        self._marker = ""

    def text(self) -> str:
        while self._stack:
            self._close_innermost()
        body = "".join(self._main).strip() or "".join(self._pieces).strip()
        return "\n\n".join(filter(None, [self._title and f"Title: {self._title}", body]))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        marked = "hidden" in attributes or attributes.get("aria-hidden") == "true"
        hides = tag in _INVISIBLE or (marked and tag not in _END_OPTIONAL)
        closing = "" if hides or self._hidden else self._begin(tag, attributes)
        if tag not in _VOID:
            self._stack.append(_OpenElement(tag, closing, hides, len(self._pieces)))
            self._inside[tag] += 1
            self._hidden += hides
            if tag in ("ul", "ol"):
                self._numbers.append(0 if tag == "ol" else None)

    def handle_endtag(self, tag: str) -> None:
        while self._inside[tag] and self._close_innermost() != tag:
            pass

    def handle_data(self, data: str) -> None:
        if self._hidden:
            return
        if self._inside["title"]:
            self._title = self._title or " ".join(data.split())
        elif self._inside["pre"]:
            self._write(data.replace("\r\n", "\n"))
        else:
            text = _SPACE.sub(" ", data)
            after_space = self._breaks or not self._pieces or self._pieces[-1].endswith(" ")
            self._write(text.lstrip() if after_space else text)

    def _begin(self, tag: str, attributes: dict[str, str]) -> str:
        """Write what opens an element, and return what will close it."""
        if self._inside["pre"]:
            self._write("\n" if tag == "br" else "")
            return ""
        self._break_at(tag)
        if tag in _HEADINGS:
            self._marker = "#" * int(tag[1]) + " "
        elif tag == "li":
            self._marker = self._bullet()
        elif tag in ("td", "th"):
            self.handle_data(" | ")
        elif tag == "img" and attributes.get("alt", "").strip():
            self.handle_data(f"[Image: {attributes['alt']}]")
        elif tag == "base":
            self._base = self._absolute(attributes.get("href", "")) or self._base
        elif tag == "a" and (link := self._absolute(attributes.get("href", ""))):
            self._write("[")
            return f"]({link})"
        elif tag == "code":
            self._write("`")
            return "`"
        elif tag == "pre":
            self._write("```\n")
            return "\n```"
        return ""

    def _close_innermost(self) -> str:
        tag, closing, hides, start = self._stack.pop()
        self._inside[tag] -= 1
        if closing and len(self._pieces) == start:
            self._pieces[-1] = ""  # It held no text, like a link around an icon.
        elif closing:
            self._pieces[-1] = self._pieces[-1].removesuffix("\n")
            self._pieces.append(closing)
        if tag in ("ul", "ol"):
            self._numbers.pop()
        if tag == "main" and not self._inside["main"]:
            self._main += self._pieces[start:]
        if not self._hidden and not self._inside["pre"]:
            self._break_at(tag)
            self._marker = "" if tag == "li" or tag in _HEADINGS else self._marker
        self._hidden -= hides
        return tag

    def _break_at(self, tag: str) -> None:
        in_cell = self._inside["td"] or self._inside["th"]
        if in_cell and tag in ("p", "div", "br"):
            self.handle_data(" ")
        elif tag in _PARAGRAPHS or tag in _LINES:
            self._breaks = max(self._breaks, 1 if tag in _LINES or self._numbers else 2)

    def _bullet(self) -> str:
        indent = "  " * min(len(self._numbers) - 1, _MAX_INDENT)
        if not self._numbers or (number := self._numbers[-1]) is None:
            return f"{indent}- "
        self._numbers[-1] = number + 1
        return f"{indent}{number + 1}. "

    def _absolute(self, link: str) -> str:
        """Empty for a link that leads to no other page."""
        link = link.strip()
        self._link_budget -= len(self._base) + len(link)
        with suppress(ValueError):
            if link and not link.startswith("#") and self._link_budget >= 0:
                link = urljoin(self._base, link)
                return link if link.startswith(("http://", "https://", "mailto:")) else ""
        return ""

    def _write(self, text: str) -> None:
        if not text:
            return
        if self._breaks and self._pieces:
            self._pieces[-1] = self._pieces[-1].rstrip(" ")
        if self._breaks or self._marker:
            self._pieces.append("\n" * self._breaks + self._marker)
        self._breaks, self._marker = 0, ""
        self._pieces.append(text)
