"""A timeline as nested sections, which the text, Markdown and HTML forms lay out."""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from amplifier_agent.cli.formatting import (
    FILE_TOOLS,
    format_duration,
    format_usage,
    headline,
)
from amplifier_agent.core.events import ChangesSettled, CheckFinished, Compacted, TurnEnded
from amplifier_agent.core.messages import Image, Message, ToolCall, Usage
from amplifier_agent.core.text import one_line
from amplifier_agent.store.timeline import Step, Timeline
from amplifier_agent.tools.registry import call_summary

_MAX_DIFF_LINES = 2000  # difflib's time can grow with the square of this.


class Block(NamedTuple):
    kind: Literal["text", "input", "diff", "output"]
    text: str


class Section(NamedTuple):
    kind: Literal["user", "reply", "thinking", "call", "agent", "check", "note"]
    title: str
    content: Sequence[Block | Image] = ()
    children: Sequence["Section"] = ()
    failed: bool = False
    milliseconds: int | None = None
    usage: Usage | None = None

    @property
    def stats(self) -> str:
        duration = None if self.milliseconds is None else format_duration(self.milliseconds)
        return ", ".join(filter(None, (duration, self.usage and format_usage(self.usage))))


def summary_fields(timeline: Timeline) -> dict[str, str]:
    known = {
        "Model": "/".join(filter(None, (timeline.provider, timeline.model))),
        "Started": timeline.started[:19].replace("T", " ") + (" UTC" if timeline.started else ""),
        "State": timeline.status.replace("_", " "),
        "Usage": format_usage(timeline.usage),
    }
    return {name: value for name, value in known.items() if value}


def outline(timeline: Timeline) -> list[Section]:
    pending_agents = dict(timeline.agents)  # A resumed sub-agent is shown at its first call.
    return [_section(step, pending_agents) for step in timeline.steps]


def _section(step: Step, pending_agents: dict[str, Timeline]) -> Section:
    match what := step.what:
        case CheckFinished(_, passed, output, _, milliseconds):
            content = _blocks(Block("output", output))
            return Section("check", headline(what), content, (), not passed, milliseconds)
        case ChangesSettled():
            return Section("note", headline(what), _blocks(Block("output", "\n".join(what.lines))))
        case Compacted(_, _, summary):
            return Section("note", headline(what), _blocks(Block("text", summary)))
        case TurnEnded():
            return Section("note", headline(what), failed=True)
        case Message(role="assistant"):
            thought = [Section("thinking", "Thinking", [Block("text", what.thinking)])]
            calls = [_call(call, step, pending_agents) for call in what.calls]
            children = [*thought, *calls] if what.thinking else calls
            text = _blocks(Block("text", what.text))
            return Section("reply", "Agent", text, children, False, what.duration_ms, what.usage)
        case _:
            message: list[Block | Image] = [Block("text", what.text), *what.images]
            return Section("user", "You", message, list(_agents("", step, pending_agents)))


def _call(call: ToolCall, step: Step, pending_agents: dict[str, Timeline]) -> Section:
    result = step.results.get(call.id)
    answer = Block("output", result.text if result else "(No result was recorded.)")
    return Section(
        "call",
        f"{call.name} {one_line(call_summary(call), 120)}".strip(),
        [_request(call), answer, *(result.images if result else ())],
        list(_agents(call.id, step, pending_agents)),
        not result or result.is_error,
        result.duration_ms if result else None,
    )


def _agents(call_id: str, step: Step, pending_agents: dict[str, Timeline]) -> Iterator[Section]:
    for session_id in step.agents.get(call_id, ()):
        if agent := pending_agents.pop(session_id, None):
            title, failed = f"Sub-agent {agent.agent}", agent.status != "completed"
            steps = [s._replace(title="Task") if s.kind == "user" else s for s in outline(agent)]
            yield Section("agent", title, (), steps, failed, None, agent.usage)


def _request(call: ToolCall) -> Block:
    """For a file tool, the change that it asked for."""
    texts = {name: value for name, value in call.arguments.items() if isinstance(value, str)}
    if call.name in FILE_TOOLS:
        if "diff" in texts:
            return Block("diff", texts["diff"])
        if texts.keys() & {"content", "new_string"}:
            new = texts.get("content", texts.get("new_string", ""))
            return Block("diff", _diff(_lines(texts.get("old_string", "")), _lines(new)))
    if list(call.arguments) == list(texts) == ["command"]:
        return Block("input", texts["command"])
    return Block("input", json.dumps(call.arguments, indent=2, ensure_ascii=False))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _diff(old: list[str], new: list[str]) -> str:
    if min(len(old), len(new)) > _MAX_DIFF_LINES:
        return "\n".join([*(f"-{line}" for line in old), *(f"+{line}" for line in new)])
    # The numbers in its headings would count lines of the excerpt, not of the file.
    return "\n".join(list(difflib.unified_diff(old, new, n=len(old), lineterm=""))[3:])


def _blocks(block: Block) -> list[Block]:
    return [block] if block.text.strip() else []
