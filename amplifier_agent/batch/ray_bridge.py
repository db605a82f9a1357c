"""Runs units of work on a Ray cluster. `ray_engine` starts this source under the user's Python.

It may import only the standard library and Ray. `run_unit` reaches the workers by value, because
it is defined in `__main__`. Both directions are JSON lines; the end of stdin cancels everything.
"""

import fcntl
import io
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

MAX_RETRIES = 3
_PREFIX = "amplifier-agent-unit-"
_STOP_SECONDS = 35  # The worker process gives itself 30.

Json = dict[str, Any]


def run_unit(unit: Json, options: list[str], program: bytes, archive: bytes) -> Iterator[bytes]:
    """On a node: start our file as a worker process, and yield the lines that it prints."""
    with private_folder() as folder:
        Path(folder, "amplifier-agent").write_bytes(program)
        if archive:
            unit["repo"] = f"{folder}/repository"
            zipfile.ZipFile(io.BytesIO(archive)).extractall(unit["repo"])
        argv = [sys.executable, *options, f"{folder}/amplifier-agent"]
        argv += ["--internal-helper", "batch.worker"]
        log, pipe = Path(folder, "stderr"), subprocess.PIPE
        with log.open("wb") as stderr:
            # In its own session it outlives Ray's worker for long enough to clean up.
            child = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=stderr, cwd=folder, start_new_session=True
            )
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(json.dumps(unit).encode() + b"\n")
                child.stdin.flush()
            yield from read_lines(child.stdout.fileno())
        finally:
            try:
                child.communicate(timeout=_STOP_SECONDS)  # Closing its stdin cancels the run.
            finally:
                child.kill()
        if child.returncode:
            why = log.read_text(errors="replace").strip().rpartition("\n")[2][:2000]
            raise ChildProcessError(why or f"exit status {child.returncode}.")


@contextmanager
def private_folder() -> Iterator[str]:
    """It is locked while in use, so that those of killed workers can be removed."""
    for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/lock"):
        with suppress(OSError), old.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(old.parent)
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    with open(f"{folder}/new", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, f"{folder}/lock")
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def read_lines(fd: int) -> Iterator[bytes]:
    pending = bytearray()
    while True:
        # Ray's cancellation raises KeyboardInterrupt, but does not end a blocking call.
        if select.select([fd], [], [], 0.2)[0]:
            if not (chunk := os.read(fd, 1 << 20)):
                return
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for line in lines:  # Ray calls `send`, which `yield from` would pass to a list.
                    yield bytes(line)


class RayBridge:
    def __init__(self, ray: Any, program: str, options: list[str], send: Any) -> None:
        self._ray, self._options, self._send = ray, options, send
        # Ray's own retry would skip as many lines as the lost attempt yielded, even the outcome.
        settings = {"num_cpus": 1, "max_retries": 0, "scheduling_strategy": "SPREAD"}
        self._task = ray.remote(**settings)(run_unit)
        self._program = ray.put(Path(program).read_bytes())
        self._archives: Json = {}
        self._running: Json = {}
        self._lock = threading.Lock()
        self._is_cancelled = False

    def submit(self, unit: Json, archives: list[str]) -> None:
        """`archives` are those to keep for later units. A running unit holds on to its own."""
        for path in set(archives) - set(self._archives):
            self._archives[path] = self._ray.put(Path(path).read_bytes())
            os.unlink(path)
        self._archives = {path: self._archives[path] for path in archives}
        arguments = (unit, self._options, self._program, self._archives.get(unit["repo"], b""))
        threading.Thread(target=self._follow, args=arguments).start()

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            for task in self._running.values():
                self._ray.cancel(task)

    def _follow(self, unit: Json, *arguments: Any) -> None:
        run, why, outcome = unit["run"], "it gave no outcome.", None
        spent = Decimal()
        for _ in range(1 + MAX_RETRIES):
            earlier = spent  # Lost attempts count towards the batch's total.
            try:
                with self._lock:
                    if outcome or self._is_cancelled:
                        break
                    task = self._running[run] = self._task.remote(unit, *arguments)
                for reference in task:
                    if (message := json.loads(self._ray.get(reference)))["type"] == "outcome":
                        outcome = message  # Held back until the node has cleaned up.
                        continue
                    if message["type"] == "spent" and message["cost"] is not None:
                        message["cost"] = str(spent := earlier + Decimal(message["cost"]))
                    self._send(message)
            except self._ray.exceptions.RayTaskError as error:  # It would fail again.
                why = str(error.cause)
                break
            except Exception as error:
                why = f"Ray failed to run it {1 + MAX_RETRIES} times. {error}"
            finally:
                with self._lock:
                    self._running.pop(run, None)
        self._send(outcome or {"type": "lost", "run": run, "message": why})


def main(folder: str, address: str, program: str, *options: str) -> None:
    # Ray prints to stdout too.
    channel, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)

    def send(message: Json) -> None:
        with lock, suppress(BrokenPipeError):
            channel.write(json.dumps(message).encode() + b"\n")
            channel.flush()

    threading.Thread(target=exit_after_driver, args=(folder,), daemon=True).start()
    try:
        import ray

        ray.init(address, log_to_driver=False, logging_level="error")
        bridge = RayBridge(ray, program, list(options), send)
        send({"type": "ready", "cpus": ray.cluster_resources().get("CPU", 0)})
        try:
            for line in sys.stdin.buffer:
                bridge.submit(**json.loads(line))
        finally:
            bridge.cancel()
    except Exception as error:
        send({"type": "error", "message": str(error) or type(error).__name__})
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def exit_after_driver(folder: str) -> None:
    """A call to a cluster that has gone can block for ever."""
    hangup = select.poll()
    hangup.register(0, select.POLLHUP)
    hangup.poll()
    shutil.rmtree(folder, ignore_errors=True)
    time.sleep(_STOP_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
