"""Commands in an Incus twin, each through an `incus exec` of its own."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.pipes import Job
from amplifier_agent.core.process_tree import JOB_VARIABLE
from amplifier_agent.twin.incus import client
from amplifier_agent.twin.records import Env

# Killing the client leaves the command's children running. They all inherit its job id.
_END_MARKED = """
for signal in TERM KILL KILL; do
    pids=$(grep -l "$1" /proc/[0-9]*/environ | cut -d/ -f3)
    [ "$pids" ] || break
    kill -$signal $pids
    sleep 0.3
done
"""


class IncusExec:
    def __init__(
        self, twin_id: str, host_env: Env, argv: Sequence[str], env: Env, cwd: str, **streams: Any
    ) -> None:
        """Without `streams` it gets a terminal."""
        self._id, self._host_env, self._mark = twin_id, host_env, os.urandom(8).hex()
        mode = "--force-noninteractive" if streams else "--force-interactive"
        args = ["incus", "exec", mode, twin_id, "--cwd", cwd]
        for name, value in {**env, JOB_VARIABLE: self._mark}.items():
            args += ["--env", f"{name}={value}"]
        self.client = subprocess.Popen([*args, "--", *argv], env=host_env, **streams)

    def end(self) -> None:
        with suppress(AgentError):
            script = ["sh", "-c", _END_MARKED, "sh", self._mark]
            client.call(self._host_env, "exec", self._id, "--", *script, timeout=20)
        with suppress(subprocess.TimeoutExpired):  # It may have a terminal's settings to restore.
            self.client.wait(1)
        self.client.kill()
        self.client.wait()


class IncusJob(Job):
    def __init__(self, twin_id: str, host_env: Env, argv: Sequence[str], env: Env, cwd: str):
        (child_in, self.stdin), (self.stdout, child_out) = os.pipe(), os.pipe()
        self.stderr, child_err = os.pipe()
        streams = {"stdin": child_in, "stdout": child_out, "stderr": child_err}
        try:
            self._command = IncusExec(twin_id, host_env, argv, env, cwd, **streams)
        finally:
            for fd in streams.values():
                os.close(fd)

    def poll(self) -> int | None:
        status = self._command.client.poll()
        return status if status is None or status >= 0 else 128 - status

    def end(self) -> None:
        self._command.end()

    def close(self) -> None:
        for fd in filter(None, (self.stdout, self.stderr)):
            os.close(fd)
