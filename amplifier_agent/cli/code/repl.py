"""A conversation with a person: what it carries from one turn to the next."""

import sys
from argparse import Namespace
from decimal import Decimal
from signal import SIGINT

from amplifier_agent.cli.checked_flags import checked_options
from amplifier_agent.cli.code.approver import TerminalApprover
from amplifier_agent.cli.code.editor import Editor
from amplifier_agent.cli.code.inputs import read_image
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.settings import base_request
from amplifier_agent.cli.code.spinner import Spinner
from amplifier_agent.cli.code.turns import Recorder, start_turn
from amplifier_agent.cli.code.view import View
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.core.cancel import CancelToken, raise_on_signals
from amplifier_agent.core.errors import AgentError, Terminated
from amplifier_agent.core.events import Event, MessageAdded, TurnEnded, TurnStarted
from amplifier_agent.core.messages import Message, Text, Usage, user_message
from amplifier_agent.engine.turn import Drive, Turn
from amplifier_agent.engine.undo import Changes


class Repl:
    def __init__(self, flags: Namespace) -> None:
        self.flags = flags
        self.request = base_request(flags)  # Commands such as /model change it.
        self.isolated = checked_options(flags).completed(self.request.env).isolates
        self.screen = Screen(sys.stdout)
        self.editor = Editor(self.screen)
        self.view = View(self.screen, self.screen, brief=True)
        self.consent = TerminalApprover(
            self.screen, self.editor, self.view, self.request.config.approval_patterns
        )
        self.changes = Changes()  # Of the last message.
        self.spent = Usage()
        self.news = ""  # For the model, with the next message.
        self._images = [read_image(path, self.request.env) for path in flags.image or ()]
        self._unstored: list[Message] | None = None  # The conversation, if the disk cannot have it.

    @property
    def session_id(self) -> str | None:
        return self.request.session.id if self.request.session else None

    def say(self, text: str) -> None:
        prompt = user_message(text, *self._images)
        if self.news:
            prompt = prompt._replace(parts=(*prompt.parts, Text(f"\n\n[{self.news.strip()}]")))
        self.take_turn(prompt, Turn.begin)

    def take_turn(self, prompt: Message | None, drive: Drive) -> None:
        """Ctrl-C ends the turn, and not the sitting."""
        cancel, spinner = CancelToken(), Spinner(self.screen)
        request = self.request._replace(
            prompt=prompt,
            ask=lambda question: self.consent.ask(question, cancel),
            history=self._unstored and list(self._unstored),
            max_cost=self._cost_left(),
            cancel=cancel,
        )

        def listen(event: Event) -> None:
            if isinstance(event, TurnStarted) and prompt:
                self.changes, self.news, self._images = Changes(), "", []
            for listener in (self._remember, self.changes, spinner, self.view):
                listener(event)

        def confirm(diff: str) -> bool:
            return self.consent.to_apply(diff, cancel)

        recorder = Recorder(self.flags.program, request.env, listen)
        signals = raise_on_signals()
        try:
            with spinner.turning():
                outcome = start_turn(self.flags, request, recorder, drive, confirm)
        except KeyboardInterrupt:
            if ending := [number for number in signals if number != SIGINT]:
                raise Terminated(ending[0]) from None
            self.screen.line("Interrupted. The conversation is kept.", "yellow")
            return
        finally:
            raise_on_signals()
        if outcome.error:
            self._cost_left()  # The engine knows only this turn's share of the limit.
            self.screen.problem(outcome.error)
        self.screen.line(format_usage(outcome.usage), "dim")

    def _remember(self, event: Event) -> None:
        match event:
            case TurnStarted(session_id, folder) if session := self.request.session:
                known = session._replace(id=session_id, start="resume") if folder else None
                self.request = self.request._replace(session=known)
                self._unstored = None if folder else []
            case MessageAdded(message) if self._unstored is not None:
                self._unstored.append(message)
            case TurnEnded(_, usage):
                self.spent = self.spent.plus(usage)

    def _cost_left(self) -> Decimal | None:
        """--max-cost is for the whole sitting."""
        limit: Decimal | None = self.flags.max_cost
        if limit is None:
            return None
        if self.spent.cost is None or self.spent.cost >= limit:
            problem = f"The cost limit of ${limit} leaves no room: {format_usage(self.spent)}."
            raise AgentError("limit_reached", problem, "Start again with --continue to go on.")
        return limit - self.spent.cost
