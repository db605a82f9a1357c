"""Making one folder equal to another. No command may be running in either."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from amplifier_agent.core.sparse import copy_sparse
from amplifier_agent.environments.patches.state import ancestors
from amplifier_agent.environments.patches.tree import (
    MAX_DEPTH,
    Signature,
    copy_extended_attributes,
    signature,
)
from amplifier_agent.twin.folders import remove_tree


def delete(path: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        remove_tree(path)
    else:
        os.unlink(path)


@dataclass
class Mirror:
    """Paths are relative. Symlinks are never followed, and special files are not copied."""

    source: str
    target: str
    # Whether a file or symlink needs no copying, given its signatures in the source and the target.
    is_current: Callable[[str, Signature, Signature], bool]
    skipped: Collection[str] = ()  # Left as they are, on both sides.
    exact: bool = False  # Also copy owners, set-id bits and extended attributes.
    unlock_source: bool = False  # Change modes that would keep us from reading.
    # A target that still has this inode is rewritten in place, so its hard links stay intact.
    inodes: Mapping[str, int] = field(default_factory=dict)
    remove: Callable[[str], None] = delete
    # The results: each file's and symlink's signature on both sides, and what was not copied.
    signatures: dict[str, tuple[Signature, Signature]] = field(default_factory=dict)
    special_files: set[str] = field(default_factory=set)
    has_written: bool = False

    def run(self) -> "Mirror":
        self._above_skipped = {folder for path in self.skipped for folder in ancestors(path)}
        self._copy_folder("", os.lstat(self.source))
        return self

    def _copy_folder(self, path: str, wanted: os.stat_result) -> None:
        source, target = f"{self.source}/{path}", f"{self.target}/{path}"
        if path.count("/") > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"Folders are nested over {MAX_DEPTH} deep")
        if self.unlock_source:
            _unlock(source, os.R_OK | os.X_OK)
        _unlock(target, os.R_OK | os.W_OK | os.X_OK)
        names, prefix = os.listdir(source), path and f"{path}/"
        for name in set(os.listdir(target)).difference(names):
            self._remove(prefix + name)
        for name in names:
            if prefix + name not in self.skipped:
                self._copy(prefix + name)
        with suppress(PermissionError):  # Another user's folder, which we cannot have changed.
            self._set_metadata(source, target, wanted)

    def _remove(self, path: str) -> None:
        target = f"{self.target}/{path}"
        if path in self._above_skipped and stat.S_ISDIR(os.lstat(target).st_mode):
            for name in os.listdir(target):
                self._remove(f"{path}/{name}")
        elif path not in self.skipped:
            self.remove(target)

    def _copy(self, path: str) -> None:
        source, target = f"{self.source}/{path}", f"{self.target}/{path}"
        wanted, found = os.lstat(source), _lstat(target)
        kind = stat.S_IFMT(wanted.st_mode)
        if found and stat.S_IFMT(found.st_mode) != kind:
            self.remove(target)
            found = None
        if kind == stat.S_IFDIR:
            if not found:
                os.mkdir(target, 0o700)
            self._copy_folder(path, wanted)
        elif kind not in (stat.S_IFREG, stat.S_IFLNK):
            self.special_files.add(path)
        else:
            if not (found and self.is_current(path, signature(wanted), signature(found))):
                if found and not self._keeps_inode(path, found):
                    self.remove(target)
                self._write(source, target, wanted)
                found, self.has_written = os.lstat(target), True
            self.signatures[path] = signature(wanted), signature(found)

    def _keeps_inode(self, path: str, found: os.stat_result) -> bool:
        # Only in an exact copy is a file sure to have the same content under its other names.
        if self.inodes.get(path) != found.st_ino or (found.st_nlink > 1 and not self.exact):
            return False
        return stat.S_ISREG(found.st_mode) and _can_rewrite(f"{self.target}/{path}")

    def _write(self, source: str, target: str, wanted: os.stat_result) -> None:
        if stat.S_ISLNK(wanted.st_mode):
            os.symlink(os.readlink(source), target)
        else:
            if self.unlock_source:
                _unlock(source, os.R_OK)
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
            with open(source, "rb") as old, open(os.open(target, flags, 0o600), "wb") as new:
                copy_sparse(old.fileno(), new.fileno(), wanted.st_size)
        with suppress(PermissionError):  # Another user's file that we may write to.
            self._set_metadata(source, target, wanted)

    def _set_metadata(self, source: str, target: str, wanted: os.stat_result) -> None:
        found, bits = os.lstat(target), 0o7777 if self.exact else 0o777
        if self.exact and (found.st_uid, found.st_gid) != (wanted.st_uid, wanted.st_gid):
            with suppress(OSError):
                os.lchown(target, wanted.st_uid if os.geteuid() == 0 else -1, wanted.st_gid)
        if not stat.S_ISLNK(wanted.st_mode):
            if self.exact:
                _copy_attributes(source, target)
            if os.lstat(target).st_mode & bits != wanted.st_mode & bits:
                os.chmod(target, wanted.st_mode & bits)
        if found.st_mtime_ns != wanted.st_mtime_ns:
            os.utime(target, ns=(wanted.st_atime_ns, wanted.st_mtime_ns), follow_symlinks=False)


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _unlock(path: str, access: int) -> None:
    if not os.access(path, access):
        with suppress(PermissionError):
            os.chmod(path, os.lstat(path).st_mode | access << 6)


def _can_rewrite(path: str) -> bool:
    _unlock(path, os.W_OK)
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_NOFOLLOW))
    except OSError:  # Such as a program that is running.
        return False
    return True


def _copy_attributes(source: str, target: str) -> None:
    with suppress(OSError):
        if os.listxattr(source) or os.listxattr(target):
            with ExitStack() as stack:
                old, new = (os.open(path, os.O_RDONLY) for path in (source, target))
                stack.callback(os.close, old)
                stack.callback(os.close, new)
                copy_extended_attributes(old, new)
