"""A server that is a child process, with one message on each line of its input and output."""

import queue
import re
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.mcp.config import Entry, McpHost
from amplifier_agent.mcp.log import MAX_LINE_BYTES, ServerLog
from amplifier_agent.mcp.rpc import (
    MAX_MESSAGE_BYTES,
    Deliver,
    Gone,
    McpError,
    answer_to,
    is_response,
    messages_in,
)

EXIT_SECONDS = 1.0
_MAX_UNSENT = 100
_ID = re.compile(rb'"id"\s*:\s*(\d+)')


class StdioTransport:
    """Each pipe has a thread, so that a server which stops reading or writing blocks no caller."""

    def __init__(self, entry: Entry, host: McpHost, children: ProcessManager) -> None:
        self._children = children
        self._log = ServerLog(entry, host)
        self._waiting: dict[str, Deliver] = {}
        self._unsent: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._gone: Gone | None = None
        self._lock = threading.Lock()
        self._child = child = _start(entry, host, children)
        _in_background(self._write, child.stdin)
        self._log_reader = _in_background(self._read_log, child.stderr)
        self._reader = _in_background(self._read, child.stdout)
        _in_background(self._watch)

    def send(
        self, message: Json, headers: Mapping[str, str], seconds: float, deliver: Deliver
    ) -> None:
        with self._lock:
            if self._gone:
                deliver(self._gone)
                return
            if "id" in message:
                self._waiting[str(message["id"])] = deliver
            else:
                deliver({})
            self._unsent.put(message)

    def close(self) -> None:
        """The end of its input asks a server to leave. One that stays is ended."""
        self._give_up("was stopped")
        self._unsent.put(None)
        self._reader.join(EXIT_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(0 if self._reader.is_alive() else EXIT_SECONDS)
        self._children.end(self._child)
        self._log_reader.join(EXIT_SECONDS)

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # The reader will learn why the pipe broke.
            while (message := self._unsent.get()) is not None:
                pipe.write(f"{dumps(message)}\n".encode())
                pipe.flush()

    def _read_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(MAX_LINE_BYTES):
                self._log.add(line)

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(MAX_MESSAGE_BYTES + 1):
                if len(line) > MAX_MESSAGE_BYTES:
                    self._give_up(f"sent a line over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
                    return
                self._receive(line)
        self._report_exit()

    def _receive(self, line: bytes) -> None:
        try:
            messages = messages_in(line)
        except ValueError as error:
            messages = []
            if line.startswith(b"{") and b'"jsonrpc"' in line and (number := _ID.search(line)):
                self._settle(number[1].decode(), McpError(f"sent invalid JSON ({error})"))
        if not messages:  # Many servers log to stdout, though the protocol forbids it.
            self._log.add(line)
        for message in messages:
            if is_response(message):
                self._settle(str(message.get("id")), message)
            elif (answer := answer_to(message)) and self._unsent.qsize() < _MAX_UNSENT:
                self._unsent.put(answer)

    def _settle(self, number: str, outcome: Json | McpError) -> None:
        if deliver := self._waiting.pop(number, None):
            deliver(outcome)

    def _watch(self) -> None:
        """The output does not end with the server if a child of its own holds the pipe."""
        self._child.wait()
        self._reader.join(2 * EXIT_SECONDS)
        self._report_exit()

    def _report_exit(self) -> None:
        try:
            status = self._child.wait(EXIT_SECONDS)
            reason = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
        except subprocess.TimeoutExpired:
            reason = "closed its output"
        self._log_reader.join(EXIT_SECONDS)
        words = self._log.last_words()
        self._give_up(f"{reason} (its last output: {words})" if words else reason)

    def _give_up(self, reason: str) -> None:
        with self._lock:
            self._gone = self._gone or Gone(reason)
            for number in list(self._waiting):
                self._settle(number, self._gone)


def _start(entry: Entry, host: McpHost, children: ProcessManager) -> "subprocess.Popen[bytes]":
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        return children.start(entry.argv, {**host.child_env, **entry.env}, cwd=entry.cwd, **pipes)
    except OSError as error:
        unsplit = error.filename == entry.argv[0] and " " in entry.argv[0]
        advice = '; "command" is the program alone, the rest goes in "args"' if unsplit else ""
        raise McpError(f"cannot be started ({describe_os_error(error)}){advice}") from None
    except ValueError as error:
        raise McpError(f"cannot be started ({error})") from None


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
