"""A folder whose contents are reached through no link, even if someone swaps one in meanwhile."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.patches.blobs import Blobs, check_size, digest_of
from amplifier_agent.environments.patches.state import State

MAX_PATH_CHARACTERS = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# One name, so that whatever a kill leaves is found again.
_TEMPORARY = ".amplifier-agent-apply.tmp"


class Tree:
    """Paths are relative, and the root's own is the empty one."""

    def __init__(self, root: str) -> None:
        self.root = root

    @contextmanager
    def folder(self, path: str) -> Iterator[int]:
        if len(path) > MAX_PATH_CHARACTERS:
            message = f"A path is past the limit of {MAX_PATH_CHARACTERS:,} characters."
            raise AgentError("runtime", f"{message} It starts with {path[:100]}")
        fd = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in filter(None, path.split("/")):
                outer, fd = fd, os.open(name, _FOLDER, dir_fd=fd)
                os.close(outer)
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        parent, _, name = path.rpartition("/")
        try:
            with self.folder(parent) as fd:
                yield fd, name
        except OSError as error:
            error.filename, error.filename2 = f"{self.root}/{path}", None
            raise

    def stat(self, path: str) -> os.stat_result | None:
        try:
            with self._parent(path) as (fd, name):
                return os.lstat(name, dir_fd=fd)
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise

    def state(self, path: str, blobs: Blobs | None = None) -> State | None:
        """With `blobs`, a file's content is stored there too."""
        if not (found := self.stat(path)):
            return None
        mode = found.st_mode & 0o777
        if stat.S_ISDIR(found.st_mode):
            return State("folder", mode)
        source = None
        with suppress(FileNotFoundError), self._parent(path) as (fd, name):
            if stat.S_ISLNK(found.st_mode):
                return State("link", 0, os.readlink(name, dir_fd=fd))
            if not stat.S_ISREG(found.st_mode):
                return State("special")
            check_size(found.st_size)
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            source = os.open(name, flags, dir_fd=fd)
        if source is None:  # It went just now.
            return None
        with open(source, "rb") as file:
            return State("file", mode, blobs.add(file, found.st_size) if blobs else digest_of(file))

    @contextmanager
    def with_mode(self, path: str, mode: int) -> Iterator[None]:
        """Linux only."""
        with self._parent(path) as (fd, name):
            handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=fd)
        try:
            old = os.fstat(handle).st_mode
            os.chmod(f"/proc/self/fd/{handle}", mode)
            try:
                yield
            finally:
                os.chmod(f"/proc/self/fd/{handle}", old)
        finally:
            os.close(handle)

    def entries(self, path: str) -> dict[str, bool]:
        """The path of each thing in a folder, and whether it is a folder itself."""
        prefix = path and f"{path}/"
        try:
            with self.folder(path) as fd, os.scandir(fd) as entries:
                return {prefix + e.name: e.is_dir(follow_symlinks=False) for e in entries}
        except OSError as error:
            if error.errno in _NOT_THERE:
                return {}
            raise

    def remove(self, path: str, is_folder: bool) -> None:
        """A folder stays if it holds anything that was not to go."""
        with self._parent(path) as (fd, name):
            try:
                (os.rmdir if is_folder else os.unlink)(name, dir_fd=fd)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise

    def make_folder(self, path: str) -> None:
        with self._parent(path) as (fd, name):
            os.mkdir(name, 0o700, dir_fd=fd)
            _copy_owner(os.fstat(fd), name, fd)

    def set_folder_mode(self, path: str, mode: int) -> None:
        with self.folder(path) as fd:
            if (old := stat.S_IMODE(os.fstat(fd).st_mode)) & 0o777 != mode:
                os.fchmod(fd, old & ~0o777 | mode)

    def put(self, path: str, state: State, blobs: Blobs) -> None:
        """Swap a file or link in by a rename, which replaces a link and never follows it."""
        old = self.stat(path)
        with self._parent(path) as (fd, name):
            if state.kind == "link":
                os.symlink(state.content, _TEMPORARY, dir_fd=fd)
            else:
                new = os.open(_TEMPORARY, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd)
                with open(new, "wb") as copy, open(blobs.path(state.content), "rb") as source:
                    if digest_of(source, copy) != state.content:
                        raise OSError(errno.EIO, "The patch's copy of this file is damaged")
                    copy.flush()
                    os.fchmod(new, state.mode)
                    os.fsync(new)
            _copy_owner(old or os.fstat(fd), _TEMPORARY, fd)
            os.replace(_TEMPORARY, name, src_dir_fd=fd, dst_dir_fd=fd)

    def remove_temporary(self, folder: str) -> None:
        """Remove what an interrupted `put` left in a folder, and make its names durable."""
        with suppress(OSError), self.folder(folder) as fd:
            with suppress(FileNotFoundError):
                os.unlink(_TEMPORARY, dir_fd=fd)
            os.fsync(fd)


def _copy_owner(like: os.stat_result, name: str, fd: int) -> None:
    """So that root leaves no files of its own in another user's project."""
    with suppress(OSError):
        os.chown(name, like.st_uid, like.st_gid, dir_fd=fd, follow_symlinks=False)
