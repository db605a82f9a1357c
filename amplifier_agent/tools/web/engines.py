"""The search engines: DuckDuckGo's plain HTML page, which needs no key, and a user's SearXNG."""

from typing import NamedTuple
from urllib.parse import parse_qs

import httpx

from amplifier_agent.core.jsonio import loads
from amplifier_agent.core.network import shown_url
from amplifier_agent.tools.base import ToolContext, ToolError
from amplifier_agent.tools.web.download import WebPage, download, web_url
from amplifier_agent.tools.web.guard import AddressGuard, host_and_port
from amplifier_agent.tools.web.readable import TolerantParser

SEARXNG_VARIABLE = "AMPLIFIER_AGENT_SEARXNG_URL"
DUCKDUCKGO = "https://html.duckduckgo.com/html/"


class SearchHit(NamedTuple):
    title: str
    url: str
    snippet: str


def search_searxng(server: str, query: str, context: ToolContext) -> list[SearchHit]:
    try:
        base = web_url(server)
    except ToolError as error:
        raise ToolError(f"{SEARXNG_VARIABLE} is wrong: {error}") from None
    url = base.copy_with(path=base.path.rstrip("/").removesuffix("/search") + "/search")
    page = _get(url.copy_merge_params({"q": query, "format": "json"}), "application/json", context)
    name = f"The SearXNG server at {shown_url(base)}"
    if page.status != 200:
        advice = " Its settings.yml must list json in search.formats." if page.status == 403 else ""
        raise ToolError(f"{name} answered HTTP {page.status}.{advice}")
    try:
        answer = loads(page.text)
        hits = [
            SearchHit(*(str(result.get(key) or "") for key in ("title", "url", "content")))
            for result in answer["results"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ToolError(f"{name} sent no search results. Check {SEARXNG_VARIABLE}.") from None
    if not hits and (failed := answer.get("unresponsive_engines")):
        raise ToolError(f"{name} found nothing, and these of its engines failed: {failed}")
    return hits


def search_duckduckgo(query: str, context: ToolContext) -> list[SearchHit]:
    page = _get(httpx.URL(DUCKDUCKGO, params={"q": query}), "text/html", context)
    results = _ResultsPage()
    results.read(page.text)
    # Its bot challenge comes as a 202 or a 200, and must not look like an empty result.
    if page.status != 200 or not (results.hits or results.says_no_results):
        raise ToolError(
            f"DuckDuckGo sent no list of results (HTTP {page.status}); it may be limiting "
            f"automated searches. Try later, or have the user set {SEARXNG_VARIABLE}."
        )
    return [hit for hit in results.hits if "duckduckgo.com/y.js" not in hit.url]  # Advertisements.


def _get(url: httpx.URL, accept: str, context: ToolContext) -> WebPage:
    """The model did not choose this host, so it may be a private one."""
    return download(url, accept, AddressGuard(context.env, host_and_port(url)), context)


class _ResultsPage(TolerantParser):
    def __init__(self) -> None:
        super().__init__()
        self.hits: list[SearchHit] = []
        self.says_no_results = False
        self._field = ""
        self._ends_with = ""
        self._text: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        classes = (attributes.get("class") or "").split()
        self.says_no_results |= any("no-result" in name for name in classes)
        if "result__a" in classes:
            link = attributes.get("href") or ""
            behind_redirect = parse_qs(link.partition("?")[2]).get("uddg", [link])[0]
            self.hits.append(SearchHit("", behind_redirect, ""))
            self._field, self._ends_with = "title", tag
        elif "result__snippet" in classes and self.hits:
            self._field, self._ends_with = "snippet", tag

    def handle_data(self, data: str) -> None:
        if self._field:
            self._text.append(data)

    def handle_endtag(self, tag: str) -> None:
        if self._field and tag == self._ends_with:
            self.hits[-1] = self.hits[-1]._replace(**{self._field: "".join(self._text)})
            self._field, self._text = "", []
