"""A conversation as text for a terminal, and as Markdown."""

import re
from collections.abc import Iterator

from amplifier_agent.cli.sessions.outline import Block, Section, outline, summary_fields
from amplifier_agent.core.text import fenced, printable, truncate_middle
from amplifier_agent.store.timeline import Timeline

_SHOWN_CHARACTERS = 600  # Of a tool's output in a terminal. An export has all of it.


def as_text(timeline: Timeline) -> str:
    lines = [f"Session {timeline.session_id}"]
    lines += (f"{name}: {value}" for name, value in summary_fields(timeline).items())
    for section in outline(timeline):
        lines += ["", *_text(section, "")]
    return printable("\n".join(lines)) + "\n"


def _text(section: Section, indent: str) -> Iterator[str]:
    yield indent + _heading(section)
    for item in section.content:
        if not isinstance(item, Block):
            yield f"{indent}  [{item.media_type}]"
        elif item.kind != "input":
            text = (
                item.text if item.kind == "text" else truncate_middle(item.text, _SHOWN_CHARACTERS)
            )
            yield from (f"{indent}  {line}" for line in text.strip("\n").split("\n"))
    for child in section.children:
        if child.kind != "thinking":
            yield from _text(child, f"{indent}  ")


def as_markdown(timeline: Timeline) -> str:
    parts = [f"# Session {_inline(timeline.session_id)}"]
    parts.append(
        "\n".join(f"- {name}: {_inline(v)}" for name, v in summary_fields(timeline).items())
    )
    for section in outline(timeline):
        parts += _markdown(section, 2)
    return printable("\n\n".join(parts)) + "\n"


def _markdown(section: Section, level: int) -> Iterator[str]:
    yield f"{'#' * min(level, 6)} {_inline(_heading(section))}"
    for item in section.content:
        if isinstance(item, Block):
            # Even messages are fenced, or a viewer would fetch their images and run their HTML.
            yield fenced(item.text, "diff" if item.kind == "diff" else "text")
        else:
            yield f"({_inline(item.media_type)})"
    for child in section.children:
        yield from _markdown(child, level + 1)


def _heading(section: Section) -> str:
    failed = "failed" if section.failed and section.kind in ("call", "agent") else ""
    remarks = ", ".join(filter(None, (failed, section.stats)))
    return f"{section.title} ({remarks})" if remarks else section.title


def _inline(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~#|!$]", r"\\\g<0>", " ".join(text.split()))
