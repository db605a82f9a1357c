"""Running a check or a reviewer."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from amplifier_agent.awm.values import omit_empty
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.program import archive_path

# Half from each end of the output. With its note, an excerpt fits awm.v1's 2,000 characters.
EXCERPT_BYTES = 1940
MAX_VARIABLE_BYTES = 120_000  # Linux starts no program with a variable of 128 KiB.


class Invocation(NamedTuple):
    argv: Sequence[str]
    cwd: str  # From the project's root.
    env: Mapping[str, str]  # On top of the runner's own environment.
    timeout: int

    def with_variables(self, **variables: object) -> "Invocation":
        """Adds AWM_<NAME> for each, as JSON where it is not a string.

        AWM_EXECUTABLE comes with them, so that a script finds us when we are not on PATH.
        """
        env = dict(self.env)
        for name, value in (variables | omit_empty(EXECUTABLE=_executable())).items():
            text = value if isinstance(value, str) else dumps(value)
            # Not JSON on purpose: a script must fail on it, not continue with part of a list.
            env[f"AWM_{name}"] = text if len(text) <= MAX_VARIABLE_BYTES else "too-long"
        return self._replace(env=env)


class InvocationResult(NamedTuple):
    exit_code: int | None  # None where it did not start or timed out.
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False

    def report(self) -> Json:
        code = {} if self.exit_code is None else {"exit_code": self.exit_code}
        return code | omit_empty(
            stdout_excerpt=self.stdout.strip(), stderr_excerpt=self.stderr.strip()
        )


Runner = Callable[[Invocation], InvocationResult]


class LocalRunner:
    """Runs on this machine. Nothing that a command started outlives it."""

    def __init__(self, root: str, env: Mapping[str, str]) -> None:
        self.root = root
        self.env = env

    def __call__(self, command: Invocation) -> InvocationResult:
        from amplifier_agent.core.processes import ProcessManager

        folder = os.path.normpath(os.path.join(self.root, command.cwd))
        env = {**self.env, "PWD": folder, **command.env}
        try:
            with ProcessManager() as children:
                ran = children.run(
                    command.argv, env=env, cwd=folder, timeout=command.timeout, limit=EXCERPT_BYTES
                )
        except OSError as error:
            return InvocationResult(
                None, stderr=f"Could not start. {describe_os_error(error)}"[:EXCERPT_BYTES]
            )
        status = None if ran.timed_out else ran.status
        return InvocationResult(status, ran.stdout.text(), ran.stderr.text(), ran.timed_out)


def _executable() -> str:
    """The built file, unless it was renamed so that it no longer takes `awm` as a command."""
    path = os.path.realpath(archive) if (archive := archive_path()) else ""
    return "" if os.path.basename(path) in ("awm", "awm-mcp") else path
