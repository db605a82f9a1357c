"""This machine, as an environment."""

import errno
import os
import stat
import sys
import threading
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.paths import expand_user
from amplifier_agent.environments.base import FileInfo

if TYPE_CHECKING:
    from amplifier_agent.core.pipes import ProcessResult, Sink
    from amplifier_agent.core.processes import ProcessManager
    from amplifier_agent.environments.shells import Shells

# Nobody is there to answer an editor, a pager or a password prompt.
UNATTENDED = {
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}
# Errors that mean that no new file can take a file's place with all its metadata.
_CANNOT_REPLACE = (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL, errno.ENOTSUP)


class LocalEnvironment:
    """Commands get the variables `env`. `close` kills whatever they left running."""

    def __init__(self, cwd: str, env: Mapping[str, str], detach: bool = False) -> None:
        self._detach = detach
        self.cwd = os.path.realpath(cwd)
        self._env = {**env, **UNATTENDED, "PWD": self.cwd}
        self._children: ProcessManager | None = None
        self._scratch: str | None = None
        self._lock = threading.Lock()

    @property
    def children(self) -> "ProcessManager":
        from amplifier_agent.core.processes import ProcessManager

        with self._lock:
            self._children = self._children or ProcessManager(self._detach)
            return self._children

    def close(self) -> None:
        if "_shells" in vars(self):
            self._shells.close()
        if self._children:
            self._children.close()
        if self._scratch:
            import shutil

            shutil.rmtree(self._scratch, ignore_errors=True)

    def _absolute(self, path: str) -> str:
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot contain a NUL character")
        return os.path.join(self.cwd, expand_user(path, self._env))

    def resolve(self, path: str) -> str:
        return os.path.realpath(self._absolute(path))

    def info(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(self._absolute(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISREG(found.st_mode):
            return FileInfo("file", found.st_size)
        return FileInfo("folder" if stat.S_ISDIR(found.st_mode) else "other", 0)

    def read(self, path: str, offset: int, size: int) -> bytes:
        with open(os.open(self._absolute(path), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise OSError(errno.EINVAL, "Not a regular file", path)
            file.seek(offset)
            return file.read(size) or b""

    def write(self, path: str, data: bytes) -> None:
        target = self.resolve(path)
        try:
            old = os.stat(target)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            write_atomic(target, data, mode=None)
            return
        if not stat.S_ISREG(old.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        if not os.access(target, os.W_OK):  # A rename would get around the file's own mode.
            raise OSError(errno.EACCES, "The file is read-only", path)
        if old.st_nlink == 1:
            try:
                write_atomic(target, data, prepare=partial(_copy_metadata, target, old))
                return
            except OSError as error:
                if error.errno not in _CANNOT_REPLACE:
                    raise
        _overwrite(target, data, old.st_size)

    def remove(self, path: str) -> None:
        os.unlink(self._absolute(path))

    def names(self, path: str) -> list[str]:
        with os.scandir(self._absolute(path)) as entries:
            return sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)

    @cached_property
    def _shells(self) -> "Shells":
        from amplifier_agent.environments.shells import Shells

        return Shells(self.children, self.cwd, self._env)

    def run(
        self,
        command: str,
        timeout: float | None,
        cancel: CancelToken,
        on_output: "Sink | None" = None,
    ) -> "ProcessResult":
        return self._shells.run(command, timeout, cancel, on_output)

    def run_with_input(
        self, command: str, stdin: bytes, timeout: float, cancel: CancelToken
    ) -> "ProcessResult":
        argv = ["/bin/sh", "-c", command]
        return self.children.run(
            argv, env=self._env, cwd=self.cwd, timeout=timeout, cancel=cancel, stdin=stdin
        )

    def search(self, query: Json, cancel: CancelToken) -> Json:
        from amplifier_agent.core.forked_helper import ForkedHelper, can_fork
        from amplifier_agent.core.program import helper_command
        from amplifier_agent.environments.search import parse_search_output, search_timeout

        timeout = search_timeout(query)
        if can_fork():
            helper = ForkedHelper("tools.search", [dumps(query)], self._env, self.cwd)
            return parse_search_output(helper.finish(timeout, cancel))
        argv = [*helper_command("tools.search"), dumps(query)]
        return parse_search_output(
            self.children.run(argv, env=self._env, cwd=self.cwd, timeout=timeout, cancel=cancel)
        )

    def save(self, data: bytes) -> str:
        import tempfile

        with self._lock:
            self._scratch = self._scratch or tempfile.mkdtemp(prefix="amplifier-agent-")
        fd, path = tempfile.mkstemp(".log", "", self._scratch)
        with open(fd, "wb") as file:
            file.write(data)
        return path


def _copy_metadata(path: str, old: os.stat_result, fd: int) -> None:
    """Give the new file `fd` the owner, mode, ACL and extended attributes of `path`."""
    new = os.fstat(fd)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        os.fchown(fd, old.st_uid, old.st_gid)
    if sys.platform == "linux":  # Python has no access to them elsewhere.
        wanted, inherited = _attributes(path), _attributes(fd)
        for name in inherited.keys() - wanted.keys():  # Such as the folder's default ACL.
            os.removexattr(fd, name)
        for name, value in wanted.items() - inherited.items():
            os.setxattr(fd, name, value)
    os.fchmod(fd, stat.S_IMODE(old.st_mode))


def _attributes(file: str | int) -> dict[str, bytes]:
    try:
        names = os.listxattr(file)
    except OSError:  # The file system has none.
        return {}
    return {name: os.getxattr(file, name) for name in names}


def _overwrite(path: str, data: bytes, old_size: int) -> None:
    """For a file that a rename cannot replace: hard-linked, mounted or another user's, say."""
    with open(path, "r+b") as file:
        try:
            # Growing comes first, so that a full disk fails before any old byte is touched.
            file.seek(old_size)
            file.write(data[old_size:])
            file.flush()
        except OSError:
            os.truncate(path, old_size)
            raise
        file.seek(0)
        file.write(data[:old_size])
        file.truncate(len(data))
        os.fsync(file.fileno())
