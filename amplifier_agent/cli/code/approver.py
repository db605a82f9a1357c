"""Showing an approval request in the REPL, and reading the answer."""

import re
from typing import TYPE_CHECKING

from amplifier_agent.cli.code.console import Console
from amplifier_agent.cli.code.conversation_view import ConversationView
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.approval import ALLOW, DENY, ApprovalRequest, Decision

if TYPE_CHECKING:
    from amplifier_agent.environments.patches.patch import Patch

_DECLINE = re.compile(r"(?:no?(?:[\s,:.]+(.*))?)?", re.IGNORECASE | re.DOTALL)


class TerminalApprover:
    """Nothing is truncated: a person must see all that they agree to."""

    def __init__(self, console: Console, view: ConversationView) -> None:
        self._console = console
        self._view = view

    def __call__(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        console, question = self._console, request.question
        console.line(f"  {question.summary}", "bold")
        if request.kind == "edit":
            self._view.show_diff(question.detail)
        elif question.detail:
            console.verbatim("    " + question.detail.replace("\n", "\n    "))
        if request.kind == "mcp_server":
            is_allowed = console.confirm("Allow in this conversation? [y]es, [n]o", cancel)
            return ALLOW if is_allowed else DENY
        prompt, choices = "Allow? [y]es, [n]o [reason]", {"y": ALLOW, "yes": ALLOW}
        if request.always_scope:
            prompt += f", [a]lways for {one_line(request.always_scope, 200)}"
            choices |= dict.fromkeys(("a", "always"), Decision("always"))
        answer = console.ask(
            prompt, cancel, lambda text: text.lower() in choices or bool(_DECLINE.fullmatch(text))
        )
        if declined := _DECLINE.fullmatch(answer):
            return Decision("deny", declined[1] or "", skips_rest=True)
        if request.kind == "edit":
            self._view.approved_diffs.append(question.detail)
        return choices[answer.lower()]

    def confirm_patch(self, patch: "Patch", cancel: CancelToken) -> bool:
        from amplifier_agent.environments.patches.diffing import as_diff

        self._view.show_diff(as_diff(patch).decode(errors="replace").removesuffix("\n"))
        return self._console.confirm("Apply? [y]es, [n]ot yet", cancel)
