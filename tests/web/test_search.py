"""`web_search` against stand-ins on loopback."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from amplifier_agent.tools import web_search
from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.web import engines
from tests.support.model import Raw, calls

QUERY = "c++ & format=csv #1 é"
RESULTS = b"""
<div class="result result--ad"><a class="result__a" href="https://duckduckgo.com/y.js?ad=1">Buy</a>
  <a class="result__snippet">Cheap</a></div>
<div class="result"><h2><a rel="nofollow" class="result__a"
  href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.test%2F%3Fx%3D1&amp;rut=0"
  >Tea &amp; <b>cake</b></a></h2>
  <a class="result__snippet" href="#">How to <b>brew</b>
  it.</a></div>
<div class="result"><a class="result__a" href="https://b.test/">No excerpt</a></div>"""


def search(agent, server, query=QUERY):
    env = {engines.SEARXNG_VARIABLE: server}
    return agent.results(calls("web_search", query=query), env=env)[0]


@pytest.fixture
def default_engine(serve, context, monkeypatch):
    def answering(raw):
        site = serve({"/html/": raw})
        monkeypatch.setattr(engines, "DUCKDUCKGO", f"{site.url}/html/")
        text = web_search.run({"query": QUERY}, context).text
        assert parse_qs(urlsplit(site.visits[0].path).query) == {"q": [QUERY]}
        return text

    return answering


def test_default_engine_needs_no_key(default_engine):
    assert default_engine(Raw(RESULTS)) == (
        "1. Tea & cake\nhttps://a.test/?x=1\nHow to brew it.\n\n2. No excerpt\nhttps://b.test/"
    )
    assert default_engine(Raw(b'<div class="no-results">None</div>')).startswith("No results")


@pytest.mark.parametrize("status", [200, 202, 403])
def test_challenge_does_not_pass_for_an_empty_search(default_engine, status):
    with pytest.raises(ToolError, match=engines.SEARXNG_VARIABLE):
        default_engine(Raw(b'<div class="anomaly-modal">Are you a robot?</div>', status))


@pytest.mark.parametrize("path", ["/sx", "/sx/", "/sx/search"])
def test_searxng_on_a_private_address(agent, serve, path):
    hits = [{"title": f"T{n}", "url": f"https://{n}.test/", "content": None} for n in range(11)]
    site = serve({"/sx/search": Raw(json.dumps({"results": hits}).encode())})

    text = search(agent, site.url + path)

    assert text.startswith("1. T0\nhttps://0.test/\n\n2. T1") and text.endswith("https://9.test/")
    assert parse_qs(urlsplit(site.visits[0].path).query) == {"q": [QUERY], "format": ["json"]}


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (Raw(b"", 403), "search.formats"),
        (Raw(b"<html>"), "sent no search results"),
        (Raw(b'{"results": []}'), "No results"),
        (Raw(b'{"results": [], "unresponsive_engines": [["bing", "timeout"]]}'), "timeout"),
    ],
)
def test_searxng_without_results_says_why(agent, serve, raw, words):
    site = serve({"/search": raw})

    text = search(agent, f"http://me:hunter2@{site.address}")

    assert words in text and "hunter2" not in text
    assert site.visits[0].headers["authorization"].startswith("Basic ")


def test_bad_settings_and_queries(agent, serve):
    site = serve({})

    assert "AMPLIFIER_AGENT_SEARXNG_URL is wrong" in search(agent, site.address)
    assert "1 to 1,000 characters" in search(agent, site.url, "x" * 1001)
    assert not site.visits
