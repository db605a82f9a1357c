"""Whether a call may run."""

import re
import threading
from collections.abc import Sequence

from amplifier_agent.engine.request import Ask
from amplifier_agent.tools.base import Question


class Approval:
    def __init__(self, mode: str, patterns: Sequence[str], ask: Ask | None) -> None:
        self._mode = mode
        self._patterns = [_evenly_spaced(pattern) for pattern in patterns if pattern]
        self._ask = ask
        self._one_at_a_time = threading.Lock()

    @property
    def allows_all(self) -> bool:
        return self._mode == "yes" and not self._patterns

    def allows(self, question: Question) -> bool:
        if self._mode == "no":
            return False
        command = _evenly_spaced(question.detail) if question.is_command else ""
        guarded = any(pattern in command for pattern in self._patterns)
        if self._mode == "yes" and not guarded:
            return True
        with self._one_at_a_time:
            return bool(self._ask and self._ask(question))


def _evenly_spaced(text: str) -> str:
    return re.sub(r"(?:\s|\\\n)+", " ", text)
