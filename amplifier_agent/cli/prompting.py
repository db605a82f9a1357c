"""Asking the person at the terminal whether a call may run."""

import os
import select
import sys
import termios
from contextlib import suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.text import printable
from amplifier_agent.engine.approval import ALLOW, DENY, ApprovalRequest, Approver, Decision


def plain_approver() -> Approver | None:
    """None without a terminal."""
    return _ask if sys.stdin.isatty() else None


def _ask(request: ApprovalRequest, cancel: CancelToken) -> Decision:
    question = request.question
    detail = "".join(f"    {line}\n" for line in question.detail.split("\n") if question.detail)
    prompt = f"\n{question.summary}\n{detail}Allow {question.tool}? [y/N] "
    return ALLOW if read_answer(printable(prompt), cancel).lower() in ("y", "yes") else DENY


def read_answer(prompt: str, cancel: CancelToken) -> str:
    """A line from the terminal. Unlike `input`, it works on any thread and can be cancelled."""
    with suppress(termios.error):  # What was typed before the question is no answer to it.
        termios.tcflush(0, termios.TCIFLUSH)
    print(prompt, end="", file=sys.stderr, flush=True)
    while not select.select([0], [], [], 0.1)[0]:
        cancel.check()
    return os.read(0, 4096).decode(errors="replace").strip()
