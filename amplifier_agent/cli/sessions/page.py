"""A conversation as one HTML page. It has no scripts and fetches nothing."""

import html
from collections.abc import Iterator, Sequence

from amplifier_agent.cli.formatting import format_duration
from amplifier_agent.cli.sessions.outline import Block, Section, facts, outline
from amplifier_agent.core.messages import Image
from amplifier_agent.core.program import read_data
from amplifier_agent.core.text import printable
from amplifier_agent.store.timeline import Timeline

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "quiet"}


def as_html(timeline: Timeline) -> str:
    sections = outline(timeline)
    title = _escape(f"Session {timeline.session_id}")
    known = facts(timeline).items()
    steps = (f'<div id="step-{n}">{_section(s)}</div>' for n, s in enumerate(sections, 1))
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>",
        f"<style>\n{read_data('cli/sessions/page.css').decode()}</style>",
        f"<h1>{title}</h1>",
        "<dl>",
        *(f"<div><dt>{name}</dt><dd>{_escape(value)}</dd></div>" for name, value in known),
        "</dl>",
        *_timeline(sections),
        "<h2>Conversation</h2>",
        *steps,
        "</html>\n",
    ]
    return "\n".join(parts)


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _section(section: Section) -> str:
    classes = section.kind + " failed" * section.failed
    heading = f"<b>{_escape(section.title)}</b> <small>{_escape(section.figures)}</small>"
    content = "".join(map(_item, section.content))
    thoughts, rest = (
        "".join(_section(c) for c in section.children if (c.kind == "thinking") == wanted)
        for wanted in (True, False)
    )
    body = thoughts + content + rest
    if section.kind in ("user", "reply") or not body:
        return f'<section class="{classes}"><header>{heading}</header>{body}</section>'
    return f'<details class="{classes}"><summary>{heading}</summary>{body}</details>'


def _item(item: Block | Image) -> str:
    if not isinstance(item, Block):
        if item.media_type not in _PICTURES:
            return f"<p>{_escape(f'[{item.media_type}]')}</p>"
        return f'<img alt="A picture in the conversation" src="{_escape(item.url)}">'
    text = _escape(item.text.strip("\n"))
    if item.kind == "diff":
        text = "".join(
            f'<span class="{_DIFF_CLASSES.get(line[:1], "")}">{line}\n</span>'
            for line in text.split("\n")
        )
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
    most = max(part.usage.input + part.usage.output if part.usage else 0 for _, part in rows)
    yield '<h2>Timeline</h2>\n<div class="timeline"><table><tr><th>Step'
    yield f'<th colspan="2">Time ({format_duration(total)})<th colspan="2">Tokens in + out'
    elapsed = 0
    for number, part in rows:
        took, usage = part.milliseconds or 0, part.usage
        classes = part.kind + " failed" * part.failed
        yield f'<tr class="{classes}"><td><a href="#step-{number}">{_escape(part.title)}</a>'
        bars = _bar("gap", elapsed, total) + _bar("time", took, total)
        yield f"<td>{bars}<td>{format_duration(took)}"
        if usage:
            bars = _bar("in", usage.input, most) + _bar("out", usage.output, most)
            yield f"<td>{bars}<td>{usage.input:,} + {usage.output:,}"
        else:
            yield "<td><td>"
        elapsed += took
    yield "</table></div>"


def _bar(kind: str, amount: int, whole: int) -> str:
    return f'<i class="{kind}" style="width:{98 * amount / (whole or 1):.2f}%"></i>'
