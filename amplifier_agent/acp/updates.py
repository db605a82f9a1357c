"""A session's events, as `session/update` notifications."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from amplifier_agent.acp import content
from amplifier_agent.acp.connection import EditorConnection
from amplifier_agent.acp.output import CallOutput, TerminalOutput
from amplifier_agent.core import events
from amplifier_agent.core.events import LogEntry
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import (
    CONTINUE_PROMPT,
    NOT_ACCEPTED_PROMPT,
    REAL_CALL_PROMPT,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from amplifier_agent.core.text import fenced, one_line, printable
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.store.log import SessionState
from amplifier_agent.tools.todo import items_in

_LIVE_SECONDS = 0.2
_CHECK = "a check"  # In place of a call's id. Checks run one at a time.


class SessionUpdates(Hook):
    """A listener. As a hook, it learns when a call has been approved and starts to run."""

    def __init__(self, editor: EditorConnection, session_id: str, cwd: str) -> None:
        self.editor = editor
        self.session_id = session_id
        self.folder = content.ProjectFolder(cwd)
        self.context_window = 0
        self.spent = Usage()
        # The editor's ids of unfinished calls, by the agent's id and the model's id for the call.
        # Some models use an id again, and the editor needs one that is unique in the session.
        self._open: dict[tuple[str, str], str] = {}
        self._output: dict[str, CallOutput] = {}  # Of each unfinished call, by the editor's id.
        self._unsent_output: set[str] = set()
        self._held: list[tuple[str, str]] = []
        self._is_prompting = False
        self._lock = threading.RLock()

    def send(self, kind: str, /, **fields: object) -> None:
        update = {"sessionUpdate": kind, **fields}
        self.editor.notify("session/update", {"sessionId": self.session_id, "update": update})

    def say(self, text: str, kind: str = "agent_message_chunk") -> None:
        self.send(kind, content=content.text_block(text))

    def notice(self, severity: str, text: str) -> None:
        """To an editor without notices it goes as text, which only a prompt's answer may have."""
        with self._lock:
            if self.editor.supports("session", "notices"):
                self.send("notice", severity=severity, title=printable(text))
            elif not self._is_prompting:
                self._held = [*self._held[-20:], (severity, text)]
            elif severity == "info":
                self.say(f"{printable(text)}\n\n", "agent_thought_chunk")
            else:
                self.say(f"\n\nWarning: {printable(text)}\n\n")

    @contextmanager
    def prompting(self) -> Iterator[None]:
        """No call is left open afterwards."""
        with self._lock:
            held, self._held, self._is_prompting = self._held, [], True
        try:
            for severity, text in held:
                self.notice(severity, text)
            yield
        finally:
            with self._lock:
                self._fail_open_calls()
                self._is_prompting = False

    def start_call(
        self, key: str, agent: str = "", /, is_command: bool = False, **fields: object
    ) -> str:
        """Announce a call, and return the editor's id for it."""
        with self._lock:
            self._open[agent, key] = tool_call_id = f"call-{os.urandom(6).hex()}"
            output = CallOutput()
            if is_command and self.editor.supports("_meta", "terminal_output"):
                output = TerminalOutput(tool_call_id, self.folder.path)
            self._output[tool_call_id] = output
            fields |= output.announced()
            self.send("tool_call", toolCallId=tool_call_id, **{"status": "pending", **fields})
            return tool_call_id

    def find_call(self, key: str) -> str | None:
        """The editor's id of the latest open call that has this id of the model's."""
        with self._lock:
            found = (self._open[pair] for pair in reversed(self._open) if pair[1] == key)
            return next(found, None)

    def end_call(
        self,
        key: str,
        succeeded: bool,
        agent: str = "",
        /,
        result: str | None = None,
        images: Iterable[Image] = (),
        **fields: object,
    ) -> None:
        with self._lock:
            if tool_call_id := self._open.pop((agent, key), None):
                fields = self._output.pop(tool_call_id).ended(result, succeeded, images) | fields
                status = "completed" if succeeded else "failed"
                self.send("tool_call_update", toolCallId=tool_call_id, status=status, **fields)

    @contextmanager
    def while_running(self, call: ToolCall) -> Iterator[None]:
        with self._lock:
            if tool_call_id := self.find_call(call.id):
                fields = self._output[tool_call_id].started()
                self.send(
                    "tool_call_update", toolCallId=tool_call_id, status="in_progress", **fields
                )
        yield

    def __call__(self, entry: LogEntry) -> None:
        agent = entry.agent
        match event := entry.event:
            case events.TextDelta(text) if not agent:
                self.say(text)
            case events.ThinkingDelta(text) if not agent:
                self.say(text, "agent_thought_chunk")
            case events.ModelCalled(usage=usage):
                self.spent = self.spent.plus(usage)
            case events.MessageAdded(message) if message.usage and not agent:
                self._usage(message.usage.input + message.usage.output)
            case events.ToolStarted(call):
                self._tool_started(call, agent)
            case events.CommandOutput(call_id, text):
                self._add_output(call_id, text)
            case events.ToolCompleted(call, result):
                changes = event.changes and content.describe_changes(event.changes, self.folder)
                self._tool_completed(call, result, changes or {}, agent)
            case events.Progress(text) if text.startswith(events.CHECKING):
                self._check_started(text.removeprefix(events.CHECKING))
            case events.CheckFinished(command, passed, output):
                if not self.find_call(_CHECK):
                    self._check_started(command)
                self.end_call(_CHECK, passed, result=output)
            case events.ChangesSettled():
                files = fenced(printable("\n".join(event.lines)))
                self.say(f"\n\n{event.headline}:\n\n{files}\n\n")
            case events.Compacted(after=after) if not agent:
                self._compacted(event)
                self._usage(after)
            case events.Progress(text):
                self.notice("info", text)
            case events.Warned(_, text):
                self.notice("warning", text)

    def replay(self, entries: Iterable[LogEntry]) -> None:
        """The whole conversation, without what was rewound."""
        state, latest = SessionState(), 0
        verdicts: dict[int, list[LogEntry]] = defaultdict(list)  # By the message that they follow.
        for entry in entries:
            state.apply(entry)
            if isinstance(entry.event, events.MessageAdded) and not entry.agent:
                latest = entry.seq
            elif isinstance(entry.event, events.CheckFinished | events.ChangesSettled):
                verdicts[latest].append(entry)
        history, calls, used = state.history, dict[str, ToolCall](), 0
        engine_prompts = (CONTINUE_PROMPT, REAL_CALL_PROMPT, NOT_ACCEPTED_PROMPT)
        for seq in history.order:
            message = history.by_seq[seq]
            calls |= {call.id: call for call in message.calls}
            if message.role == "tool" and (call := calls.pop(message.call_id, None)):
                diffs = [] if message.is_error else content.requested_changes(call, self.folder)
                self._tool_completed(call, message, {"content": diffs} if diffs else {})
            elif message.role != "tool" and not message.text.startswith(engine_prompts):
                self._replay_message(message)
            used = message.usage.input + message.usage.output if message.usage else used
            for verdict in verdicts[seq]:
                self(verdict)
        self._fail_open_calls()
        self._usage(used)

    def _replay_message(self, message: Message) -> None:
        kind = "user_message_chunk" if message.role == "user" else "agent_message_chunk"
        for part in message.parts:
            match part:
                case Text(text) if text:
                    self.say(text, kind)
                case Thinking(text) if text:
                    self.say(text, "agent_thought_chunk")
                case Image():
                    self.send(kind, content=content.image_block(part))
                case ToolCall():
                    self._tool_started(part)

    def _tool_started(self, call: ToolCall, agent: events.Subagent | None = None) -> None:
        if call.name != "todo" or agent:  # The main agent's list is shown as the plan.
            described = content.describe_call(call, self.folder, agent.name if agent else "")
            self.start_call(call.id, agent.id if agent else "", call.name == "bash", **described)

    def _tool_completed(
        self, call: ToolCall, result: Message, shown: Json, agent: events.Subagent | None = None
    ) -> None:
        if call.name == "todo" and not agent and not result.is_error:
            entries = [
                {"content": text, "status": status, "priority": "medium"}
                for status, text in items_in(result.text)
            ]
            self.send("plan", entries=entries)
        shown = shown or {"result": result.text, "images": result.images}
        self.end_call(call.id, not result.is_error, agent.id if agent else "", **shown)

    def _check_started(self, command: str) -> None:
        title = one_line(f"Check: {command}", 200)
        self.start_call(_CHECK, is_command=True, title=title, kind="execute", status="in_progress")

    def _add_output(self, call_id: str, text: str) -> None:
        """Only a few updates are sent each second."""
        with self._lock:
            if tool_call_id := self.find_call(call_id):
                self._output[tool_call_id].add(text)
                if tool_call_id not in self._unsent_output:
                    self._unsent_output.add(tool_call_id)
                    threading.Timer(_LIVE_SECONDS, self._send_output, [tool_call_id]).start()

    def _send_output(self, tool_call_id: str) -> None:
        with self._lock:
            self._unsent_output.discard(tool_call_id)
            if output := self._output.get(tool_call_id):
                self.send("tool_call_update", toolCallId=tool_call_id, **output.so_far())

    def _fail_open_calls(self) -> None:
        for agent, key in list(self._open):
            self.end_call(key, False, agent)

    def _compacted(self, event: events.Compacted) -> None:
        if self.editor.supports("session", "compaction"):
            self.send("compaction_update", compactionId=os.urandom(6).hex(), status="completed")
        else:
            self.say(f"\n\n{event.headline}.\n\n")

    def _usage(self, used: int) -> None:
        cost = self.spent.cost
        priced = {} if cost is None else {"cost": {"amount": float(cost), "currency": "USD"}}
        if used and self.context_window:
            self.send("usage_update", used=used, size=self.context_window, **priced)
