"""Editing files through the editor, so that its review panel shows the changes.

Tools read from disk, since an editor's buffer lags behind a command that changed the file.
"""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, cast

from amplifier_agent.acp.updates import SessionUpdates
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.jsonrpc import RpcError
from amplifier_agent.environments.base import Environment, is_inside
from amplifier_agent.tools.base import Tool, ToolContext, ToolResult
from amplifier_agent.tools.registry import built_in
from amplifier_agent.tools.text_file import is_binary, normalize_text

NOT_FOUND = -32002
MAX_BUFFER_BYTES = 4 << 20
_RELOAD_SECONDS = 0.5
_UNSAVED = "Not written, as the editor has unsaved changes. Ask the user to save or reload the file"


def editor_tools(updates: SessionUpdates) -> Iterator[Tool]:
    """The file tools, for a session whose tools act on this machine."""
    versions: set[tuple[str, int]] = set()
    editing = threading.Lock()

    def run(tool: Tool, arguments: Json, context: ToolContext) -> ToolResult:
        assert tool.run
        files = _EditorFiles(updates, context, versions)
        with editing if tool.kind == "edit" else nullcontext():
            result = tool.run(arguments, context._replace(environment=cast(Environment, files)))
        notes = (f"[The editor then formatted {path}. Read it again.]" for path in files.formatted)
        return result._replace(text="\n".join([result.text, *notes]))

    for tool in map(built_in, ("read_file", "write_file", "edit_file", "apply_patch")):
        yield tool._replace(run=partial(run, tool))


class _EditorFiles:
    """One call's environment. `versions` has a hash of each text that a file was seen to have."""

    def __init__(
        self, updates: SessionUpdates, context: ToolContext, versions: set[tuple[str, int]]
    ) -> None:
        self.formatted: list[str] = []
        self._updates, self._editor = updates, updates.editor
        self._disk, self._cancel = context.environment, context.cancel
        self._versions = versions
        self._read: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._disk, name)

    def read(self, path: str, offset: int, size: int) -> bytes:
        if path not in self._read:
            self._read.add(path)
            self._text_on_disk(self._disk.resolve(path))
        return self._disk.read(path, offset, size)

    def remove(self, path: str) -> None:
        self._is_buffer_current(self._disk.resolve(path))
        self._disk.remove(path)

    def write(self, path: str, data: bytes) -> None:
        target, text = self._disk.resolve(path), _as_text(data)
        exists, before = self._disk.info(target), self._text_on_disk(target)
        if (
            self._is_buffer_current(target)
            and text is not None
            and self._editor.supports("fs", "writeTextFile")
            and (not exists or os.access(target, os.W_OK))
        ):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            # An editor adds the file's own BOM and line endings. Zed would save a second BOM.
            self._request("fs/write_text_file", target, content=normalize_text(data.decode()))
            # Commands need it on disk, but an editor may save later, or not add them.
            # Any other difference comes from its formatter, and stays.
            if self._text_on_disk(target) not in (before, text):
                self.formatted.append(target)
                return
            if self._bytes_on_disk(target) == data:
                return
        self._disk.write(target, data)
        self._text_on_disk(target)

    def _is_buffer_current(self, target: str) -> bool:
        """Whether the editor is known to have what is on disk. Raises if it has unsaved text."""
        on_disk = self._text_on_disk(target)
        is_gone = self._editor.peer.closed or self._cancel.cancelled  # A rollback must still work.
        if is_gone or on_disk is None or not is_inside(target, self._disk.cwd):
            return False
        if not self._editor.supports("fs", "readTextFile"):
            return not self._disk.info(target)
        for is_first_try in (True, False):
            if (buffer := self._buffer(target)) in (None, on_disk):
                return True
            if (target, hash(buffer)) in self._versions:  # It has yet to reload the file.
                return False
            with suppress(Cancelled):
                self._cancel.sleep(_RELOAD_SECONDS if is_first_try else 0)
        raise OSError(errno.EBUSY, _UNSAVED, target)

    def _buffer(self, target: str) -> str | None:
        try:
            result = self._request("fs/read_text_file", target)
        except OSError as error:
            # Editors differ in how they report a missing file.
            if error.errno == errno.ENOENT or not self._disk.info(target):
                return None
            raise
        match result:
            case {"content": str(text)}:
                return _comparable(text)
        raise OSError(errno.EIO, "The editor did not send the file's text", target)

    def _request(self, method: str, target: str, **fields: str) -> Any:
        path = self._updates.folder.editor_path(target)
        params = {"sessionId": self._updates.session_id, "path": path, **fields}
        try:
            return self._editor.peer.request(method, params, self._cancel)
        except RpcError as error:
            number = errno.ENOENT if error.code == NOT_FOUND else errno.EIO
            raise OSError(
                number, f"The editor refused {method} ({error.message})", target
            ) from None
        except Cancelled:  # As an `OSError`, it rolls back the call's other files.
            raise OSError(
                errno.ECANCELED, "Interrupted before the editor answered", target
            ) from None

    def _bytes_on_disk(self, target: str) -> bytes | None:
        return self._disk.read(target, 0, MAX_BUFFER_BYTES + 1) if self._disk.info(target) else None

    def _text_on_disk(self, target: str) -> str | None:
        """Empty for a missing file, and None for one that editors do not hold as text."""
        text = _as_text(self._bytes_on_disk(target) or b"")
        self._versions.add((target, hash(text)))
        return text


def _as_text(data: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        if len(data) <= MAX_BUFFER_BYTES and not is_binary(data):
            return _comparable(data.decode())
    return None


def _comparable(text: str) -> str:
    """Editors differ on a BOM, on line endings, and on whether the last line has one."""
    return normalize_text(text).replace("\r", "\n").rstrip("\n")
