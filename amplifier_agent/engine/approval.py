"""The one policy that decides whether a call may run."""

import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.tools.base import Question, ToolKind


class ApprovalRequest(NamedTuple):
    question: Question
    kind: ToolKind | Literal["mcp_server"]  # "mcp_server": starting one that the project declares.
    call_id: str = ""
    always_scope: str = ""  # What the answer "always" would allow. Empty: it is not on offer.
    is_contained: bool = False  # The call cannot have an effect outside a sandbox.


class Decision(NamedTuple):
    answer: Literal["once", "always", "deny"]
    reason: str = ""  # For the model.
    skips_rest: bool = False  # With "deny": the reply's remaining calls do not run either.


ALLOW, DENY = Decision("once"), Decision("deny")

# Called on any thread, one request at a time. It must return or raise once the token is set.
Approver = Callable[[ApprovalRequest, CancelToken], Decision]


class ApprovalPolicy:
    """Without an `approver` nobody can be asked, so whatever needs a person is denied."""

    def __init__(self, mode: str, patterns: Sequence[str], approver: Approver | None) -> None:
        self._mode = mode
        self._patterns = [_normalize_spaces(pattern) for pattern in patterns if pattern]
        self._approver = approver
        self._remembered: dict[Hashable, Decision] = {}
        self._asking = threading.Lock()

    @property
    def allows_all(self) -> bool:
        return self._mode == "yes" and not self._patterns

    def decide(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        question = request.question
        command = _normalize_spaces(question.detail) if question.is_command else ""
        is_guarded = any(pattern in command for pattern in self._patterns)
        is_implied = self._mode == "yes" or (self._mode == "prompt" and request.is_contained)
        if is_implied and not is_guarded:
            return ALLOW
        if self._mode == "no" or not self._approver:
            return DENY
        with self._asking:
            cancel.check()
            if is_guarded:  # Asked every time, whatever was allowed before.
                return self._approver(request, cancel)
            if request.kind == "mcp_server":  # Either answer holds until its declaration changes.
                if question not in self._remembered:
                    self._remembered[question] = self._approver(request, cancel)
                return self._remembered[question]
            scope = "file changes" if request.kind == "edit" else question.tool
            if scope in self._remembered:
                return ALLOW
            decision = self._approver(request._replace(always_scope=scope), cancel)
            if decision.answer == "always":
                self._remembered[scope] = decision
            return decision


def _normalize_spaces(text: str) -> str:
    return re.sub(r"(?:\s|\\\n)+", " ", text)
