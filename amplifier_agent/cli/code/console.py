"""What the REPL needs of a terminal, and the version for terminals without escape codes."""

import os
import select
import sys
import termios
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from amplifier_agent.cli.code.screen import PROMPT, Screen
from amplifier_agent.cli.code.styled import Span, as_row, fit, plain, wrap
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import truncate_middle

_ECHOED_CHARACTERS = 2000


class Console(ABC):
    """Output is safe from any thread. All text is escaped here."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        # Offered each message that is sent during work. False: it has to wait for the prompt.
        self.steer: Callable[[str], bool] = lambda text: False
        self.cancel: CancelToken | None = None  # Of the work in progress.

    @property
    def columns(self) -> int:
        """The last column stays empty, since terminals differ on where the cursor goes after it."""
        return max(self.screen.size.columns - 1, 10)

    def line(self, text: str = "", style: str = "") -> None:
        """Wrapped at words. Later rows keep the indent of the first."""
        self.print(self.wrapped(text, style))

    def wrapped(self, text: str, style: str = "") -> list[str]:
        body = text.lstrip(" ")
        indent = (" " * (len(text) - len(body)), "")
        rows = wrap([(plain(body), style)], self.columns - len(indent[0]))
        return [self.as_row([indent, *row]) for row in rows]

    def row(self, text: str, style: str = "") -> None:
        """Truncated to the terminal's width."""
        self.print([self.fitted(text, style)])

    def fitted(self, text: str, style: str = "") -> str:
        return self.as_row([(fit(text, self.columns), style)])

    def verbatim(self, text: str, style: str = "") -> None:
        """Whole, with its spacing. The terminal wraps it."""
        self.print([self.as_row([(line, style)]) for line in plain(text).split("\n")])

    def as_row(self, spans: Sequence[Span]) -> str:
        return as_row(spans, self.screen.has_colour)

    def problem(self, error: AgentError) -> None:
        self.line(f"[error] {error.message}", "red")
        if error.remediation:
            self.line(error.remediation)

    def echo(self, message: str) -> None:
        text = plain(truncate_middle(message, _ECHOED_CHARACTERS))
        first, *others = wrap([(text, "bold")], self.columns - len(PROMPT))
        rows = [[(PROMPT, "bold green"), *first], *([(" " * len(PROMPT), ""), *r] for r in others)]
        self.print([self.as_row(row) for row in rows])

    def confirm(self, question: str, cancel: CancelToken) -> bool:
        """A yes-or-no question. Enter alone means no."""
        answers = ("", "y", "yes", "n", "no")
        answer = self.ask(question, cancel, lambda text: text.lower() in answers)
        return answer.lower().startswith("y")

    @contextmanager
    def working(self, cancel: CancelToken) -> Iterator[None]:
        """Inside the block, the keys that interrupt set `cancel`."""
        self.cancel = cancel
        try:
            yield
        finally:
            self.cancel = None
            self.end_reply()

    def opened(self) -> AbstractContextManager[object]:
        return nullcontext()

    @abstractmethod
    def print(self, rows: Sequence[str]) -> None:
        """Add rows from `as_row` to the scrollback."""

    @abstractmethod
    def add_to_reply(self, text: str) -> None: ...

    @abstractmethod
    def end_reply(self) -> None: ...

    @abstractmethod
    def read(self) -> str:
        """The next message. Raises `EOFError` when the user leaves."""

    @abstractmethod
    def ask(self, question: str, cancel: CancelToken, is_answer: Callable[[str], bool]) -> str:
        """Any other text, and all that was begun before the question, is a message."""

    @abstractmethod
    def pick(self, title: str, options: Sequence[str], cancel: CancelToken) -> int | None:
        """The index of the chosen option, if any."""


class PlainConsole(Console):
    """The system's own line editing is all there is, and replies stay as they were written."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self._messages: deque[str] = deque()

    def print(self, rows: Sequence[str]) -> None:
        for row in rows:
            self.screen.line(row)

    def add_to_reply(self, text: str) -> None:
        self.screen.write(text)

    def end_reply(self) -> None:
        self.screen.end_line()

    def read(self) -> str:
        self.line()
        if self._messages:
            self.echo(self._messages[0])
            return self._messages.popleft()
        typed_ahead = _has_input(0)
        self.screen.send(PROMPT)
        lines = [os.read(0, 65_536)]
        while lines[-1] and not typed_ahead and _has_input(0.02):  # The rest of a paste.
            lines.append(os.read(0, 65_536))
        if not lines[0]:
            raise EOFError
        return b"".join(lines).decode(errors="replace").strip()

    def ask(self, question: str, cancel: CancelToken, is_answer: Callable[[str], bool]) -> str:
        text = _take_typed_ahead()
        while True:
            if text and not self.steer(text):
                self._messages.append(text)
            self.screen.end_line()
            self.screen.send(f"  {plain(question)}: ")
            while not _has_input(0.1):
                cancel.check()
            if is_answer(text := os.read(0, 65_536).decode(errors="replace").strip()):
                return text

    def pick(self, title: str, options: Sequence[str], cancel: CancelToken) -> int | None:
        numbers = [str(n + 1) for n in range(len(options))]
        self.line(title)
        for number, option in zip(numbers, options, strict=True):
            self.row(f"  {number}. {option}")
        answer = self.ask("Number, or Enter for none", cancel, ["", *numbers].__contains__)
        return int(answer) - 1 if answer else None


def _has_input(seconds: float) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _take_typed_ahead() -> str:
    """With an unfinished line, which the terminal gives up only outside its line mode."""
    with suppress(termios.error):
        usual, modes = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
        modes[3] &= ~termios.ICANON
        modes[6][termios.VMIN] = modes[6][termios.VTIME] = 0
        termios.tcsetattr(0, termios.TCSANOW, modes)
        try:
            return os.read(0, 65_536).decode(errors="replace").strip("\0 \n")
        finally:
            termios.tcsetattr(0, termios.TCSANOW, usual)
    return ""
