"""The terminal's input, as keys and pastes."""

import codecs
import os
import re
import select
import signal
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.core.cancel import CancelToken

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(r"[^\x00-\x1f\x7f]+|\r\n|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[^[O]|[^\x1b]", re.S)
_NAMES = {
    key: name
    for name, keys in {
        "enter": ("\r", "\n", "\r\n"),
        "new line": ("\x1b\r", "\x1b\n"),
        "tab": ("\t",),
        "end of input": ("\x04",),
        "left": ("\x1b[D", "\x1bOD", "\x02"),
        "right": ("\x1b[C", "\x1bOC", "\x06"),
        "up": ("\x1b[A", "\x1bOA", "\x10"),
        "down": ("\x1b[B", "\x1bOB", "\x0e"),
        "word left": ("\x1bb", "\x1b[1;5D", "\x1b[1;3D"),
        "word right": ("\x1bf", "\x1b[1;5C", "\x1b[1;3C"),
        "home": ("\x01", "\x1b[H", "\x1bOH", "\x1b[1~", "\x1b[7~"),
        "end": ("\x05", "\x1b[F", "\x1bOF", "\x1b[4~", "\x1b[8~"),
        "cut left": ("\x7f", "\x08"),
        "cut right": ("\x1b[3~",),
        "cut word left": ("\x17", "\x1b\x7f"),
        "cut word right": ("\x1bd",),
        "cut home": ("\x15",),
        "cut end": ("\x0b",),
        "restore": ("\x19",),
        "clear screen": ("\x0c",),
    }.items()
    for key in keys
}


class Key(NamedTuple):
    name: str  # "text", "resumed", one of `_NAMES`, or empty for a key that means nothing here.
    text: str = ""


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._unread = ""
        self._typed_ahead = False
        self._resumed = False

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Keys come one by one and unechoed, also while the agent works. Ctrl-C stays a signal."""
        usual = termios.tcgetattr(0)

        def give_back() -> None:
            self._screen.send("\x1b[?2004l")
            with suppress(termios.error):  # The terminal may have been closed.
                termios.tcsetattr(0, termios.TCSANOW, usual)

        def suspend(number: int, frame: object) -> None:
            give_back()
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, suspend)
            self._take()
            self._resumed = True

        try:
            signal.signal(signal.SIGTSTP, suspend)
            self._take()
            yield
        finally:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            give_back()

    def _take(self) -> None:
        """Done again before each line, since a command may have reset the terminal."""
        with suppress(termios.error):
            modes = termios.tcgetattr(0)
            modes[0] &= ~termios.ICRNL
            modes[3] &= ~(termios.ICANON | termios.ECHO | termios.IEXTEN)
            modes[3] |= termios.ISIG
            modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
            termios.tcsetattr(0, termios.TCSANOW, modes)
        self._screen.send("\x1b[?2004h")  # Pastes come between marks.

    @property
    def has_more(self) -> bool:
        return bool(self._unread)

    def begin_line(self, keep_typed_ahead: bool) -> None:
        self._take()
        if not keep_typed_ahead:
            with suppress(termios.error):
                termios.tcflush(0, termios.TCIFLUSH)
            self._unread = ""
        # What is waiting now came at no known speed, so it cannot be told to be a paste.
        self._typed_ahead = self._fill(0) or self.has_more
        self._resumed = False

    def read(self, cancel: CancelToken) -> Key:
        """Raises `EOFError` once the terminal is gone."""
        while not self._unread:
            self._typed_ahead = False
            if self._resumed:
                self._resumed = False
                return Key("resumed")
            cancel.check()
            self._fill(0.1)
        while not (found := _KEY.match(self._unread)):
            if not self._fill(0.1):  # No sequence after all, but the Escape key.
                self._unread = self._unread[1:]
                return Key("")
        key, self._unread = found[0], self._unread[found.end() :]
        if key == _PASTE_START:
            return Key("text", self._paste())
        name = _NAMES.get(key, "")
        if name in ("enter", "tab") and self._is_unmarked_paste():
            return Key("text", "\t" if name == "tab" else "\n")
        return Key(name) if name or key[0] < " " else Key("text", key)

    def _is_unmarked_paste(self) -> bool:
        """Some terminals do not mark pastes, but nobody types on within the same instant."""
        return not self._typed_ahead and self._unread[:1] not in ("", "\x04")

    def _paste(self) -> str:
        pieces = []
        while _PASTE_END not in self._unread:
            keep = len(_PASTE_END)  # The mark may come in two parts.
            pieces.append(self._unread[:-keep])
            self._unread = self._unread[-keep:]
            if not self._fill(5):
                break
        last, _, self._unread = self._unread.partition(_PASTE_END)
        return re.sub(r"\r\n?", "\n", "".join([*pieces, last]))

    def _fill(self, seconds: float) -> bool:
        if not select.select([0], [], [], seconds)[0]:
            return False
        try:
            data = os.read(0, 65_536)
        except OSError:
            data = b""
        if not data:
            raise EOFError
        self._unread += self._decode(data)
        return True
