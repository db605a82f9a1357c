"""The stdio transport: a child process, with one message on each line of its input and output."""

import os
import queue
import re
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Progress
from amplifier_agent.core.files import make_private_folder
from amplifier_agent.core.jsonrpc import MAX_MESSAGE_BYTES, PARSE_ERROR, RpcError, line_writer
from amplifier_agent.core.paths import expand_user
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.text import one_line
from amplifier_agent.mcp.config import McpHost, ServerConfig
from amplifier_agent.mcp.protocol import (
    ConnectionLost,
    McpError,
    RequestOptions,
    as_text,
    client_peer,
)
from amplifier_agent.mcp.schemas import safe_name

EXIT_SECONDS = 1.0
DEFAULT_LOG_FOLDER = "~/.amplifier/logs/mcp-servers"
MAX_LOG_BYTES = 1 << 20
MAX_LOG_LINE_BYTES = 1 << 14
_MAX_UNSENT = 100
_ID = re.compile(rb'"id"\s*:\s*(\d+)')


class StdioTransport:
    """Each pipe has a thread, so that a server which stops reading or writing blocks no caller."""

    def __init__(self, config: ServerConfig, host: McpHost, children: ProcessManager) -> None:
        self.peer = client_peer(self.send, self._on_invalid)
        self.version = ""
        self._children = children
        self._log = _ServerLog(config, host)
        self._unsent: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._child = child = _start(config, host, children)
        _in_background(self._write, child.stdin)
        self._log_reader = _in_background(self._read_log, child.stderr)
        self._reader = _in_background(self._read, child.stdout)
        _in_background(self._watch)

    def send(self, message: Any, options: RequestOptions | None = None) -> None:
        # A server that floods us with requests, and reads no response, must not fill our memory.
        if options or self._unsent.qsize() < _MAX_UNSENT:
            self._unsent.put(message)

    def close(self) -> None:
        """Closing its input asks a server to exit. One that does not is killed."""
        self._unsent.put(None)
        with suppress(subprocess.TimeoutExpired):
            self._reader.join(EXIT_SECONDS)
            self._child.wait(0 if self._reader.is_alive() else EXIT_SECONDS)
        self.peer.close(ConnectionLost("was stopped"))
        self._children.end(self._child)
        self._log_reader.join(EXIT_SECONDS)

    def _write(self, pipe: IO[bytes]) -> None:
        write = line_writer(pipe)
        with suppress(OSError), pipe:  # The reader will learn why the pipe broke.
            while (message := self._unsent.get()) is not None:
                write(message)

    def _read_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(MAX_LOG_LINE_BYTES):
                self._log.add(line)

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            self.peer.read_lines(pipe)
        self._report_exit()

    def _on_invalid(self, line: bytes, error: RpcError) -> None:
        if len(line) > MAX_MESSAGE_BYTES:
            limit = f"{MAX_MESSAGE_BYTES >> 20} MiB"
            self.peer.close(ConnectionLost(f"sent a line over the limit of {limit}"))
            return
        self._log.add(line)  # Many servers log to stdout, though the protocol forbids it.
        is_message = error.code == PARSE_ERROR and line.startswith(b"{") and b'"jsonrpc"' in line
        if is_message and (request_id := _ID.search(line)):
            problem = error.message.partition(": ")[2]
            self.peer.settle(request_id[1].decode(), McpError(f"sent invalid JSON ({problem})"))

    def _watch(self) -> None:
        """The output does not end with the server if a child of its own holds the pipe."""
        self._child.wait()
        self._reader.join(2 * EXIT_SECONDS)
        self._report_exit()

    def _report_exit(self) -> None:
        if self.peer.closed:
            return
        try:
            status = self._child.wait(EXIT_SECONDS)
            reason = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
        except subprocess.TimeoutExpired:
            reason = "closed its output"
        self._log_reader.join(EXIT_SECONDS)
        tail = self._log.tail()
        self.peer.close(ConnectionLost(f"{reason} (its last output: {tail})" if tail else reason))


class _ServerLog:
    """What a server writes besides messages. It goes to a file, or to events if asked for."""

    def __init__(self, config: ServerConfig, host: McpHost) -> None:
        self._config = config
        self._host = host
        folder = as_text(host.options.get("server_log_dir")) or DEFAULT_LOG_FOLDER
        folder = os.path.join(host.cwd, expand_user(folder, host.env))
        self._path = os.path.join(folder, f"{safe_name(config.name)[:100]}.log")
        self._latest: deque[bytes] = deque(maxlen=4)
        self._bytes_left = MAX_LOG_BYTES

    def add(self, line: bytes) -> None:
        if not (line := line[:MAX_LOG_LINE_BYTES].rstrip()):
            return
        self._latest.append(line)
        self._bytes_left -= len(line) + 1
        if self._bytes_left < 0:
            return
        if parse_bool(self._host.options.get("verbose_servers")):
            self._host.emit(Progress(f"MCP server {self._config.name}: {self._redacted(line)}"))
        else:
            with suppress(OSError, ValueError):  # A log is not worth a failed turn.
                self._append(f"{self._redacted(line)}\n")

    def tail(self) -> str:
        return " | ".join(one_line(self._redacted(line), 200) for line in list(self._latest))

    def _redacted(self, line: bytes) -> str:
        return self._config.redacted(line.decode(errors="replace"), self._host)

    def _append(self, text: str) -> None:
        make_private_folder(os.path.dirname(self._path))
        fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with open(fd, "ab") as file:
            if file.tell() > MAX_LOG_BYTES:
                file.truncate(0)
            file.write(text.encode())


def _start(
    config: ServerConfig, host: McpHost, children: ProcessManager
) -> "subprocess.Popen[bytes]":
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        return children.start(
            config.argv, {**host.child_env, **config.env}, cwd=config.cwd, **pipes
        )
    except OSError as error:
        unsplit = error.filename == config.argv[0] and " " in config.argv[0]
        advice = '; "command" is the program alone, the rest goes in "args"' if unsplit else ""
        raise McpError(f"cannot be started ({describe_os_error(error)}){advice}") from None
    except ValueError as error:
        raise McpError(f"cannot be started ({error})") from None


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
