"""Running git, a build, or a new version of this program."""

import os
from collections.abc import Mapping, Sequence

from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.jsonio import loads
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.text import one_line, truncate_middle


def run(
    argv: Sequence[str], env: Mapping[str, str], failure: str, timeout: float, cwd: str = "/"
) -> str:
    """What the program printed. `failure` opens the error's message if it does not succeed."""
    try:
        with ProcessManager() as children:
            done = children.run(argv, env=env, cwd=cwd, timeout=timeout, limit=16 << 20)
    except OSError as error:
        raise AgentError("runtime", f"{failure}: {describe_os_error(error)}") from error
    if done.timed_out:
        raise AgentError("runtime", f"{failure}: no answer within {timeout:g} seconds.")
    if done.status:
        reason = last_words(done.stderr.text()) or f"exit status {done.status}"
        raise AgentError("runtime", f"{failure}: {reason}")
    return done.stdout.text()


def last_words(output: str) -> str:
    """A failed program's output, with a Python traceback cut down to its verdict."""
    output = output.strip()
    crashed = "Traceback (most recent call last)" in output
    return output.splitlines()[-1] if crashed else truncate_middle(output, 2000)


def probe(command: Sequence[str], subject: str, cwd: str = "/") -> str:
    """The version that `command` reports, as a host would ask for it."""
    failure = f"{subject} does not start"
    answer = run([*command, "version", "--json"], os.environ, failure, timeout=60, cwd=cwd)
    try:
        return str(loads(answer)["version"])
    except (ValueError, KeyError, TypeError) as error:
        problem = f"{failure}: its answer to `version --json` is '{one_line(answer, 80)}'."
        raise AgentError("runtime", problem) from error
