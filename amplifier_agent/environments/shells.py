"""A new shell for each command, started while the model is still thinking.

Starting bash takes as long as all the rest of a step.
"""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.pipes import ProcessResult, Sink
from amplifier_agent.core.processes import ProcessManager

Shell = subprocess.Popen[bytes]

# As `bash -c COMMAND`, but the command comes on stdin, once there is one.
_AWAIT_COMMAND = (
    'IFS= read -rd "" BASH_EXECUTION_STRING || exit; exec </dev/null; SECONDS=0; '
    'eval -- "$BASH_EXECUTION_STRING"'
)


class Shells:
    def __init__(self, children: ProcessManager, cwd: str, env: Mapping[str, str]) -> None:
        self._children, self._cwd, self._env = children, cwd, env
        folders = (folder for folder in [*os.get_exec_path(env), "/bin"] if folder.startswith("/"))
        candidates = (f"{folder}/bash" for folder in folders)
        self._bash = next((path for path in candidates if os.access(path, os.X_OK)), None)
        self._ready: list[tuple[Shell, os.stat_result]] = []
        self._commands = 0

    def run(
        self, command: str, timeout: float | None, cancel: CancelToken, on_output: Sink | None
    ) -> ProcessResult:
        if not self._bash:
            shell = self._start(["/bin/sh", "-c", command], subprocess.DEVNULL)
            return self._children.finish(shell, timeout, cancel, on_output=on_output)
        data = os.fsencode(command) + b"\0"
        shell = self._take()
        assert shell.stdin
        with suppress(BrokenPipeError), shell.stdin:
            shell.stdin.write(data)
        finished = self._children.finish(shell, timeout, cancel, on_output=on_output)
        self._commands += 1
        if self._commands > 1 and not self._ready:  # Many turns run only one command.
            with suppress(OSError):
                self._ready.append((self._start_waiting(), os.stat(self._cwd)))
        return finished

    def close(self) -> None:
        while self._ready:
            _dismiss(self._ready.pop()[0])

    def _take(self) -> Shell:
        with suppress(IndexError):
            shell, folder = self._ready.pop()
            # A command may have ended it, or put another folder in the place of ours.
            with suppress(OSError):
                if shell.poll() is None and os.path.samestat(folder, os.stat(self._cwd)):
                    return shell
            _dismiss(shell)
        return self._start_waiting()

    def _start_waiting(self) -> Shell:
        return self._start([str(self._bash), "-c", _AWAIT_COMMAND], subprocess.PIPE)

    def _start(self, argv: list[str], stdin: int) -> Shell:
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return self._children.start(argv, self._env, cwd=self._cwd, stdin=stdin, **output)


def _dismiss(shell: Shell) -> None:
    with shell:
        shell.kill()
