"""`state/serve.json`: how `status`, `stop` and `restart` find the server."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked, make_private_folder, write_atomic
from amplifier_agent.core.jsonio import Json, dumps, load_file
from amplifier_agent.core.paths import agent_home
from amplifier_agent.core.program import update_advice
from amplifier_agent.server.process_identity import command_line, process_start
from amplifier_agent.server.settings import DEFAULT_LOG_LEVEL, DEFAULT_MODEL_ID, ServerSettings

SCHEMA_VERSION = 1


class ServerState(NamedTuple):
    pid: int
    process_start: str | None  # Microsoft's engine does not record it.
    started_at: str
    providers_summary: Json
    settings: ServerSettings

    @staticmethod
    def of_this_process(settings: ServerSettings, providers_summary: Json) -> "ServerState":
        pid = os.getpid()
        return ServerState(pid, process_start(pid), timestamp(), providers_summary, settings)

    def may_be_running(self) -> bool:
        start = process_start(self.pid)
        return start is not None and self.process_start in (None, start)

    def is_running(self) -> bool:
        """Whether the pid is surely still this server's, so that it is safe to signal."""
        if self.process_start is None and "serve chat-completions" not in command_line(self.pid):
            return False
        return self.may_be_running()


class StateFile:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.folder = f"{agent_home(env)}/state"
        self.path = f"{self.folder}/serve.json"
        self._lock_path = f"{self.folder}/serve.lock"

    def read(self) -> ServerState | None:
        try:
            return self._decode(load_file(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError as error:
            raise AgentError(
                "runtime",
                f"The server's state file {self.path} is damaged: {error}.",
                "Delete it. If a server is running, end it with `kill`.",
            ) from error

    def write(self, state: ServerState) -> None:
        record = {"schema_version": SCHEMA_VERSION, **state._asdict(), **asdict(state.settings)}
        del record["settings"]
        make_private_folder(self.folder)
        with suppress(PermissionError):  # A mounted folder may be another user's.
            os.chmod(self.folder, 0o700)
        with locked(self._lock_path):
            write_atomic(self.path, f"{dumps(record)}\n".encode())

    def remove(self, state: ServerState) -> None:
        """Remove the file, unless a later server has replaced it."""
        with suppress(FileNotFoundError, AgentError), locked(self._lock_path):
            if self.read() == state:
                os.unlink(self.path)

    def _decode(self, record: Any) -> ServerState:
        if not isinstance(record, dict):
            raise ValueError("it holds no JSON object")

        def get(name: str, kind: type, *default: Any) -> Any:
            if default and record.get(name) is None:
                return default[0]
            if type(record.get(name)) is not kind:
                raise ValueError(f"{name} is missing or of the wrong type")
            return record[name]

        if (version := get("schema_version", int)) > SCHEMA_VERSION:
            raise AgentError(
                "runtime",
                f"{self.path} was written by a newer release (schema version {version}).",
                update_advice(),
            )
        if get("pid", int) <= 0:  # `kill` would treat it as a process group.
            raise ValueError("pid is not a process id")
        settings = ServerSettings(
            get("host", str),
            get("port", int),
            get("api_key", str),
            get("workspace", str, ""),
            get("host_config_path", str, None),
            get("cwd", str, "."),
            get("model_id", str, DEFAULT_MODEL_ID),
            get("log_level", str, DEFAULT_LOG_LEVEL),
        )
        start, summary = get("process_start", str, None), get("providers_summary", dict, {})
        return ServerState(record["pid"], start, get("started_at", str, ""), summary, settings)
