"""The last word on an exception that no command handled."""

import os
import sys
from contextlib import suppress

from amplifier_agent.core.errors import AgentError, Terminated
from amplifier_agent.core.text import printable


def report(error: BaseException) -> int:
    """Say what happened on stderr, and return the exit status."""
    status, text = _describe(error)
    with suppress(OSError):
        sys.stdout.flush()
    with suppress(OSError):
        sys.stderr.write(printable(text))
        sys.stderr.flush()
    return status


def _describe(error: BaseException) -> tuple[int, str]:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0, ""
        return 1, f"{error.code}\n"
    if isinstance(error, KeyboardInterrupt):
        status = 128 + error.signal if isinstance(error, Terminated) else 130
        return status, "\n[info] Interrupted\n"
    if isinstance(error, BrokenPipeError):
        return 141, ""
    failure = AgentError.wrap(error)
    text = f"[error] {failure.message}\n"
    if failure.remediation:
        text += f"{failure.remediation}\n"
    if os.environ.get("AMPLIFIER_AGENT_TRACEBACK"):
        import traceback

        text += "".join(traceback.format_exception(error))
    return failure.exit_status, text
