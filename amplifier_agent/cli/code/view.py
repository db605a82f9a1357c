"""A task's events as a log, which echoes each call and its result."""

from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.formatting import headline
from amplifier_agent.core import events
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.core.text import one_line, truncate_middle
from amplifier_agent.tools.registry import call_summary

_ECHOED_CHARACTERS = 4000


class View:
    def __init__(self, out: Screen, notes: Screen) -> None:
        self._out = out
        self._notes = notes
        self._running: set[str] = set()  # Calls' ids, without those that only wait for a sub-agent.
        self._lone_call: ToolCall | None = None  # Its result needs no name.

    def __call__(self, entry: events.LogEntry) -> None:
        self._out.prefix = self._notes.prefix = attempt_label(entry)
        self._show(entry)
        self._out.prefix = self._notes.prefix = ""

    def _show(self, entry: events.LogEntry) -> None:
        event, who = entry.event, ""
        if entry.agent:
            self._running.discard(entry.agent.call_id)
            who = f"({entry.agent.name}) "
        match event:
            case events.TextDelta(text) if not who:
                self._out.write(text)
            case events.MessageAdded() | events.TurnEnded() if not who:
                self._out.end_line()
            case events.ToolStarted(call):
                self._lone_call = None if self._running else call
                self._running.add(call.id)
                self._echo(f"● {who}{call.name} {call_summary(call)}", "cyan")
            case events.ToolCompleted(call, result):
                whose = f"{who}{call.name} {one_line(call_summary(call), 24)}".rstrip()
                label = "" if call is self._lone_call else f"{whose}: "
                text = "\n    ".join(_lines(result.text))
                self._out.line(f"  └ {label}{text}", "red" if result.is_error else "dim")
                self._lone_call = None
                self._running.discard(call.id)
            case events.CheckFinished(_, passed, output):
                self._out.line(headline(event), "green" if passed else "red")
                if not passed and output.strip():
                    for line in _lines(output):
                        self._echo(f"    {line}", "dim")
            case events.ChangesSettled(_, applied):
                self._out.line(headline(event), "green" if applied else "yellow")
                for file in event.lines:
                    self._out.line(f"    {file}".replace("\n", r"\n"))
            case events.Progress(words):
                self._note(who + words, "dim")
            case events.AttemptEnded():
                self._note(event.headline, "dim")
            case events.Compacted():
                self._note(who + headline(event), "dim")
            case events.Warned(_, words):
                self._note(f"[warning] {who}{words}", "yellow")

    def _echo(self, text: str, style: str) -> None:
        self._out.line(truncate_middle(text, _ECHOED_CHARACTERS + 200), style)

    def _note(self, text: str, style: str) -> None:
        self._out.end_line()
        self._notes.line(text, style)


def attempt_label(entry: events.LogEntry) -> str:
    return f"[{entry.attempt}] " if entry.attempt else ""


def _lines(output: str) -> list[str]:
    return truncate_middle(output, _ECHOED_CHARACTERS).strip("\n").split("\n")
