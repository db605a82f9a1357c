"""Showing an approval request in the REPL, and reading the answer."""

from amplifier_agent.cli.code.editor import Editor
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.view import View, diff_style
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.approval import ALLOW, DENY, ApprovalRequest, Decision


class TerminalApprover:
    def __init__(self, screen: Screen, editor: Editor, view: View) -> None:
        self._screen = screen
        self._editor = editor
        self._view = view

    def __call__(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        question, is_edit = request.question, request.kind == "edit"
        prompt, more = "Allow? [y]es, [n]o", []
        if request.kind == "mcp_server":
            prompt = "Allow in this conversation? [y]es, [n]o"
        elif request.always_scope:
            prompt += f", [a]lways for {one_line(request.always_scope, 64)}"
            more = ["always"]
        with self._screen.lock:
            self._screen.line(f"  {question.summary}", "bold")
            self._show(question.detail, is_edit)
            answer = self._choose(prompt, cancel, *more)
        if is_edit and answer != "no":
            self._view.approved_diffs.append(question.detail)
        return {"yes": ALLOW, "no": DENY, "always": Decision("always")}[answer]

    def confirm_patch(self, diff: str, cancel: CancelToken) -> bool:
        with self._screen.lock:
            self._show(diff.removesuffix("\n"), is_diff=True)
            return self._choose("Apply? [y]es, [n]ot yet", cancel) == "yes"

    def _show(self, detail: str, is_diff: bool) -> None:
        """Nothing is truncated: a person must see all that they agree to."""
        for line in detail.split("\n") if detail else ():
            self._screen.line(f"    {line}", diff_style(line) if is_diff else "")

    def _choose(self, prompt: str, cancel: CancelToken, *more: str) -> str:
        """The word that was typed, whole or as its first letter. No answer means "no"."""
        while True:
            typed = self._editor.answer(f"  {prompt}: ", cancel).lower() or "no"
            for word in ("yes", "no", *more):
                if typed in (word, word[0]):
                    return word
