"""A message that is being written: its text, its cursor, and what keys do to them."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from amplifier_agent.cli.code.keyboard import Key


class Draft:
    def __init__(self, history: Sequence[str], words: Callable[[], Iterable[str]]) -> None:
        self.text = ""
        self.cursor = 0
        self._versions = [*history, ""]
        self._version = len(history)
        self._words = words
        self._cut = ""

    def press(self, key: Key) -> None:
        if key.name == "text":
            self._insert(key.text)
        elif key.name == "new line":
            self._insert("\n")
        elif key.name == "restore":
            self._insert(self._cut)
        elif key.name == "tab":
            self._complete()
        elif key.name in ("up", "down"):
            self._go(-1 if key.name == "up" else 1)
        elif key.name.startswith("cut "):
            start, end = sorted((self.cursor, self._target(key.name[4:])))
            if end - start > 1:
                self._cut = self.text[start:end]
            self.text, self.cursor = self.text[:start] + self.text[end:], start
        else:
            self.cursor = self._target(key.name)

    def _insert(self, text: str) -> None:
        self.text = self.text[: self.cursor] + text + self.text[self.cursor :]
        self.cursor += len(text)

    def _target(self, motion: str) -> int:
        before, after = self.text[: self.cursor], self.text[self.cursor :]
        distances: dict[str, Callable[[], int]] = {
            "left": lambda: -bool(before),
            "right": lambda: bool(after),
            "home": lambda: -len(before.rpartition("\n")[2]),
            "end": lambda: len(after.partition("\n")[0]),
            "word left": lambda: -_word_length(before[::-1]),
            "word right": lambda: _word_length(after),
        }
        return self.cursor + distances[motion]() if motion in distances else self.cursor

    def _go(self, step: int) -> None:
        """To the next line up or down; past the last one, through the history."""
        start, end = self._target("home"), self._target("end")
        column = self.cursor - start
        if (start > 0) if step < 0 else (end < len(self.text)):
            self.cursor = start - 1 if step < 0 else end + 1
            self.cursor = min(self._target("home") + column, self._target("end"))
        elif 0 <= self._version + step < len(self._versions):
            self._versions[self._version] = self.text
            self._version += step
            self.text = self._versions[self._version]
            self.cursor = len(self.text)

    def _complete(self) -> None:
        begun = self.text[: self.cursor]
        if not begun.startswith("/"):
            self._insert("\t")
        elif fitting := [f"{word} " for word in self._words() if word.startswith(begun)]:
            shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*fitting, strict=False))
            self._insert("".join(letters[0] for letters in shared)[len(begun) :])


def _word_length(text: str) -> int:
    found = re.match(r"\s*\S+", text)
    return found.end() if found else len(text)
