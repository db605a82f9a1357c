"""Asking before a call runs, and remembering an "always"."""

from collections.abc import Sequence

from amplifier_agent.cli.code.editor import Editor
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.view import View, diff_style
from amplifier_agent.cli.wording import FILE_TOOLS
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.text import one_line
from amplifier_agent.tools.base import Question


class Consent:
    def __init__(self, screen: Screen, editor: Editor, view: View, guarded: Sequence[str]) -> None:
        self.always: set[str] = set()
        self._screen = screen
        self._editor = editor
        self._view = view
        self._guarded = guarded  # Commands with these words are asked about every time.

    def ask(self, question: Question, cancel: CancelToken) -> bool:
        is_change = question.tool in FILE_TOOLS
        kind = "file changes" if is_change else one_line(question.tool, 40)
        guarded = question.is_command and any(w in question.detail for w in self._guarded if w)
        if kind in self.always and not guarded:
            return True
        choices = "[y]es, [n]o" if guarded else f"[y]es, [n]o, [a]lways for {kind}"
        answers = ("y", "yes", "n", "no", "", *(() if guarded else ("a", "always")))
        with self._screen.lock:
            self._screen.line(f"  {question.summary}", "bold")
            # Nothing is cut: a person must see all that they agree to.
            for line in question.detail.split("\n") if question.detail else ():
                self._screen.line(f"    {line}", diff_style(line) if is_change else "")
            answer = "?"
            while answer not in answers:
                answer = self._editor.answer(f"  Allow? {choices}: ", cancel).lower()
        if answer.startswith("a"):
            self.always.add(kind)
        allowed = answer.startswith(("y", "a"))
        self._view.approved_diff = question.detail if allowed else ""
        return allowed

    def to_apply(self, diff: str, cancel: CancelToken) -> bool:
        """Whether a sandbox's changes are to come into the project."""
        with self._screen.lock:
            for line in diff.removesuffix("\n").split("\n"):
                self._screen.line(f"    {line}".removesuffix("\r"), diff_style(line))
            answer = ""
            while answer not in ("y", "yes", "n", "no"):
                answer = self._editor.answer("  Apply? [y]es, [n]ot yet: ", cancel).lower()
        return answer.startswith("y")
