"""Asking before a call runs, and remembering an "always"."""

from collections.abc import Sequence

from amplifier_agent.cli.code.editor import Editor
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.view import View, diff_style
from amplifier_agent.cli.formatting import FILE_TOOLS
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.text import one_line
from amplifier_agent.tools.base import Question


class TerminalApprover:
    def __init__(self, screen: Screen, editor: Editor, view: View, guarded: Sequence[str]) -> None:
        self._screen = screen
        self._editor = editor
        self._view = view
        self._guarded = guarded  # Commands with these words are asked about every time.
        self._always: set[str] = set()
        self._servers: dict[Question, bool] = {}

    def ask(self, question: Question, cancel: CancelToken) -> bool:
        if question.is_command and any(word in question.detail for word in self._guarded if word):
            return self._put(question, "Allow? [y]es, [n]o", cancel) == "yes"
        if question.is_command and question.tool.startswith("mcp_"):
            return self._may_start(question, cancel)
        kind = "file changes" if question.tool in FILE_TOOLS else question.tool
        if kind in self._always:
            return True
        prompt = f"Allow? [y]es, [n]o, [a]lways for {one_line(kind, 64)}"
        answer = self._put(question, prompt, cancel, "always")
        if answer == "always":
            self._always.add(kind)
        return answer != "no"

    def to_apply(self, diff: str, cancel: CancelToken) -> bool:
        """Whether a sandbox's changes are to come into the project."""
        with self._screen.lock:
            self._show(diff.removesuffix("\n"), is_diff=True)
            return self._choose("Apply? [y]es, [n]ot yet", cancel) == "yes"

    def _may_start(self, server: Question, cancel: CancelToken) -> bool:
        """Servers start anew with each message. An answer holds until the declaration changes."""
        if server not in self._servers:
            prompt = "Allow in this conversation? [y]es, [n]o"
            self._servers[server] = self._put(server, prompt, cancel) == "yes"
        return self._servers[server]

    def _put(self, question: Question, prompt: str, cancel: CancelToken, *more: str) -> str:
        is_change = question.tool in FILE_TOOLS
        with self._screen.lock:
            self._screen.line(f"  {question.summary}", "bold")
            self._show(question.detail, is_change)
            answer = self._choose(prompt, cancel, *more)
        if is_change and answer != "no":
            self._view.approved_diffs.append(question.detail)
        return answer

    def _show(self, detail: str, is_diff: bool) -> None:
        """Nothing is cut: a person must see all that they agree to."""
        for line in detail.split("\n") if detail else ():
            self._screen.line(f"    {line}", diff_style(line) if is_diff else "")

    def _choose(self, prompt: str, cancel: CancelToken, *more: str) -> str:
        """The word that was typed, whole or as its first letter. No answer means "no"."""
        while True:
            typed = self._editor.answer(f"  {prompt}: ", cancel).lower() or "no"
            for word in ("yes", "no", *more):
                if typed in (word, word[0]):
                    return word
