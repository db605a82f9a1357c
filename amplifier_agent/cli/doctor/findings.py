"""A check yields findings. Whatever it raises is a failure.

Each check imports what it tests, so that a damaged module fails only that check.
"""

from collections.abc import Callable, Iterator, Mapping

from amplifier_agent.core.errors import AgentError

OK, INFO, FAIL = " OK ", "INFO", "FAIL"

Env = Mapping[str, str]
Finding = tuple[str, str]  # OK, INFO or FAIL, and what was found.
Findings = Iterator[Finding]
Check = Callable[[Env], Findings]


def explain(error: Exception) -> str:
    if not isinstance(error, AgentError | OSError):
        return f"{type(error).__name__}: {error}"
    failure = AgentError.wrap(error)
    return f"{failure.message.rstrip('.')}. {failure.remediation or ''}"
