"""The state of an interactive conversation: the console, and the session behind it."""

import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGINT
from typing import TYPE_CHECKING

from amplifier_agent.app import SessionSpec, open_session, refuse_attempts
from amplifier_agent.cli.code.approver import TerminalApprover
from amplifier_agent.cli.code.attachments import attachments
from amplifier_agent.cli.code.console import Console
from amplifier_agent.cli.code.conversation_view import ConversationView
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.core.attachments import read_image
from amplifier_agent.core.cancel import CancelToken, cancel_on_signals, raise_on_signals
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError, Cancelled, Terminated
from amplifier_agent.core.events import Compacted, Event, LogEntry, MessageAdded
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.messages import Message, Text, Usage
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.rewind import Rewind
from amplifier_agent.engine.session import AgentSession
from amplifier_agent.engine.undo import UndoHook
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.store.journal import TurnJournals
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.transcript import read_transcript
from amplifier_agent.store.workspaces import session_folder

if TYPE_CHECKING:
    from amplifier_agent.core.pipes import ProcessResult


class Repl:
    """The session opens when it is first needed, so that the prompt never waits for a sandbox."""

    def __init__(
        self, flags: Namespace, spec: SessionSpec, env: dict[str, str], console: Console
    ) -> None:
        self.flags = flags
        self.spec = spec
        self.env = env
        self.console = console
        self.view = ConversationView(console)
        refuse_attempts(options := spec.checks.with_variables(env))
        self.isolated = options.isolates
        self.model_label = resolve_endpoint(spec.config.provider, env).origin
        self.session: AgentSession | None = None
        self.undo, self.rewind = UndoHook(), Rewind()
        self.cancel = CancelToken()  # Of the message or command that is being handled.
        self.context_tokens = 0  # As of the last reply.
        self._earlier_usage = Usage()  # Of the conversations that were left.
        self._images = [read_image(path, env) for path in flags.image or ()]
        self._steering = threading.Lock()
        self._is_in_turn = False

    @property
    def session_id(self) -> str | None:
        """Of the stored conversation, if there is one yet."""
        if self.session and self.session.has_messages:
            return self.session.id if self.session.folder else None
        return self.spec.store.id if self.spec.store else None

    @property
    def usage(self) -> Usage:
        """Since the program started."""
        return self.session.usage if self.session else self._earlier_usage

    @property
    def mode(self) -> str | None:
        """The model may have changed the one that the user chose."""
        return self.session.runtime.mode_name if self.session else self.spec.mode

    def status(self) -> list[str]:
        """For the status line."""
        parts, session = [self.model_label], self.session
        if self.mode:
            parts.append(self.mode)
        if self.isolated:
            parts.append("sandbox")
        if session and self.context_tokens:
            parts.append(
                f"{self.context_tokens / session.runtime.model.context_window:.0%} context"
            )
        if cost := self.usage.cost:
            parts.append(f"${cost:.2f}")
        if session and (count := len(session.runtime.background.running)):
            parts.append("1 job" if count == 1 else f"{count} jobs")
        return parts

    def set_provider(self, choice: ProviderChoice) -> None:
        label = resolve_endpoint(choice, self.env).origin
        if self.session:
            self.session.runtime.set_provider(choice)
        self.spec = replace(self.spec, config=self.spec.config._replace(provider=choice))
        self.model_label = label

    def set_mode(self, name: str | None) -> None:
        if self.session:
            self.session.runtime.set_mode(name)
        self.spec = replace(self.spec, mode=name)

    def switch_to(self, store: SessionChoice) -> None:
        """Close the session. The next one is that of `store`."""
        self._earlier_usage = self.usage
        self.close()
        self.session, self.context_tokens = None, 0
        self.view.steering.clear()  # The closed session has stored them.
        self.undo, self.rewind = UndoHook(), Rewind()
        self.spec = replace(self.spec, store=store)
        self.show_stored_conversation()

    def show_stored_conversation(self) -> None:
        if not ((store := self.spec.store) and store.id):
            return
        messages, _ = read_transcript(session_folder(store.workspace, store.id, self.env))
        self.console.line(f"Continuing {store.id}, which has {len(messages):,} messages.", "dim")
        for role, name in (("user", "You"), ("assistant", "Agent")):
            if texts := [m.text for m in messages if m.role == role and m.text]:
                self.console.line(f"{name}: {truncate_middle(texts[-1], 600)}", "dim")

    def show(self, event: Event) -> None:
        self.view(LogEntry(event))

    def send(self, text: str) -> None:
        session = self.opened()
        attached = attachments(text, self.spec.cwd, self.env, self.console.line)
        prompt = Message("user", (Text(text), *self._images, *attached))
        self._images = []
        succeeded = self._run_turn(session, prompt)
        # A message that was sent as the turn ended came too late for the model's last reply.
        while succeeded and (self.view.steering or self.view.has_unanswered_steering):
            self.view.has_unanswered_steering = False
            succeeded = self._run_turn(session, None)

    def _run_turn(self, session: AgentSession, prompt: Message | None) -> bool:
        self._is_in_turn = True
        try:
            result = session.run(prompt, self.cancel)
        finally:
            with self._steering:
                self._is_in_turn = False
        if (result.interrupted or result.error) and self.view.has_unanswered_steering:
            self.console.line("Your queued message is kept, and goes with your next one.", "yellow")
        if result.interrupted:
            raise Cancelled
        if result.error:
            self.console.problem(result.error)
        self.console.line(format_usage(result.usage), "dim")
        return not result.error

    def steer(self, text: str) -> bool:
        """Safe from any thread. False if no turn is running."""
        with self._steering:
            if not (self.session and self._is_in_turn) or self.cancel.cancelled:
                return False
            attached = attachments(text, self.spec.cwd, self.env, self.console.line)
            self.view.steering.append(text)
            self.session.steer(text, *attached)
            return True

    def run_command(
        self, command: str, timeout: float | None = None
    ) -> "tuple[ProcessResult, str]":
        """The user's own command. Returns its redacted output too."""
        self.view.activity = "Running"
        return self.opened().run_command(command, timeout, self.cancel), self.view.take_output("")

    def close(self) -> None:
        if self.session:
            self.session.close()

    def opened(self) -> AgentSession:
        if not self.session:
            approver = TerminalApprover(self.console, self.view)
            session = open_session(
                replace(self.spec, live_output=True),
                self.env,
                TurnJournals(self.flags.program, self.env, self._listen),
                approver=approver,
                hooks=[] if self.isolated else [self.undo, self.rewind],
                confirm_patch=approver.confirm_patch,
                cancel=self.cancel,
            )
            session.usage = self._earlier_usage  # The cost limit covers every conversation.
            self.session = session
        return self.session

    def _listen(self, entry: LogEntry) -> None:
        match None if entry.agent else entry.event:
            case MessageAdded(message) if message.usage:
                self.context_tokens = message.usage.input + message.usage.output
            case Compacted(after=after):
                self.context_tokens = after
        self.view(entry)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Esc and Ctrl-C end the block and keep the session. Other signals end the program."""
        self.cancel = CancelToken()
        try:
            with cancel_on_signals(self.cancel) as signals, self.console.working(self.cancel):
                try:
                    yield
                except Cancelled:
                    self.view.reset()
                    self.console.line("Interrupted. The conversation is kept.", "yellow")
                except (AgentError, OSError) as error:
                    self.console.problem(AgentError.wrap(error))
        finally:
            self.view.reset()
            raise_on_signals()
        if fatal := [number for number in signals if number != SIGINT]:
            raise Terminated(fatal[0])
