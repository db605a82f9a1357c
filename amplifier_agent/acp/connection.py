"""JSON-RPC with the editor, over standard input and output."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.jsonio import Json, dumps_readable
from amplifier_agent.core.jsonrpc import RpcHandler, RpcPeer
from amplifier_agent.core.text import well_formed

MAX_BACKLOG_BYTES = 8 << 20
STALL_SECONDS = 600  # Long, since a suspended terminal editor reads nothing either.
_LAST_OUTPUT_SECONDS = 5
_CHUNK = 1 << 16


def take_standard_streams() -> tuple[int, int]:
    """Private copies of stdin and stdout. Whatever else prints, here or in a child, gets stderr."""
    source, sink = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return source, sink


class EditorConnection:
    """One thread reads and one writes, so a cancel arrives even while the editor reads nothing."""

    def __init__(self, source: int, sink: int, handlers: Mapping[str, RpcHandler]) -> None:
        self.peer = RpcPeer(self._send, handlers, "$/cancel_request")
        self.capabilities: Json = {}
        self._source, self._sink = source, sink
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._last_write = time.monotonic()
        self._changed = threading.Condition()
        self._ended = CancelToken()
        self._this_thread = threading.local()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def supports(self, *path: str) -> bool:
        """A capability is `true`, or an object."""
        value: Any = self.capabilities
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value is True or isinstance(value, dict)

    def notify(self, method: str, params: Json) -> None:
        """Waits while the editor is far behind, which pauses the work but never the reading."""
        if threading.current_thread() is not self._reader:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._backlog_bytes < MAX_BACKLOG_BYTES or self._ended.cancelled
                )
        self.peer.notify(method, params)

    def after_response(self, callback: Callable[[], None]) -> None:
        """In a handler: call this once the handler's result has its place in the output."""
        self._this_thread.callback = callback

    def serve(self, stop: CancelToken, close: Callable[[], None]) -> None:
        """Until the input ends, the editor is gone, or `stop` is set. `close` ends the sessions."""
        self._ended = stop
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()
        woken = threading.Event()
        with suppress(Cancelled), stop.on_cancel(woken.set):
            while not woken.wait(1) and not self._has_stalled(STALL_SECONDS):
                pass
        stop.cancel()
        self.peer.close(ConnectionError("the editor has disconnected"))
        with self._changed:
            self._changed.notify_all()
        close()
        self.peer.join()
        with self._changed:
            while self._backlog and not self._has_stalled(_LAST_OUTPUT_SECONDS):
                self._changed.wait(0.1)

    def _has_stalled(self, seconds: float) -> bool:
        return bool(self._backlog) and time.monotonic() - self._last_write > seconds

    def _read(self) -> None:
        try:
            os.set_blocking(self._source, True)
            with suppress(OSError), open(self._source, "rb") as stream:
                self.peer.read_lines(stream)
        finally:
            self._ended.cancel()

    def _send(self, message: Any) -> None:
        # Strict parsers refuse a lone surrogate, and some readers end a line at U+2028.
        text = well_formed(dumps_readable(message))
        line = text.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029").encode() + b"\n"
        with self._changed:
            if not self._backlog:
                self._last_write = time.monotonic()
            self._backlog.append(line)
            self._backlog_bytes += len(line)
            self._changed.notify_all()
        if "method" not in message and (callback := vars(self._this_thread).pop("callback", None)):
            callback()

    def _write(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
            rest = memoryview(self._backlog[0])
            try:
                os.set_blocking(self._sink, True)
                while rest:
                    rest = rest[os.write(self._sink, rest[:_CHUNK]) :]
                    self._last_write = time.monotonic()
            except OSError:
                self._ended.cancel()
            with self._changed:
                self._backlog_bytes -= len(self._backlog.popleft())
                self._changed.notify_all()
