"""The default engine: a child process on this machine for each unit."""

import json
import queue
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress

from amplifier_agent.batch.output import BatchOutput
from amplifier_agent.batch.unit import lost_outcome
from amplifier_agent.batch.worker import STOP_SECONDS
from amplifier_agent.batch.workspace import sweep
from amplifier_agent.core.commands import error_summary
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.program import helper_command


class LocalPool:
    def __init__(self, output: BatchOutput, env: Mapping[str, str]) -> None:
        self._output, self._env = output, env
        self._messages: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def submit(self, unit: Json) -> None:
        child = subprocess.Popen(
            [*helper_command("batch.worker"), self._output.pending_path(unit["run"])],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[self._output.workers_lock],
            # A signal to our group leaves it to see its stdin close, and to clean up.
            start_new_session=True,
        )
        self._children[unit["run"]] = child
        threading.Thread(target=self._attend, args=(child, unit), daemon=True).start()

    def collect(self, seconds: float) -> list[Json]:
        messages = []
        with suppress(queue.Empty):
            messages.append(self._messages.get(timeout=seconds))
            while True:
                messages.append(self._messages.get_nowait())
        return messages

    def cancel(self) -> None:
        for child in list(self._children.values()):
            _close_stdin(child)

    def close(self) -> None:
        self.cancel()
        for child in list(self._children.values()):
            with suppress(subprocess.TimeoutExpired):
                child.wait(STOP_SECONDS)
            child.kill()
            child.wait()
        with suppress(OSError):  # The tasks have reported a home that cannot be written to.
            sweep(self._env)

    def _attend(self, child: "subprocess.Popen[bytes]", unit: Json) -> None:
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError, ValueError):  # It has died, or was cancelled already.
            child.stdin.write(f"{dumps(unit)}\n".encode())
            child.stdin.flush()
        said = b""
        with child.stdout:
            for line in child.stdout:
                if line.startswith(b'{"run":') and line.endswith(b"}\n"):
                    self._messages.put(json.loads(line))
                else:
                    said = (said + line)[-4000:]
        status = child.wait()
        _close_stdin(child)
        del self._children[unit["run"]]
        ending = f"it was killed by signal {-status}." if status < 0 else f"exit status {status}."
        reason = error_summary(said.decode(errors="replace")) or ending
        self._messages.put(self._output.pending_outcome(unit["run"]) or lost_outcome(unit, reason))


def _close_stdin(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError):
        if child.stdin:
            child.stdin.close()
