"""Running a program on the host for a twin, with failures reported as twin errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from amplifier_agent.core.commands import CommandError, run_command
from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.records import Env

_CODES = {"not_started": "twin_unavailable", "timeout": "twin_timeout", "failed": "twin_failed"}


@contextmanager
def as_twin_errors() -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        raise AgentError(_CODES[error.kind], error.message) from error


def run_on_host(failure: str, argv: Sequence[str], env: Env, timeout: float, **options: Any) -> str:
    """Returns the program's output. `failure` and `options` are those of `run_command`."""
    with as_twin_errors():
        return run_command(argv, env=env, timeout=timeout, failure=failure, **options).stdout.text()
