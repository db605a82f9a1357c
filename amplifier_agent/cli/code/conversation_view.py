"""A session's events, as the REPL shows them."""

from collections import deque

from amplifier_agent.cli.code.console import Console
from amplifier_agent.cli.formatting import headline
from amplifier_agent.core import events
from amplifier_agent.core.messages import Message, ToolCall
from amplifier_agent.core.output_buffer import OutputBuffer
from amplifier_agent.core.text import excerpt, one_line, without_colors
from amplifier_agent.tools.registry import call_summary

FAILURE_ROWS = 10
_LIVE_ROWS = 5
_DIFF_ROWS = 40
_KEPT_OUTPUT_BYTES = 2 << 20
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_CHECKBOXES = {"[ ]": ("☐", ""), "[>]": ("▸", "bold"), "[x]": ("✓", "dim")}


class ConversationView:
    """A listener. It also keeps what the terminal shows only while the work goes on."""

    def __init__(self, console: Console) -> None:
        self.activity = "Working"
        self.steering: deque[str] = deque()  # Sent during a turn, and not yet in the conversation.
        self.has_unanswered_steering = False
        self.approved_diffs: list[str] = []  # Shown with their questions, and once is enough.
        self._console = console
        self._running: set[str] = set()  # Calls' ids, without those that only wait for a sub-agent.
        self._lone_call: ToolCall | None = None  # Its result needs no name.
        self._outputs: dict[str, OutputBuffer] = {}  # Of running commands, by call id.
        self._latest_output = ""
        self._tail = ""  # Of the command that wrote last.

    def __call__(self, entry: events.LogEntry) -> None:
        console, event, who = self._console, entry.event, ""
        if entry.agent:
            self._running.discard(entry.agent.call_id)
            who = f"({entry.agent.name}) "
        match event:
            case events.TextDelta(text) if not who:
                if self.activity != "Writing":
                    console.line()
                self.activity = "Writing"
                console.add_to_reply(text)
            case events.ThinkingDelta() if not who and self.activity != "Writing":
                self.activity = "Thinking"
            case events.MessageAdded(message) if not who:
                self._message(message)
            case events.TurnEnded() if not who:
                console.end_reply()
                self.reset()
            case events.ToolStarted(call):
                if not self._running and not who:
                    console.line()
                self.activity = "Running"
                self._lone_call = None if self._running else call
                self._running.add(call.id)
                console.row(f"● {who}{call.name} {_summary(call)}".rstrip(), "cyan")
            case events.CommandOutput(call_id, text):
                buffer = self._outputs.setdefault(call_id, OutputBuffer(_KEPT_OUTPUT_BYTES))
                buffer.add(text.encode(errors="replace"))
                self._tail = (self._tail + text)[-4000:]
            case events.ToolCompleted(call, result):
                whose = f"{who}{call.name} {one_line(_summary(call), 24)}".rstrip()
                self.take_output(call.id, result.text)
                self._result("" if call is self._lone_call else f"{whose}: ", result)
                self._lone_call = None
                self._running.discard(call.id)
                for change in event.changes:
                    self._change(change, with_name=len(event.changes) > 1)
            case events.CheckFinished(_, passed, output):
                self._latest_output = output
                console.line(headline(event), "green" if passed else "red")
                if not passed and output.strip():
                    self.show_end(output, FAILURE_ROWS)
            case events.ChangesSettled(_, applied):
                console.line(headline(event), "green" if applied else "yellow")
                for file in event.lines:
                    console.verbatim(f"    {file}".replace("\n", r"\n"))
            case events.Progress(words):
                console.line(who + words, "dim")
            case events.Compacted():
                console.line(who + headline(event), "dim")
            case events.Warned(_, words):
                console.line(f"[warning] {who}{words}", "yellow")

    def reset(self) -> None:
        """After work that may have been interrupted. The output so far stays for Ctrl-O."""
        for call_id in list(self._outputs):
            self.show_end(self.take_output(call_id), _LIVE_ROWS)
        self._running.clear()
        self.activity = "Working"

    def live_output(self) -> list[str]:
        return _lines(self._tail)[-_LIVE_ROWS:]

    def take_output(self, call_id: str, default: str = "") -> str:
        """All that a command wrote, which becomes the latest output."""
        buffer, self._tail = self._outputs.pop(call_id, None), ""
        self._latest_output = buffer.text() if buffer else default
        return self._latest_output

    def show_latest_output(self) -> None:
        running = list(self._outputs.values())
        lines = _lines(running[-1].text() if running else self._latest_output)
        self._console.line("The latest output:" if lines else "There is no output to show.", "dim")
        if lines:
            self._console.verbatim("\n".join(lines))

    def show_end(self, output: str, count: int) -> None:
        lines = _lines(output)
        if len(lines) > count:
            self._console.row(f"    … {len(lines) - count:,} more lines (Ctrl-O)", "dim")
        for line in lines[-count:]:
            self._console.line(f"    {line[: 4 * self._console.columns]}")

    def show_diff(self, diff: str, indent: str = "    ") -> None:
        for line in diff.split("\n") if diff else ():
            self._console.verbatim(indent + line.removesuffix("\r"), _diff_style(line))

    def _message(self, message: Message) -> None:
        self._console.end_reply()
        self.activity = "Working"
        if message.role == "assistant":
            self.has_unanswered_steering = False
        elif self.steering and getattr(message.parts[0], "text", None) == self.steering[0]:
            self.has_unanswered_steering = True
            self._console.line()
            self._console.echo(self.steering.popleft())

    def _result(self, label: str, result: Message) -> None:
        console, lines = self._console, _lines(result.text) or [""]
        if result.tool_name == "todo" and lines[0][:3] in _CHECKBOXES:
            for line in lines:
                box, style = _CHECKBOXES.get(line[:3], (line[:3], "dim"))
                console.line(f"  {box}{line[3:]}", style)
        elif result.tool_name == "bash" and result.is_error and len(lines) > 1:
            output = self._latest_output
            self.show_end("\n".join(lines[:-1]) if output is result.text else output, FAILURE_ROWS)
            console.row(f"  └ {label}{lines[-1]}", "red")
        else:
            if result.tool_name == "bash" and not result.is_error:
                lines = _lines(self._latest_output) or lines
            count = f"({len(lines):,} lines) " if len(lines) > 1 else ""
            # A command says last how it went; the other tools begin with what matters.
            key_line = lines[-1] if result.tool_name == "bash" else lines[0]
            console.row(
                f"  └ {label}{count}{key_line.strip()}", "red" if result.is_error else "dim"
            )

    def _change(self, change: events.FileChange, with_name: bool) -> None:
        from amplifier_agent.tools.changes import diff_of

        diff = diff_of(change)
        for number, approved in enumerate(self.approved_diffs):
            if diff in approved:
                self.approved_diffs[number] = approved.replace(diff, "", 1)
                return
        if with_name:
            self._console.row(f"    {change.path}", "bold")
        lines = diff.split("\n") if diff else []
        limit = 4 * self._console.columns
        self.show_diff("\n".join(excerpt(line, width=limit) for line in lines[:_DIFF_ROWS]))
        if len(lines) > _DIFF_ROWS:
            self._latest_output = diff
            self._console.row(f"    … {len(lines) - _DIFF_ROWS:,} more lines (Ctrl-O)", "dim")


def _summary(call: ToolCall) -> str:
    if call.name == "bash" and (pid := call.arguments.get("job")):
        return f"[job {pid}] {call_summary(call)}"
    return "" if call.name == "todo" else call_summary(call)


def _diff_style(line: str) -> str:
    return _DIFF_STYLES.get(line[:1], "dim")


def _lines(output: str) -> list[str]:
    """Without colours, and with only the last state of a line that a progress bar rewrote."""
    text = without_colors(output).strip("\r\n")
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")] if text else []
