"""Detecting a model that repeats a failing call and gets nowhere."""

import re
from collections import Counter

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.messages import Message, Text, ToolCall

WARN_AFTER = 3
STOP_AFTER = 10
# The name of a saved log and a duration differ each time, and are no sign of progress.
_INCIDENTAL = re.compile(
    r"\[The output was .*\]|\b\d{1,9}\.\d{1,9} ?(?:s|ms|sec|seconds)\b|\b\d{1,9} ?ms\b"
)


class RepetitionGuard:
    """Counts the replies in which a call failed with the same result.

    Any call or result that is new counts as progress, and restarts the counts.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._failures: Counter[tuple[str, int]] = Counter()
        self._in_this_reply: set[int] = set()

    def observe(self, call: ToolCall, result: Message) -> Message:
        """The result, with a warning if one is due."""
        text = _INCIDENTAL.sub("", result.text)
        outcome = hash((call.name, dumps(call.arguments), text))
        if outcome not in self._seen:
            self._seen.add(outcome)
            self._failures.clear()
        if not result.is_error or outcome in self._in_this_reply:
            return result
        self._in_this_reply.add(outcome)
        self._failures[call.name, outcome] += 1
        if (count := self._failures[call.name, outcome]) < WARN_AFTER:
            return result
        warning = (
            f"\n[This call has failed the same way {count} times, and the turn ends at "
            f"{STOP_AFTER}. Try something else, or say what blocks you. To wait for something, "
            "loop inside one command.]"
        )
        return result._replace(parts=(Text(result.text + warning), *result.images))

    def end_reply(self) -> None:
        """Raises `AgentError` if the model has ignored the warnings."""
        self._in_this_reply.clear()
        for (name, _), count in self._failures.items():
            if count >= STOP_AFTER:
                raise AgentError(
                    "provider_error",
                    f"The model repeated a failing {name} call {count} times without progress.",
                    "Resume the session with a hint, or use another model.",
                )
