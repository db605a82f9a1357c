"""The state of an interactive conversation: the terminal, and the session behind it."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from signal import SIGINT

from amplifier_agent.app import open_session
from amplifier_agent.cli.code.approver import TerminalApprover
from amplifier_agent.cli.code.editor import Editor
from amplifier_agent.cli.code.inputs import read_image
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.settings import build_spec, variables
from amplifier_agent.cli.code.spinner import Spinner
from amplifier_agent.cli.code.view import View
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.core.cancel import CancelToken, cancel_on_signals, raise_on_signals
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import Cancelled, Terminated
from amplifier_agent.core.events import Event, LogEntry
from amplifier_agent.core.messages import Text, user_message
from amplifier_agent.engine.session import AgentSession
from amplifier_agent.engine.undo import UndoHook
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.store.journal import TurnJournals


class Repl:
    """The session opens with the first message, so that the prompt never waits for a sandbox."""

    def __init__(self, flags: Namespace) -> None:
        self.flags = flags
        self.env = variables()
        self.spec = build_spec(flags, self.env)
        self.isolated = self.spec.checks.with_variables(self.env).isolates
        self.session: AgentSession | None = None
        self.screen = Screen(sys.stdout)
        self.editor = Editor(self.screen)
        self.undo = UndoHook()
        self.pending_notes = ""  # For the model, with the next message.
        self._view = View(self.screen, self.screen, brief=True)
        self._spinner = Spinner(self.screen)
        self._images = [read_image(path, self.env) for path in flags.image or ()]

    @property
    def session_id(self) -> str | None:
        """Of the stored conversation, if there is one yet."""
        if self.session and self.session.has_messages:
            return self.session.id if self.session.folder else None
        return self.spec.store.id if self.spec.store else None

    @property
    def model_label(self) -> str:
        """Raises `AgentError` if the provider cannot be used."""
        return resolve_endpoint(self.spec.config.provider, self.env).origin

    def set_provider(self, choice: ProviderChoice) -> None:
        resolve_endpoint(choice, self.env)
        if self.session:
            self.session.runtime.set_provider(choice)
        self.spec = replace(self.spec, config=self.spec.config._replace(provider=choice))

    def set_mode(self, name: str | None) -> None:
        if self.session:
            self.session.runtime.set_mode(name)
        self.spec = replace(self.spec, mode=name)

    def show(self, event: Event) -> None:
        self._view(LogEntry(event))

    def send(self, text: str) -> None:
        prompt = user_message(text, *self._images)
        if notes := self.pending_notes.strip():
            prompt = prompt._replace(parts=(*prompt.parts, Text(f"\n\n[{notes}]")))
        with self._interruptible() as cancel:
            turn = self._opened(cancel).send(prompt, cancel)
            self.pending_notes, self._images = "", []
            result = turn.wait()
            if result.interrupted:
                raise Cancelled
            if result.error:
                self.screen.problem(result.error)
            self.screen.line(format_usage(result.usage), "dim")

    def compact(self) -> None:
        with self._interruptible() as cancel:
            if not self._opened(cancel).compact(cancel):
                self.screen.line("The conversation is too short to gain from a summary.", "dim")

    def close(self) -> None:
        if self.session:
            self.session.close()

    def _opened(self, cancel: CancelToken) -> AgentSession:
        if not self.session:
            approver = TerminalApprover(self.screen, self.editor, self._view)
            self.session = open_session(
                self.spec,
                self.env,
                TurnJournals(self.flags.program, self.env, self._listen),
                approver=approver,
                hooks=[] if self.isolated else [self.undo],
                confirm_patch=approver.confirm_patch,
                cancel=cancel,
            )
        return self.session

    def _listen(self, entry: LogEntry) -> None:
        self._spinner(entry)
        self._view(entry)

    @contextmanager
    def _interruptible(self) -> Iterator[CancelToken]:
        """Ctrl-C ends the block and keeps the session. Any other signal ends the program."""
        cancel = CancelToken()
        try:
            with cancel_on_signals(cancel) as signals, self._spinner.spinning():
                try:
                    yield cancel
                except Cancelled:
                    self.screen.line("Interrupted. The conversation is kept.", "yellow")
        finally:
            raise_on_signals()
        if fatal := [number for number in signals if number != SIGINT]:
            raise Terminated(fatal[0])
