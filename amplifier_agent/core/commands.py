"""Run another program to completion, and turn its failures into errors."""

from collections.abc import Mapping, Sequence
from typing import Literal

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.files import StrPath
from amplifier_agent.core.pipes import ProcessResult
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.text import truncate_middle

FailureKind = Literal["not_started", "timeout", "failed"]


class CommandError(AgentError):
    """`reason` is the message without the caller's prefix."""

    def __init__(self, kind: FailureKind, failure: str, reason: str) -> None:
        super().__init__("runtime", f"{failure}: {reason}")
        self.kind = kind
        self.reason = reason


def run_command(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float,
    cwd: StrPath | None = None,
    cancel: CancelToken | None = None,
    stdin: bytes = b"",
    failure: str = "",
    check: bool = True,
    limit: int = 16 << 20,
    merge_stderr: bool = False,
    supervise: bool = True,
) -> ProcessResult:
    """Raises `CommandError`, with `failure` opening its message, or `Cancelled`.

    A program that cannot start or times out is always an error, and a nonzero exit status is one
    if `check` is set. `limit` bounds the bytes kept of each stream. See `ProcessManager` for
    `supervise`.
    """
    failure = failure or f"{argv[0]} failed"
    try:
        with ProcessManager(supervise=supervise) as processes:
            result = processes.run(
                argv,
                env=env,
                cwd=cwd,
                timeout=timeout,
                cancel=cancel,
                stdin=stdin,
                limit=limit,
                merge_stderr=merge_stderr,
            )
    except OSError as error:
        missing = isinstance(error, FileNotFoundError) and error.filename == argv[0]
        reason = f"{argv[0]} is not installed." if missing else describe_os_error(error)
        raise CommandError("not_started", failure, reason) from error
    if result.timed_out:
        raise CommandError("timeout", failure, f"timed out after {timeout:g} seconds.")
    if check and result.status:
        output = result.stdout if merge_stderr else result.stderr
        reason = error_summary(output.text()) or f"exit status {result.status}"
        raise CommandError("failed", failure, reason)
    return result


def error_summary(output: str) -> str:
    """A failed program's output, truncated. Of a Python traceback, only the last line is kept."""
    output = output.strip()
    crashed = "Traceback (most recent call last)" in output
    return output.splitlines()[-1] if crashed else truncate_middle(output, 2000)
