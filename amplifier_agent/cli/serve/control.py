"""`serve status`, `stop` and `restart`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace

from amplifier_agent.cli.serve.flags import STOP_SECONDS
from amplifier_agent.core.config import load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.paths import HOME_VARIABLE, agent_home
from amplifier_agent.core.program import helper_command
from amplifier_agent.core.text import printable
from amplifier_agent.server.settings import KEY_VARIABLE, ServerSettings
from amplifier_agent.server.state import ServerState, StateFile
from amplifier_agent.store.workspaces import workspace_name

PROBE_SECONDS = 5
READY_SECONDS = 30
_START_ONE = "Start one with `amplifier-agent serve chat-completions`."


def status() -> int:
    file = StateFile(os.environ)
    if not (state := file.read()):
        print("The server is not running.")
    elif not state.may_be_running():
        file.remove(state)
        print(f"The server is not running. Removed the stale state file of pid {state.pid}.")
    elif problem := _probe(state.settings):
        raise AgentError(
            "runtime",
            f"Pid {state.pid} is alive, but {state.settings.url} does not answer: {problem}.",
            "Try `amplifier-agent serve restart`.",
        )
    else:
        _describe(state)
    return 0


def stop(timeout: float) -> int:
    file = StateFile(os.environ)
    state = file.read()
    if state and _terminate(state, file, timeout):
        print(f"Stopped the server (pid {state.pid}).")
        return 0
    stale = f" Removed the stale state file of pid {state.pid}." if state else ""
    raise AgentError("runtime", f"The server is not running, so there is nothing to stop.{stale}")


def restart() -> int:
    file = StateFile(os.environ)
    if not (old := file.read()):
        raise AgentError("runtime", "There is no server to restart.", _START_ONE)
    settings = _checked(old.settings)
    _terminate(old, file, STOP_SECONDS)
    log_path = f"{file.folder}/serve.log"
    with open(os.open(log_path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "rb") as log:
        log.seek(0, os.SEEK_END)
        start = log.tell()
        child = _launch(settings, log.fileno())

        def ready() -> ServerState | None:
            state = file.read()
            return state if state and state.pid == child.pid else None

        _wait(lambda: child.poll() is not None or ready(), READY_SECONDS)
        if state := ready():
            _describe(state)
            print(printable(f"  Log:       {log_path}"))
            return 0
        problem = "did not start" if child.poll() else f"was not ready in {READY_SECONDS} s"
        child.kill()
        log.seek(start)
        sys.stderr.write(printable(log.read().decode(errors="replace")))
    file.write(old)  # So that the settings are there for another try.
    raise AgentError("runtime", f"The new server {problem}.", "Fix the cause and restart again.")


def _describe(state: ServerState) -> None:
    models = ", ".join(f"{count} of {name}" for name, count in state.providers_summary.items())
    print(printable(f"The server is running at {state.settings.url} (pid {state.pid})."))
    print(printable(f"  Started:   {state.started_at}"))
    print(printable(f"  Models:    {models}"))
    print(printable(f"  Workspace: {state.settings.workspace}"))


def _probe(settings: ServerSettings) -> str | None:
    """What is wrong, if anything."""
    import httpx

    from amplifier_agent.core.http import HttpClient

    headers = {"Authorization": f"Bearer {settings.api_key}"}
    try:
        with HttpClient({}, PROBE_SECONDS) as client:  # Without variables, so through no proxy.
            code = client.get(f"{settings.url}/models", headers=headers).status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return str(error)
    return None if code == 200 else f"GET /v1/models gave status {code}"


def _terminate(state: ServerState, file: StateFile, timeout: float) -> bool:
    """Returns whether a server was running. With a timeout of 0, only SIGKILL is sent."""
    was_running = state.is_running()
    for number, seconds in ((signal.SIGTERM, timeout), (signal.SIGKILL, STOP_SECONDS)):
        if seconds and state.is_running():
            with suppress(ProcessLookupError):
                os.kill(state.pid, number)
            _wait(lambda: not state.may_be_running(), seconds)
    if state.is_running():
        raise AgentError("runtime", f"The server (pid {state.pid}) survived SIGKILL.")
    file.remove(state)
    return was_running


def _checked(settings: ServerSettings) -> ServerSettings:
    """Check that a new server can start, before the old one is stopped."""
    try:
        load_config(settings.host_config_path, {})
    except AgentError as error:
        raise AgentError("runtime", f"Not restarted. {error}", error.remediation) from error
    if not os.path.isdir(cwd := os.path.abspath(settings.cwd)):
        message = f"Not restarted. The server's working directory {cwd} is gone."
        raise AgentError("runtime", message, "Stop the server, and start one in another folder.")
    return replace(settings, cwd=cwd, workspace=settings.workspace or workspace_name(None, cwd, {}))


def _launch(settings: ServerSettings, log: int) -> "subprocess.Popen[bytes]":
    env = {**os.environ, HOME_VARIABLE: agent_home(os.environ)}
    env.pop(KEY_VARIABLE, None)
    child = subprocess.Popen(
        helper_command("cli.serve.detached"),
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        cwd=settings.cwd,
        env=env,
        start_new_session=True,
    )
    assert child.stdin
    with suppress(BrokenPipeError), child.stdin:
        child.stdin.write(dumps(asdict(settings)).encode())
    return child


def _wait(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
