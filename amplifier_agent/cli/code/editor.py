"""Reading a person's message.

Python's `readline` is no help: some builds lack it, and those on libedit cut a paste into lines.
"""

import os
import select
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from amplifier_agent.cli.code.draft import Draft
from amplifier_agent.cli.code.keyboard import Key, Keyboard
from amplifier_agent.cli.code.screen import Screen, advance
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.text import printable

Words = Callable[[], Iterable[str]]


class Editor:
    """Where output is no capable terminal, the system's own line editing is all there is."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._keyboard = Keyboard(screen)
        self._rows: list[str] = []  # As they stand on the screen.
        self._cursor = (0, 0)  # Its row among them, and its column.

    @contextmanager
    def open(self) -> Iterator[None]:
        with self._keyboard.taken() if self._screen.is_terminal else nullcontext():
            yield

    def message(self, prompt: str, history: Sequence[str], words: Words) -> str:
        """Raises `EOFError` for Ctrl-D. Tab completes `words`."""
        if self._screen.is_terminal:
            self._keyboard.begin_line(keep_typed_ahead=True)
            return self._edit(prompt, Draft(history, words), CancelToken())
        typed_ahead = _is_waiting()
        self._screen.send(prompt)
        lines = [os.read(0, 65_536)]
        while lines[-1] and not typed_ahead and _is_waiting():  # The rest of a paste.
            lines.append(os.read(0, 65_536))
        if not lines[0]:
            raise EOFError
        return b"".join(lines).decode(errors="replace")

    def answer(self, prompt: str, cancel: CancelToken) -> str:
        """Safe on any thread. What was typed before the question is no answer to it."""
        if not self._screen.is_terminal:
            from amplifier_agent.cli.prompting import read_answer

            return read_answer(prompt, cancel)
        try:
            self._keyboard.begin_line(keep_typed_ahead=False)
            return self._edit(prompt, Draft((), list), cancel).strip()
        except EOFError:
            return ""

    def _edit(self, prompt: str, draft: Draft, cancel: CancelToken) -> str:
        self._rows, self._cursor = [], (0, 0)
        try:
            self._draw(prompt, draft)
            while self._press(self._keyboard.read(cancel), draft):
                if not self._keyboard.has_more:
                    self._draw(prompt, draft)
            return draft.text
        finally:
            draft.cursor = len(draft.text)
            self._draw(prompt, draft, whole=True)
            self._screen.send("\n")

    def _press(self, key: Key, draft: Draft) -> bool:
        """False once the message is finished."""
        if key.name == "enter":
            if not draft.text[: draft.cursor].endswith("\\"):
                return False
            draft.press(Key("cut left"))
            draft.press(Key("new line"))
        elif key.name == "end of input":
            if not draft.text:
                raise EOFError
            draft.press(Key("cut right"))
        elif key.name in ("clear screen", "resumed"):
            self._screen.send("\x1b[H\x1b[2J" if key.name == "clear screen" else "\r")
            self._rows, self._cursor = [], (0, 0)
        else:
            draft.press(key)
        return True

    def _draw(self, prompt: str, draft: Draft, whole: bool = False) -> None:
        columns, lines = self._screen.size
        # The last column stays empty, since terminals differ on where the cursor goes after it.
        width, height = max(columns - 1, 2), max(lines - 1, 1)
        indent = "\n" + " " * min(len(prompt), width // 4)

        def lay_out(text: str) -> list[str]:
            shown = printable(text).replace("\t", "    ").replace("\n", indent)
            return [row for line in (prompt + shown).split("\n") for row in _wrap(line, width)]

        rows, before = lay_out(draft.text), lay_out(draft.text[: draft.cursor])
        row, column = len(before) - 1, advance(0, before[-1])
        if not whole:  # The cursor cannot go back to rows that have scrolled away.
            first = max(row + 1 - height, 0)
            rows, row = rows[first : first + height], row - first
        self._screen.send(self._change_to(rows, (row, column)))
        self._rows, self._cursor = rows, (row, column)

    def _change_to(self, rows: list[str], cursor: tuple[int, int]) -> str:
        old, new = "\n".join(self._rows), "\n".join(rows)
        if new.startswith(old) and (self._cursor, cursor) == (_end(self._rows), _end(rows)):
            return new[len(old) :]  # Plain typing.
        to_start = _move(self._cursor[0], 0)
        return f"{to_start}\x1b[J{new}{_move(len(rows) - 1 - cursor[0], cursor[1])}"


def _is_waiting() -> bool:
    return bool(select.select([0], [], [], 0.02)[0])


def _wrap(line: str, width: int) -> list[str]:
    if line.isascii():
        return [line[start : start + width] for start in range(0, len(line) or 1, width)]
    rows, column = [""], 0
    for character in line:
        if (column := advance(column, character)) > width:
            rows.append("")
            column = advance(0, character)
        rows[-1] += character
    return rows


def _end(rows: list[str]) -> tuple[int, int]:
    return (len(rows) - 1, advance(0, rows[-1])) if rows else (0, 0)


def _move(rows_up: int, column: int) -> str:
    return "\r" + f"\x1b[{rows_up}A" * bool(rows_up) + f"\x1b[{column}C" * bool(column)
