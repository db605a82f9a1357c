"""A turn's events, as people read them."""

from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.formatting import call_summary, headline
from amplifier_agent.core import events
from amplifier_agent.core.messages import Message, ToolCall
from amplifier_agent.core.text import one_line, truncate_middle

_ECHOED_CHARACTERS = 4000
_DIFF_ROWS = 40
_CHECK_ROWS = 10
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class View:
    """A `brief` view gives a call two rows. The other kind is a log, which echoes its result."""

    def __init__(self, out: Screen, notes: Screen, brief: bool) -> None:
        self.approved_diffs: list[str] = []  # Shown with their questions, and once is enough.
        self._out = out
        self._notes = notes
        self._brief = brief
        self._running: set[str] = set()  # Calls' ids, without those that only wait for a sub-agent.
        self._lone_call: ToolCall | None = None  # Its result needs no name.

    def __call__(self, entry: events.LogEntry) -> None:
        event, who = entry.event, ""
        if entry.agent:
            self._running.discard(entry.agent.call_id)
            who = f"({entry.agent.name}) "
        match event:
            case events.TextDelta(text) if not who:
                self._out.write(text)
            case events.TurnStarted() if not who:
                self._running.clear()
            case events.MessageAdded() | events.TurnEnded() if not who:
                self._out.end_line()
            case events.ToolStarted(call):
                self._lone_call = None if self._running else call
                self._running.add(call.id)
                self._say(f"● {who}{call.name} {call_summary(call)}", "cyan")
            case events.ToolCompleted(call, result):
                whose = f"{who}{call.name} {one_line(call_summary(call), 24)}".rstrip()
                self._result("" if call is self._lone_call else f"{whose}: ", result)
                self._lone_call = None
                self._running.discard(call.id)
                for change in event.changes if self._brief else ():
                    self._change(change)
            case events.CheckFinished(_, passed, output):
                self._out.line(headline(event), "green" if passed else "red")
                if not passed and output.strip():
                    lines = truncate_middle(output, _ECHOED_CHARACTERS).strip("\n").split("\n")
                    for line in lines[-_CHECK_ROWS:] if self._brief else lines:
                        self._say(f"    {line}", "dim")
            case events.ChangesSettled(_, applied):
                self._out.line(headline(event), "green" if applied else "yellow")
                for file in event.lines:
                    self._out.line(f"    {file}".replace("\n", r"\n"))
            case events.Progress(words):
                self._note(who + words, "dim")
            case events.Compacted():
                self._note(who + headline(event), "dim")
            case events.Warned(_, words):
                self._note(f"[warning] {who}{words}", "yellow")

    def _say(self, text: str, style: str) -> None:
        if self._brief:
            self._out.row(text, style)
        else:
            self._out.line(truncate_middle(text, _ECHOED_CHARACTERS + 200), style)

    def _note(self, text: str, style: str) -> None:
        self._out.end_line()
        self._notes.line(text, style)

    def _result(self, label: str, result: Message) -> None:
        style = "red" if result.is_error else "dim"
        if not self._brief:
            text = (
                truncate_middle(result.text, _ECHOED_CHARACTERS).strip("\n").replace("\n", "\n    ")
            )
            self._out.line(f"  └ {label}{text}", style)
            return
        lines = result.text.strip().split("\n")
        count = f"({len(lines):,} lines) " if len(lines) > 1 else ""
        # A command says last how it went; the other tools begin with what matters.
        key_line = lines[-1] if result.tool_name == "bash" else lines[0]
        self._out.row(f"  └ {label}{count}{key_line.strip()}", style)

    def _change(self, change: events.FileChange) -> None:
        from amplifier_agent.tools.changes import diff_of

        if (diff := diff_of(change)) in self.approved_diffs:
            self.approved_diffs.remove(diff)
            return
        lines = diff.split("\n") if diff else []
        for line in lines[:_DIFF_ROWS]:
            self._out.row(f"    {line}".removesuffix("\r"), diff_style(line))
        if len(lines) > _DIFF_ROWS:
            self._out.row(f"    … and {len(lines) - _DIFF_ROWS:,} more lines", "dim")


def diff_style(line: str) -> str:
    return _DIFF_STYLES.get(line[:1], "dim")
