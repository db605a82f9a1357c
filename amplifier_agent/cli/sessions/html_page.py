"""A conversation as one HTML page. It has no scripts and fetches nothing."""

import html
from collections.abc import Iterator, Mapping, Sequence

from markdown_it import MarkdownIt

from amplifier_agent.cli.formatting import format_duration
from amplifier_agent.cli.sessions.outline import Block, Section, outline, summary_fields
from amplifier_agent.core.messages import Image
from amplifier_agent.core.program import read_data
from amplifier_agent.core.text import printable
from amplifier_agent.store.timeline import Timeline

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "quiet"}
# HTML, links and images stay text: a reader sees every address, and the page can fetch none.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True})
_MARKDOWN.disable(["link", "image", "autolink", "reference"])


def as_html(timeline: Timeline) -> str:
    sections = outline(timeline)
    steps = (f'<div id="step-{n}">{_section(s)}</div>' for n, s in enumerate(sections, 1))
    parts = [
        page_start(f"Session {timeline.session_id}"),
        facts(summary_fields(timeline)),
        *_timeline(sections),
        "<h2>Conversation</h2>",
        *steps,
        "</html>\n",
    ]
    return "\n".join(parts)


def page_start(title: str, more_style: str = "") -> str:
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>",
        f"<style>\n{read_data('cli/sessions/html_page.css').decode()}{more_style}</style>",
        f"<h1>{escape(title)}</h1>",
    ]
    return "\n".join(lines)


def facts(values: Mapping[str, str]) -> str:
    rows = (f"<div><dt>{name}</dt><dd>{escape(text)}</dd></div>" for name, text in values.items())
    return "\n".join(("<dl>", *rows, "</dl>"))


def diff_block(diff: str) -> str:
    lines = escape(diff.strip("\n")).split("\n")
    spans = (f'<span class="{_DIFF_CLASSES.get(line[:1], "")}">{line}\n</span>' for line in lines)
    return f'<pre class="diff">{"".join(spans)}</pre>'


def escape(text: str) -> str:
    return html.escape(printable(text))


def _classes(section: Section) -> str:
    return f"{section.kind} failed" if section.failed else section.kind


def _section(section: Section) -> str:
    classes = _classes(section)
    heading = f"<b>{escape(section.title)}</b> <small>{escape(section.stats)}</small>"
    content = "".join(_item(item, section.kind == "reply") for item in section.content)
    thinking, rest = (
        "".join(_section(c) for c in section.children if (c.kind == "thinking") == wanted)
        for wanted in (True, False)
    )
    body = thinking + content + rest
    if section.kind in ("user", "reply") or not body:
        return f'<section class="{classes}"><header>{heading}</header>{body}</section>'
    return f'<details class="{classes}"><summary>{heading}</summary>{body}</details>'


def _item(item: Block | Image, is_markdown: bool) -> str:
    if not isinstance(item, Block):
        if item.media_type not in _IMAGE_TYPES:
            return f"<p>{escape(f'[{item.media_type}]')}</p>"
        return f'<img alt="An image in the conversation" src="{escape(item.url)}">'
    if is_markdown and item.kind == "text":
        return f'<div class="markdown">{_MARKDOWN.render(printable(item.text))}</div>'
    if item.kind == "diff":
        return diff_block(item.text)
    text = escape(item.text.strip("\n"))
    return f"<p>{text}</p>" if item.kind == "text" else f'<pre class="{item.kind}">{text}</pre>'


def _timeline(sections: Sequence[Section]) -> Iterator[str]:
    """A row for each reply, call and check. Time spent waiting for the user is left out."""
    rows = [
        (number, part)
        for number, section in enumerate(sections, 1)
        for part in (section, *section.children)
        if part.milliseconds is not None or part.usage
    ]
    if not rows:
        return
    total = sum(part.milliseconds or 0 for _, part in rows)
    max_tokens = max(part.usage.input + part.usage.output if part.usage else 0 for _, part in rows)
    yield '<h2>Timeline</h2>\n<div class="timeline"><table><tr><th>Step'
    yield f'<th colspan="2">Time ({format_duration(total)})<th colspan="2">Tokens in + out'
    elapsed = 0
    for number, part in rows:
        duration, usage = part.milliseconds or 0, part.usage
        classes = _classes(part)
        yield f'<tr class="{classes}"><td><a href="#step-{number}">{escape(part.title)}</a>'
        bars = _bar("gap", elapsed, total) + _bar("time", duration, total)
        yield f"<td>{bars}<td>{format_duration(duration)}"
        if usage:
            bars = _bar("in", usage.input, max_tokens) + _bar("out", usage.output, max_tokens)
            yield f"<td>{bars}<td>{usage.input:,} + {usage.output:,}"
        else:
            yield "<td><td>"
        elapsed += duration
    yield "</table></div>"


def _bar(kind: str, amount: int, whole: int) -> str:
    return f'<i class="{kind}" style="width:{98 * amount / (whole or 1):.2f}%"></i>'
