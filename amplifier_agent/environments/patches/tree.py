"""Reading and writing below a folder without following links, even ones swapped in meanwhile."""

import errno
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.patches.blobs import (
    SMALL_BYTES,
    Blobs,
    check_size,
    digest_of,
    disk_bytes,
)
from amplifier_agent.environments.patches.state import UNKNOWN, State

MAX_PATH_CHARACTERS = 4096
MAX_DEPTH = 200  # A descriptor is held for each level.
NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Always the same name, so that a file left by a kill is found again.
TEMPORARY = ".amplifier-agent-apply.tmp"

Signature = tuple[int, ...]


def signature(found: os.stat_result) -> Signature:
    """A value that changes whenever a file does. For a folder, only its mode counts."""
    if stat.S_ISDIR(found.st_mode):
        return (found.st_mode,)
    return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def newest_time(signatures: Iterable[Signature]) -> int:
    """The latest modification time of the files among them."""
    return max((fields[3] for fields in signatures if len(fields) > 1), default=0)


class Tree:
    """Paths are relative, and the root's is empty. For one thread and one operation.

    The folders on the way to the last path stay open, so visiting paths in order is cheap.
    With `unlock`, for a sandbox's files, modes that shut the owner out are lifted until the end.
    """

    def __init__(self, root: str, unlock: bool = False) -> None:
        self.root = root
        self.unreadable: set[str] = set()  # Folders that `scan` could not enter.
        self._owner = os.geteuid(), os.getegid()
        self._unlocks = unlock and self._owner[0] != 0
        self._locked_modes: dict[str, int] = {}
        self._open: list[tuple[str, int]] = []

    def __enter__(self) -> "Tree":
        self._open = [("", os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))]
        return self

    def __exit__(self, *error: object) -> None:
        for path, mode in sorted(self._locked_modes.items(), reverse=True):
            with suppress(OSError):
                self._chmod(path, mode)
        self._locked_modes = {}
        while self._open:
            os.close(self._open.pop()[1])

    def folder(self, path: str) -> int:
        """A descriptor that is valid until the next call on this tree."""
        chain = self._open
        while (last := chain[-1][0]) != path:
            if last and not path.startswith(f"{last}/"):
                os.close(chain.pop()[1])
                continue
            name = path[len(last) + 1 if last else 0 :].partition("/")[0]
            inner = f"{last}/{name}" if last else name
            if len(chain) > MAX_DEPTH or len(inner) > MAX_PATH_CHARACTERS:
                limit = f"{MAX_DEPTH} levels or {MAX_PATH_CHARACTERS:,} characters"
                message = f"A path is past the limit of {limit}. It starts with {path[:100]}"
                raise AgentError("runtime", message)
            if self._unlocks:
                self._unlock(inner, os.lstat(name, dir_fd=chain[-1][1]), stat.S_IFDIR, 0o500)
            chain.append((inner, os.open(name, _FOLDER, dir_fd=chain[-1][1])))
        return chain[-1][1]

    def locate(self, path: str) -> tuple[int, str]:
        """The parent's descriptor, and the name in it."""
        parent, _, name = path.rpartition("/")
        return self.folder(parent), name

    def stat(self, path: str) -> os.stat_result | None:
        try:
            fd, name = self.locate(path)
            return os.lstat(name, dir_fd=fd)
        except OSError as error:
            if error.errno in NOT_THERE:
                return None
            error.filename = f"{self.root}/{path}"
            raise

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.folder(folder))
        except OSError as error:
            if error.errno in NOT_THERE:
                return []
            error.filename = f"{self.root}/{folder}"
            raise

    def scan(
        self, skip: Callable[[str, bool], bool] | None = None, below: str = ""
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Each folder before its contents. `skip` gets a path and whether it is a folder."""
        waiting = [below]
        while waiting:
            folder = waiting.pop()
            prefix, entries = folder and f"{folder}/", []
            try:
                for name in self.names(folder):
                    try:
                        entries.append((prefix + name, os.lstat(name, dir_fd=self._open[-1][1])))
                    except FileNotFoundError:
                        continue
            except PermissionError:
                if self._unlocks:
                    raise
                self.unreadable.add(folder)
            for path, found in entries:
                is_folder = stat.S_ISDIR(found.st_mode)
                if not (skip and skip(path, is_folder)):
                    yield path, found
                    if is_folder:
                        waiting.append(path)

    def open(self, path: str) -> int:
        """A new descriptor for reading."""
        fd, name = self.locate(path)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            return os.open(name, flags, dir_fd=fd)
        except PermissionError:
            if not self._unlocks:
                raise
        self._unlock(path, os.lstat(name, dir_fd=fd), stat.S_IFREG, 0o400)
        return os.open(name, flags, dir_fd=fd)

    def mode(self, path: str, found: os.stat_result) -> int:
        """As it was before any unlocking."""
        return self._locked_modes.get(path, found.st_mode) & 0o777

    def state(
        self, path: str, blobs: Blobs | None = None, found: os.stat_result | None = None
    ) -> State | None:
        """With `blobs`, a file's content is stored there too. `found` saves a `stat`."""
        try:
            if not (found := found or self.stat(path)):
                return None
            mode = self.mode(path, found)
            if stat.S_ISDIR(found.st_mode):
                return State("folder", mode)
            if stat.S_ISLNK(found.st_mode):
                fd, name = self.locate(path)
                return State("link", 0, os.readlink(name, dir_fd=fd))
            if not stat.S_ISREG(found.st_mode):
                return State("special")
            source = self.open(path)
        except OSError as error:
            if error.errno in NOT_THERE:
                return None
            if isinstance(error, PermissionError) and not self._unlocks:
                return UNKNOWN
            error.filename = f"{self.root}/{path}"
            raise
        try:
            if blobs:
                return State("file", mode, blobs.add(source, found))
            if found.st_size <= SMALL_BYTES:
                return State("file", mode, hashlib.sha256(os.read(source, SMALL_BYTES)).hexdigest())
            check_size(disk_bytes(found))
            return State("file", mode, digest_of(source, found.st_size))
        finally:
            os.close(source)

    def remove(self, path: str, is_folder: bool) -> None:
        """A folder that is not empty stays."""
        fd, name = self.locate(path)
        try:
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=fd)
            self._locked_modes.pop(path, None)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise

    def make_folder(self, path: str) -> None:
        fd, name = self.locate(path)
        os.mkdir(name, 0o700, dir_fd=fd)
        self._copy_owner(os.fstat(fd), name, fd)

    def set_folder_mode(self, path: str, mode: int) -> None:
        fd = self.folder(path)
        self._locked_modes.pop(path, None)
        if (old := stat.S_IMODE(os.fstat(fd).st_mode)) & 0o777 != mode:
            os.fchmod(fd, old & ~0o777 | mode)

    def set_time(self, path: str, time_ns: int) -> None:
        with suppress(OSError):
            fd, name = self.locate(path)
            try:
                os.utime(name, ns=(time_ns, time_ns), dir_fd=fd, follow_symlinks=False)
            except (
                PermissionError
            ):  # Only the owner may choose a time. Any writer may set it to now.
                os.utime(name, dir_fd=fd, follow_symlinks=False)

    def create(self, path: str, state: State, blobs: Blobs, time_ns: int) -> None:
        """The quick way to add a file: neither atomic nor durable."""
        fd, name = self.locate(path)
        new = os.open(name, _NEW_FILE, 0o600, dir_fd=fd)
        try:
            _fill(new, state, blobs, time_ns)
        finally:
            os.close(new)
        self._copy_owner(os.fstat(fd), name, fd)

    def replace(self, path: str, state: State, blobs: Blobs, time_ns: int, sync: bool) -> None:
        """Swap a file or link in by a rename. The owner, the ACL and other attributes stay."""
        old = self.stat(path)
        fd, name = self.locate(path)
        if state.kind == "link":
            os.symlink(state.content, TEMPORARY, dir_fd=fd)
            self._copy_owner(old or os.fstat(fd), TEMPORARY, fd)
        else:
            new = os.open(TEMPORARY, _NEW_FILE, 0o600, dir_fd=fd)
            try:
                self._copy_owner(old or os.fstat(fd), TEMPORARY, fd)
                if old and stat.S_ISREG(old.st_mode):
                    self._copy_attributes(path, new)
                _fill(new, state, blobs, time_ns)
                if sync:
                    os.fsync(new)
            finally:
                os.close(new)
        os.replace(TEMPORARY, name, src_dir_fd=fd, dst_dir_fd=fd)
        self._locked_modes.pop(path, None)

    def overwrite(self, path: str, state: State, blobs: Blobs, time_ns: int) -> None:
        """Write into the existing file, so that its other hard links change too. Not atomic."""
        fd, name = self.locate(path)
        if not os.access(name, os.W_OK, dir_fd=fd):
            self._chmod(path, state.mode | 0o200)
        file = os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
        try:
            blobs.write_to(file, state.content)
            if stat.S_IMODE(os.fstat(file).st_mode) != state.mode:
                os.fchmod(file, state.mode)
            os.fsync(file)
        finally:
            os.close(file)
        self._locked_modes.pop(path, None)
        self.set_time(path, time_ns)

    def _unlock(self, path: str, found: os.stat_result, kind: int, needed: int) -> None:
        if stat.S_IFMT(found.st_mode) == kind and found.st_mode & needed != needed:
            self._chmod(path, found.st_mode | needed)
            self._locked_modes[path] = stat.S_IMODE(found.st_mode)

    def _chmod(self, path: str, mode: int) -> None:
        fd, name = self.locate(path)
        if sys.platform != "linux":
            os.chmod(name, mode, dir_fd=fd, follow_symlinks=False)
            return
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=fd)
        try:
            os.chmod(f"/proc/self/fd/{handle}", mode)
        finally:
            os.close(handle)

    def _copy_owner(self, like: os.stat_result, name: str, fd: int) -> None:
        """So that a file keeps its group, and root leaves no files of its own in a project."""
        if (like.st_uid, like.st_gid) != self._owner:
            with suppress(OSError):
                uid = like.st_uid if self._owner[0] == 0 else -1
                os.chown(name, uid, like.st_gid, dir_fd=fd, follow_symlinks=False)

    def _copy_attributes(self, path: str, new: int) -> None:
        with suppress(OSError):
            old = self.open(path)
            try:
                copy_extended_attributes(old, new)
            finally:
                os.close(old)


def _fill(fd: int, state: State, blobs: Blobs, time_ns: int) -> None:
    blobs.write_to(fd, state.content)
    os.fchmod(fd, state.mode)
    os.utime(fd, ns=(time_ns, time_ns))


def copy_extended_attributes(old: int, new: int) -> None:
    """An ACL is one of them. Capabilities are dropped, as they are by any write."""
    if sys.platform != "linux":
        return
    wanted = set(os.listxattr(old)) - {"security.capability"}
    for name in set(os.listxattr(new)) - wanted:  # Inherited from the folder.
        with suppress(OSError):
            os.removexattr(new, name)
    for name in sorted(wanted, reverse=True):  # The ACL comes last: it may forbid writing.
        with suppress(OSError):
            os.setxattr(new, name, os.getxattr(old, name))
