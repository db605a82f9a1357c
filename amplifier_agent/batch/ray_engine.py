"""The engine that runs units on a Ray cluster, through `ray_bridge` under the user's own Python."""

import json
import os
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from amplifier_agent.batch.archives import write_archive
from amplifier_agent.batch.repositories import public_name
from amplifier_agent.batch.unit import failed_outcome, lost_outcome
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.commands import CommandError, error_summary
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.program import FLAGS, FRONT, archive_path, read_data

CONNECT_SECONDS = 120
_STOP_SECONDS = 40  # The bridge gives itself 35.
_KEPT_ARCHIVES = 8
_WORKER_SETUP_ERRORS = ("provider_not_configured", "provider_auth_failed", "twin_unavailable")
_HAS_RAY = "import sys, importlib.util as u; sys.exit(not u.find_spec('ray'))"
_HOW_TO_JOIN = (
    "Run this on a node of the cluster (`ray start --head`, or `ray start --address HOST:PORT`), "
    "with its versions of Python and Ray, and give the head's HOST:PORT in --ray-address."
)


class RayEngine:
    def __init__(self, address: str | None, env: Mapping[str, str], cancel: CancelToken) -> None:
        self._env, self._cancel = env, cancel
        self._is_connected = False
        self._address = (address or env.get("RAY_ADDRESS", "")).strip() or "auto"
        if not (program := archive_path()):
            raise AgentError(
                "runtime",
                "--engine ray sends the single executable file to the workers, "
                "and this copy is installed as a Python package.",
                "Install that file with install.sh, and run the batch with it.",
            )
        python = _find_python(env)
        self._check_address()
        self._units: dict[str, Json] = {}
        self._archives: dict[tuple[str, str], str] = {}
        self._messages: queue.SimpleQueue[Json] = queue.SimpleQueue()
        with ExitStack() as self._resources:
            self._start_bridge(python, os.path.realpath(program))
            try:
                with cancel.on_cancel(lambda: self._messages.put({})):
                    first = self._messages.get(timeout=CONNECT_SECONDS)
            except queue.Empty:
                raise self._unreachable(f"No answer in {CONNECT_SECONDS} seconds") from None
            cancel.check()
            if first["type"] != "ready":
                raise self._unreachable(first["message"])
            self.cpus, self._is_connected = int(first["cpus"]), True
            self._resources = self._resources.pop_all()

    def submit(self, unit: Json) -> None:
        try:
            repo = self._repository(unit)
        except CommandError as error:
            self._messages.put(failed_outcome(unit, AgentError("clone_failed", error.message)))
            return
        self._units[unit["run"]] = unit
        sent = unit | {"repo": repo, "spec": _without_keys(unit["spec"])}
        self._send({"unit": sent, "archives": list(self._archives.values())})

    def collect(self, seconds: float) -> list[Json]:
        messages: list[Json] = []
        with suppress(queue.Empty):
            while True:
                message = self._messages.get(timeout=0 if messages else seconds)
                if message["type"] == "error" and self._bridge.stdin and self._bridge.stdin.closed:
                    return messages + [lost_outcome(u, "cancelled.") for u in self._units.values()]
                if message["type"] == "error":
                    self._messages.put(message)
                    if messages:  # Finished results come first.
                        break
                    raise AgentError(
                        "runtime",
                        f"The connection to Ray was lost. {message['message']}",
                        "Once the cluster is back, the same command continues the batch.",
                    )
                if message["type"] == "lost":
                    message = lost_outcome(self._units[message["run"]], message["message"])
                if message["type"] == "outcome":
                    self._units.pop(message["run"], None)
                    error = message["record"]["error"]
                    if error and error["code"] in _WORKER_SETUP_ERRORS:
                        error["message"] = f"On a Ray worker: {error['message']}"
                messages.append(message)
        return messages

    def cancel(self) -> None:
        """The end of its input makes the bridge cancel every task, wait for them, and exit."""
        assert self._bridge.stdin
        with suppress(BrokenPipeError):
            self._bridge.stdin.close()

    def close(self) -> None:
        self._resources.close()

    def _check_address(self) -> None:
        """Ray itself takes minutes to give up on a closed port."""
        if "://" in self._address:
            raise self._unreachable("Only HOST:PORT is supported, and not Ray Client or a URL")
        if self._address != "auto":
            host, _, port = self._address.rpartition(":")
            if not (host and port.isdecimal() and int(port) < 1 << 16):
                raise self._unreachable("That is not HOST:PORT")
            try:
                socket.create_connection((host.strip("[]"), int(port)), timeout=20).close()
            except (OSError, UnicodeError) as error:
                raise self._unreachable(str(error)) from error

    def _unreachable(self, why: str) -> AgentError:
        where = public_name(self._address)
        message = f"Cannot connect to Ray at {where}. {why.strip().rstrip('.')}."
        return AgentError("runtime", message, _HOW_TO_JOIN)

    def _start_bridge(self, python: str, program: str) -> None:
        self._folder = tempfile.mkdtemp(prefix="amplifier-agent-ray-")
        self._resources.callback(shutil.rmtree, self._folder, ignore_errors=True)
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        source = read_data("batch/ray_bridge.py").decode()
        self._bridge = subprocess.Popen(
            [python, "-c", source, self._folder, self._address, program, *FLAGS, FRONT],
            env={**self._env, "RAY_USAGE_STATS_ENABLED": "0"},
            cwd="/",  # Python imports from here, and Ray has its workers do so too.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        self._resources.callback(self._stop_bridge)
        threading.Thread(target=self._read_bridge, daemon=True).start()

    def _read_bridge(self) -> None:
        for line in self._bridge.stdout or ():
            if line.endswith(b"\n"):
                self._messages.put(json.loads(line))
        why = f"Ray's driver exited with {self._bridge.wait()}."
        with suppress(ValueError):  # The log is closed with the engine.
            self._log.seek(0)
            why += f" {error_summary(self._log.read().decode(errors='replace'))}"
        self._messages.put({"type": "error", "message": why})

    def _stop_bridge(self) -> None:
        try:
            self.cancel()
            with suppress(subprocess.TimeoutExpired):
                self._bridge.wait(_STOP_SECONDS if self._is_connected else 0)
        finally:
            self._bridge.kill()
            self._bridge.wait()

    def _send(self, request: Json) -> None:
        assert self._bridge.stdin
        with suppress(BrokenPipeError):  # `collect` reports that.
            self._bridge.stdin.write(json.dumps(request).encode() + b"\n")
            self._bridge.stdin.flush()

    def _repository(self, unit: Json) -> str:
        """A URL for the worker to clone, or the archive that the bridge sends in its place."""
        repo, ref = unit["repo"], unit["ref"]
        if not repo.startswith("/"):
            return public_name(repo)
        if not (path := self._archives.pop((repo, ref), "")):
            path = f"{self._folder}/{os.urandom(8).hex()}.zip"
            write_archive(repo, ref, path, self._env, self._cancel)
        self._archives[repo, ref] = path
        self._archives = dict(list(self._archives.items())[-_KEPT_ARCHIVES:])
        return path


def _find_python(env: Mapping[str, str]) -> str:
    """The one beside `ray` comes first, since a cluster insists on the version that started it."""
    search = env.get("PATH", os.defpath)
    candidates = [shutil.which("python3", path=search), sys.executable]
    if ray := shutil.which("ray", path=search):
        candidates.insert(0, shutil.which("python3", path=os.path.dirname(os.path.realpath(ray))))
    pythons = list(dict.fromkeys(map(os.path.abspath, filter(None, candidates))))
    for python in pythons:
        probe = subprocess.run([python, "-c", _HAS_RAY], env=env, cwd="/", capture_output=True)
        if probe.returncode == 0:
            return python
    raise AgentError(
        "runtime",
        f"--engine ray needs Ray, which is not installed for {' or '.join(pythons)}.",
        "Run `pip install ray`, or activate the environment that has it.",
    )


def _without_keys(spec: Json) -> Json:
    """A cluster stores its tasks' arguments, and other users of it can read them."""
    config = spec["config"]
    name, settings = config["provider"]["module"], config["provider"]["config"]
    public = {key: value for key, value in settings.items() if key not in ("api_key", "headers")}
    document = {"provider": {"module": name}} if config["document"].get("provider") else {}
    changes = {"provider": {"module": name, "config": public}, "providers": {}}
    return spec | {"config": config | changes | {"document": document}}
