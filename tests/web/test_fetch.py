"""`web_fetch` against sites on loopback."""

import gzip
import random
import re
import signal

import pytest

from amplifier_agent.tools.web.readable import readable_text
from tests.support.caps import capped
from tests.support.model import Raw, calls, says
from tests.support.program import wait_for

HTML = {"content-type": "text/html"}
LIMIT = 5 << 20
PAGE = """<!doctype html><html><head><title> The  shop </title><style>p {}</style>
<script>if (a < b) "<p>no</p>"</script></head><body><header>Sign in</header>
<main><nav><a href="/">Home</a></nav><h1>Prices &amp; <em>terms</em><a href="#top"></a></h1>
<p>See the <a href="../faq?a=1&amp;b=2">FAQ</a>,
   or call <code>buy()</code>.<a href="/rss"><svg><title>icon</title></svg></a><p>Second<br>line
<div hidden>cookies</div><![if IE]>
<ul><li><p>One</p><ol><li>First<li>Second</ol><li>Two <img src=x alt="a cat"></ul>
<pre><code>if a:
    <b>b</b>
</code></pre>
<table><tr><th>Item<th>Price<tr><td><p>Tea</p><td>3 €</table></main></body></html>"""
TEXT = """Title: The shop

# Prices & terms

See the [FAQ](URL/faq?a=1&b=2), or call `buy()`.

Second
line
- One
  1. First
  2. Second
- Two [Image: a cat]

```
if a:
    b
```

| Item | Price
| Tea | 3 €"""


@pytest.fixture(autouse=True)
def allow_loopback(program):
    program.env["AMPLIFIER_AGENT_WEB_ALLOW_PRIVATE"] = "127.0.0.1"


def test_html_is_made_readable(agent, serve):
    packed = Raw(gzip.compress(PAGE.encode()), headers=HTML | {"content-encoding": "gzip"})
    site = serve({"/old": Raw(b"", 301, {"location": "docs/new"}), "/docs/new": packed})

    text = agent.tool("web_fetch", url=f"{site.url}/old")

    assert text == f"[Redirected to {site.url}/docs/new]\n\n{TEXT.replace('URL', site.url)}"


def test_long_page_comes_in_parts_from_one_download(agent, serve):
    whole = "".join(f"{number}é " for number in range(5000))
    site = serve({"/": Raw(whole.encode())})

    first, second, short, past = agent.results(
        calls("web_fetch", url=site.url),
        calls("web_fetch", url=site.url, offset=20_000),
        calls("web_fetch", url=site.url, offset=3, limit=3),
        calls("web_fetch", url=site.url, offset=len(whole)),
    )

    start, _, note = first.rpartition("\n")
    assert start + second == whole and note.endswith("offset=20000.]")
    assert short.startswith("1é \n") and "smaller offset" in past
    assert len(site.visits) == 1


def test_kinds_of_answer(agent, serve, model):
    latin = {"content-type": "text/plain; charset=ISO-8859-1"}
    cases = {
        "/latin": (Raw("café".encode("latin-1"), headers=latin), "café"),
        "/json": (Raw(b'{"a": "<b>"}', headers={"content-type": "application/json"}), '"<b>"'),
        "/app": (Raw(b"<script>go()</script>", headers=HTML), "may need JavaScript"),
        "/pdf": (Raw(b"%PDF-1.7", headers={"content-type": "application/pdf"}), "cannot be read"),
        "/gone": (Raw(b"<h1>Retired</h1>", 410, HTML), "HTTP 410. # Retired"),
        "/loop": (Raw(b"", 302, {"location": "/loop"}), "after 10 redirects"),
        "/broken": (Raw(b"plain", headers={"content-encoding": "gzip"}), "Cannot fetch"),
        "/short": (Raw(b"half", headers={"content-length": "8"}), "Cannot fetch"),
        "/png": (Raw(b"\x89PNG\r\n\x1a\n"), "The image at"),
    }
    site = serve({path: raw for path, (raw, _) in cases.items()})

    results = agent.results(*(calls("web_fetch", url=site.url + path) for path in cases))

    for text, (_, expected) in zip(results, cases.values(), strict=True):
        assert expected in text
    assert model.requests[-1].blocks("tool_result")[-1]["content"][1]["type"] == "image"


def test_bad_addresses(agent):
    urls = ["", "file:///etc/hostname", "http://", "http://[::1", "http://127.0.0.1:x/"]

    results = agent.results(*(calls("web_fetch", url=url) for url in urls))

    assert [text for text in results if "not an http:// or https:// address" not in text] == []


