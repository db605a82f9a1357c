"""What a server writes besides its messages."""

import os
from collections import deque
from contextlib import suppress

from amplifier_agent.core.events import Progress
from amplifier_agent.core.files import make_private_folder
from amplifier_agent.core.paths import expand_user
from amplifier_agent.core.text import one_line
from amplifier_agent.mcp.config import Entry, McpHost, is_true
from amplifier_agent.mcp.names import legal
from amplifier_agent.mcp.rpc import as_text

DEFAULT_FOLDER = "~/.amplifier/logs/mcp-servers"
MAX_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 14


class ServerLog:
    """Goes to a file, or under `verbose_servers` to the turn's events."""

    def __init__(self, entry: Entry, host: McpHost) -> None:
        self._entry = entry
        self._host = host
        folder = as_text(host.options.get("server_log_dir")) or DEFAULT_FOLDER
        folder = os.path.join(host.cwd, expand_user(folder, host.env))
        self._path = os.path.join(folder, f"{legal(entry.name)[:100]}.log")
        self._latest: deque[bytes] = deque(maxlen=4)
        self._room = MAX_BYTES

    def add(self, line: bytes) -> None:
        if not (line := line[:MAX_LINE_BYTES].rstrip()):
            return
        self._latest.append(line)
        self._room -= len(line) + 1
        if self._room < 0:
            return
        if is_true(self._host.options.get("verbose_servers")):
            self._host.emit(Progress(f"MCP server {self._entry.name}: {self._shown(line)}"))
        else:
            with suppress(OSError, ValueError):  # A log is not worth a failed turn.
                self._append(f"{self._shown(line)}\n")

    def last_words(self) -> str:
        return " | ".join(one_line(self._shown(line), 200) for line in list(self._latest))

    def _shown(self, line: bytes) -> str:
        return self._entry.without_secrets(line.decode(errors="replace"), self._host)

    def _append(self, text: str) -> None:
        make_private_folder(os.path.dirname(self._path))
        fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with open(fd, "ab") as file:
            if file.tell() > MAX_BYTES:
                file.truncate(0)
            file.write(text.encode())
