"""Commands that run in the background until they exit, are stopped, or the session ends.

Output goes to a log file and input comes through a FIFO, so this works in any environment.
"""

import shlex
import threading
from contextlib import suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.text import one_line
from amplifier_agent.environments.base import Environment

MAX_READ_BYTES = 8000
_INPUT_SECONDS = 10


class BackgroundCommand:
    def __init__(self, command: str, environment: Environment, owner: object) -> None:
        self.command = command
        self.owner = owner  # The agent that is told of the exit.
        self.pid = 0
        self.log = environment.save(b"")
        self.ending = ""  # Such as "exited with status 1". Empty while it runs.
        self.is_reported = False
        self._environment = environment
        self._fifo = shlex.quote(f"{self.log}.in")
        self._offset = 0
        self._stop = CancelToken()
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def state(self) -> str:
        return self.ending or "is running"

    def start(self) -> None:
        self._thread.start()
        self._started.wait()
        if not self.pid:
            raise OSError(f"The command could not be started: it {self.ending}")

    def stop(self) -> None:
        """Kill it and everything that it started."""
        self._stop.cancel()
        self._thread.join()

    def wait(self, seconds: float, cancel: CancelToken) -> None:
        """Until there is new output, or the command has ended."""
        for _ in range(int(seconds / 0.2)):
            if self.ending or self._log_size() > self._offset:
                return
            cancel.sleep(0.2)

    def read(self) -> str:
        """The output since the last call; of a long one, the end."""
        size = self._log_size()
        start = max(min(self._offset, size), size - MAX_READ_BYTES)
        data = self._environment.read(self.log, start, size - start)
        skipped, self._offset = start - self._offset, start + len(data)
        note = f"[{skipped:,} earlier bytes are in {self.log}]\n" if skipped > 0 else ""
        return note + data.decode(errors="backslashreplace").removesuffix("\n")

    def tail(self) -> str:
        """The end of the output, for a person. It stays new to the model."""
        start = max(self._log_size() - MAX_READ_BYTES, 0)
        return self._environment.read(self.log, start, MAX_READ_BYTES).decode(errors="replace")

    def send(self, text: str, cancel: CancelToken) -> bool:
        """Write a line to its input. False if it does not take it."""
        line = shlex.quote(text.removesuffix("\n"))
        script = f"printf '%s\\n' {line} >{self._fifo}"
        sent = self._environment.run(script, _INPUT_SECONDS, cancel)
        return not (sent.status or sent.timed_out)

    def _log_size(self) -> int:
        info = self._environment.info(self.log)
        return info.size if info else 0

    def _run(self) -> None:
        # Opened for writing too, the FIFO never reports the end of input.
        script = (
            f"mkfifo {self._fifo} && exec 0<>{self._fifo} && echo pid $$ && "
            f'exec "$0" -c {shlex.quote(self.command)} >{shlex.quote(self.log)} 2>&1'
        )
        try:
            status = self._environment.run(script, None, self._stop, self._read_pid).status
            self.ending = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
        except Cancelled:
            self.ending = "was stopped"
        except OSError as error:
            self.ending = f"failed ({error.strerror})"
        finally:
            self._started.set()

    def _read_pid(self, output: bytes) -> None:
        with suppress(ValueError):  # A login shell may print something first.
            self.pid = int(output.rpartition(b"pid ")[2])
            self._started.set()


class BackgroundCommands:
    """Those of one session."""

    def __init__(self) -> None:
        self.all: list[BackgroundCommand] = []

    @property
    def running(self) -> list[BackgroundCommand]:
        return [job for job in self.all if not job.ending]

    def start(self, command: str, environment: Environment, owner: object) -> BackgroundCommand:
        job = BackgroundCommand(command, environment, owner)
        job.start()
        self.all.append(job)
        return job

    def find(self, pid: int) -> BackgroundCommand | None:
        return next((job for job in reversed(self.all) if job.pid == pid), None)

    def close(self) -> None:
        for job in self.running:
            job.stop()

    def take_exit_notices(self, owner: object | None = None) -> list[str]:
        """For the model, once for each command that has ended. With None, those of all agents."""
        ended = [
            job
            for job in self.all
            if job.ending and not job.is_reported and (owner is None or job.owner is owner)
        ]
        for job in ended:
            job.is_reported = True
        return [f"[Job {job.pid} ({one_line(job.command, 60)}) {job.ending}]" for job in ended]