@pytest.mark.parametrize("packed", [False, True])
def test_size_is_bounded(agent, serve, packed):
    bomb = Raw(gzip.compress(b"x" * (100 << 20), 1), headers={"content-encoding": "gzip"})
    site = serve({"/": bomb if packed else Raw(b"x" * (LIMIT + 1))})

    (text,) = agent.results(
        calls("web_fetch", url=site.url, offset=LIMIT - 2), preexec_fn=capped(150)
    )

    assert text == "xx\n\n[Only the first 5 MiB were fetched.]"


@pytest.mark.parametrize("piece", ["<a ", "<!--", "<ul><li>a", "<a href=x>b</a>", "<b></i>", "&#"])
def test_odd_markup_takes_linear_time_and_memory(agent, serve, piece):
    page = f"<base href=/{'x' * 20_000}/><p>start</p>{piece * (300_000 // len(piece))}"
    site = serve({"/": Raw(page.encode(), headers=HTML)})

    (text,) = agent.results(calls("web_fetch", url=site.url), preexec_fn=capped(250, 10))

    assert text.startswith("start")


def test_huge_tags_and_scripts_are_passed_over(agent, serve):
    script = f"<script>{'<b && ' * 50_000}</script>"
    page = f"one {script}<img src='{'x' * 300_000}'>two <i {'a ' * 2_000_000}>three"
    site = serve({"/": Raw(page.encode(), headers=HTML)})

    assert agent.results(calls("web_fetch", url=site.url), preexec_fn=capped(150)) == [
        "one two three"
    ]


@pytest.mark.parametrize("start", [0, 1, 50_000, 99_999, 100_000])
@pytest.mark.parametrize(("size", "seen"), [(100_000, "[Image: cat]"), (100_001, "")])
def test_the_limit_on_a_tag_is_the_same_anywhere_in_a_page(start, size, seen):
    tag = "<img alt=cat src=".ljust(size - 1, "x") + ">"

    assert readable_text(f"{' ' * start}{tag}after", "http://a.test/") == f"{seen}after"


@pytest.mark.parametrize("kilobytes", [50, 250, 350, 450, 700])
@pytest.mark.parametrize("wrapper", ["<style>%s</style>", "<script>%s</script>", "<!--%s-->"])
def test_text_after_a_long_inline_style_or_script_is_kept(wrapper, kilobytes):
    page = f"<title>T</title>{wrapper % ('a{b:c}    ' * 100 * kilobytes)}<p>The end"

    assert readable_text(page, "http://a.test/") == "Title: T\n\nThe end"


def test_links_past_their_limit_keep_their_text():
    address = "http://a.test/".ljust(9_999, "x")

    text = readable_text("<a href=b>link</a> " * 501, address)

    assert (text.count("link"), text.count("(http://a.test/b)")) == (501, 500)


def test_tag_soup_never_loses_visible_words():
    dice = random.Random(1)
    tags = ["p", "div", "ul", "ol", "li", "pre", "code", "table", "tr", "td", "h2", "br", "a", "b"]
    for _ in range(500):
        marks = (f"<{dice.choice(['', '/'])}{dice.choice(tags)} href=x>" for _ in range(20))
        pieces = [mark + dice.choice(["", " ", "\n", "WORD"]) for mark in marks]
        text = readable_text(html := "".join(pieces), "http://a.test/")
        assert len(re.findall("WORD", text)) == html.count("WORD"), html


def test_time_is_bounded_though_bytes_keep_coming(agent, serve):
    site = serve(lambda visit: Raw(site.trickle(b"x")))

    (text,) = agent.results(
        calls("web_fetch", url=site.url), env={"AMPLIFIER_AGENT_WEB_SECONDS": 0.3}
    )

    assert "took more than 0.3 s" in text


def test_signal_ends_a_fetch(agent, serve, model):
    site = serve(lambda visit: Raw(site.trickle(b"")))
    model.script(calls("web_fetch", url=site.url) + calls("web_fetch", url=site.url), says("No."))
    child = agent.start(env={"AMPLIFIER_AGENT_WEB_SECONDS": 600})
    wait_for(lambda: len(site.visits) == 2)

    child.send_signal(signal.SIGTERM)

    assert child.wait(30) == 143


def test_web_needs_approval(agent, serve):
    site = serve({})

    results = agent.results(
        calls("web_fetch", url=site.url) + calls("web_search", query="tea"),
        approval="-n",
        env={"AMPLIFIER_AGENT_SEARXNG_URL": site.url},
    )

    assert all("declined" in text for text in results) and not site.visits
