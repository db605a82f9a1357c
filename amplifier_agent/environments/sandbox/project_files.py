"""Which of a project's files a sandbox gets, and the private copy of them."""

import errno
import fcntl
import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder
from amplifier_agent.core.paths import agent_home, state_folder, user_home
from amplifier_agent.core.sparse import data_blocks, write_at
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.patches.applying import last_apply
from amplifier_agent.environments.patches.blobs import (
    SMALL_BYTES,
    Blobs,
    disk_bytes,
)
from amplifier_agent.environments.patches.ignored import IgnoreRules
from amplifier_agent.environments.patches.merge_queue import CheckedTree
from amplifier_agent.environments.patches.merging import MAX_TEXT_BYTES
from amplifier_agent.environments.patches.state import CACHES, UNKNOWN, State, may_come_back
from amplifier_agent.environments.patches.tree import NOT_THERE, Signature, Tree, signature
from amplifier_agent.twin.folders import remove_tree

MAX_COPIED_FILES = 50_000
MAX_COPIED_BYTES = 2 << 30
COPY_LIMIT_VARIABLE = "AMPLIFIER_AGENT_MAX_COPIED_FILES"
# A repository's history is not copied. Git finds it at the second path, as an alternate store.
GIT_OBJECTS, SHARED_GIT_OBJECTS = ".git/objects", "/run/amplifier-agent/git-objects"
_FICLONE = 0x40049409

Listing = dict[str, os.stat_result]  # Each folder comes before its contents.


class ProjectFiles:
    """`shown` are the paths that are mounted read-only in the sandbox.

    Paths for which `hidden` is true are left out, and so are homes that lie in the project.
    """

    def __init__(
        self,
        root: str,
        env: Mapping[str, str],
        shown: Collection[str] = (),
        hidden: Callable[[str, bool], bool] | None = None,
    ) -> None:
        self.root, self.env, self.shown = root, env, list(shown)
        self._hidden, self.hides_files = hidden, hidden is not None
        self.reload_rules()
        paths = (*shown, *(os.path.realpath(home) for home in (agent_home(env), user_home(env))))
        self.excluded = {os.path.relpath(path, root) for path in paths if is_inside(path, root)}

    def reload_rules(self) -> None:
        self.rules = IgnoreRules(self.root, self.env)
        self._disposable: dict[str, bool] = {"/": False}  # A folder's key ends with a slash.

    def excludes(self, path: str, is_folder: bool) -> bool:
        return path in self.excluded or bool(self._hidden and self._hidden(path, is_folder))

    def is_disposable(self, path: str, is_folder: bool) -> bool:
        """Whether it is ignored by git, a cache, or git's own."""
        key = f"{path}/" if is_folder else path
        if (known := self._disposable.get(key)) is None:
            folder, _, name = path.rpartition("/")
            known = self._disposable[key] = (
                self.is_disposable(folder, True)
                or name in CACHES
                or name.lower() == ".git"
                or self.rules.ignores(path, is_folder)
            )
        return known

    def excludes_or_is_disposable(self, path: str, is_folder: bool) -> bool:
        return self.excludes(path, is_folder) or self.is_disposable(path, is_folder)

    def is_left_out_when_clean(self, path: str, is_folder: bool) -> bool:
        return may_come_back(path) and self.rules.ignores(path, is_folder)

    def listing(self, clean: bool = False, limited: bool = False) -> Listing | None:
        """What to copy. With `limited`, None if that is too much."""

        def skip(path: str, is_folder: bool) -> bool:
            if self.excludes(path, is_folder):
                return True
            return clean and self.is_left_out_when_clean(path, is_folder)

        limit = self._file_limit() if limited else sys.maxsize - 1
        with Tree(self.root) as tree:
            listing = dict(islice(tree.scan(skip), limit + 1))
        size = sum(map(disk_bytes, listing.values())) if limited else 0
        return None if len(listing) > limit or size > MAX_COPIED_BYTES or not limit else listing

    def _file_limit(self) -> int:
        text = self.env.get(COPY_LIMIT_VARIABLE, "").strip() or str(MAX_COPIED_FILES)
        if not (text.isascii() and text.isdigit() and len(text) < 16):
            message = f"{COPY_LIMIT_VARIABLE} must be a number of files, not {text!r}."
            raise AgentError("config_invalid_type", message, "Correct it or unset it.")
        return int(text)

    def sources(self) -> dict[str, Signature]:
        """The signatures of all that is not disposable."""
        with Tree(self.root) as tree:
            scan = tree.scan(self.excludes_or_is_disposable)
            return {path: signature(found) for path, found in scan}

    def checked_tree(self, listing: Listing | None = None) -> CheckedTree:
        """The project as it is now, or in `listing`. No apply may be in progress since then."""
        if listing is None:
            files = self.sources()
        else:
            files = {
                path: signature(found)
                for path, found in listing.items()
                if not self.excludes_or_is_disposable(path, stat.S_ISDIR(found.st_mode))
            }
        return CheckedTree(files, last_apply(self.root, self.env), self.sources)


class ProjectCopy:
    """A copy of the listed files in `folder`, which must not exist yet.

    With `keep_originals`, the text that a three-way merge may need is also kept where the sandbox
    cannot change it. That is one file, which costs far less than a second copy.
    """

    def __init__(
        self,
        files: ProjectFiles,
        listing: Listing,
        folder: str,
        keep_originals: bool,
        cancel: CancelToken,
    ) -> None:
        self.folder = folder
        self.listing = listing
        self.signatures: dict[str, Signature] = {}  # Of the copies.
        self._files = files
        self._keeps_originals = keep_originals
        self._originals = tempfile.TemporaryFile(dir=os.path.dirname(folder))  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}  # An offset and a size in `_originals`.
        self._link_targets: dict[str, str] = {}
        self._first_names: dict[tuple[int, int], str] = {}  # Of files with several hard links.
        self._size = 0
        self._can_reflink = sys.platform == "linux"
        try:
            self._copy_all(cancel)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._originals.close()

    def share_git_objects(self) -> None:
        for name in ("info", "pack"):
            os.makedirs(f"{self.folder}/{GIT_OBJECTS}/{name}")
        with open(f"{self.folder}/{GIT_OBJECTS}/info/alternates", "w") as alternates:
            alternates.write(f"{SHARED_GIT_OBJECTS}\n")

    def move_to(self, folder: str) -> None:
        """A mount of the copy is not affected."""
        with suppress(OSError):  # Another file system.
            os.rename(self.folder, folder)
            self.folder = folder

    def original(self, path: str, project: Tree, blobs: Blobs) -> State | None:
        """The state that was copied. Its content is added to `blobs`."""
        if path not in self.signatures:
            return None
        found = self.listing[path]
        if stat.S_ISDIR(found.st_mode):
            return State("folder", found.st_mode & 0o777)
        if path in self._link_targets:
            return State("link", 0, self._link_targets[path])
        if path in self._places:
            offset, size = self._places[path]
            data = os.pread(self._originals.fileno(), size, offset)
            return State("file", found.st_mode & 0o777, blobs.add_bytes(data))
        state, now = project.state(path, blobs), project.stat(path)
        return state if now and signature(now) == signature(found) else UNKNOWN

    def _copy_all(self, cancel: CancelToken) -> None:
        os.mkdir(self.folder)
        os.chmod(self.folder, os.stat(self._files.root).st_mode & 0o777 | 0o700)
        with Tree(self._files.root) as source, Tree(self.folder) as target:
            for path, found in self.listing.items():
                cancel.check()
                try:
                    self._copy(path, found, source, target)
                except PermissionError:
                    self._files.excluded.add(path)
                except OSError as error:
                    if error.errno not in NOT_THERE:  # Otherwise it was deleted just now.
                        error.filename = f"{self._files.root}/{path}"
                        raise
            for path, found in reversed(self.listing.items()):
                if stat.S_ISDIR(found.st_mode) and path in self.signatures:
                    target.set_time(path, found.st_mtime_ns)
                    target.set_folder_mode(path, found.st_mode & 0o777)
        self._originals.flush()

    def _copy(self, path: str, found: os.stat_result, source: Tree, target: Tree) -> None:
        folder, name = target.locate(path)
        if stat.S_ISDIR(found.st_mode):
            os.mkdir(name, 0o700, dir_fd=folder)
            self.signatures[path] = (stat.S_IFDIR | found.st_mode & 0o777,)
        elif stat.S_ISLNK(found.st_mode):
            self._link_targets[path] = os.readlink(name, dir_fd=source.locate(path)[0])
            os.symlink(self._link_targets[path], name, dir_fd=folder)
            self.signatures[path] = signature(os.lstat(name, dir_fd=folder))
        elif found.st_nlink > 1 and (first := self._first_names.get((found.st_dev, found.st_ino))):
            os.link(f"{self.folder}/{first}", name, dst_dir_fd=folder)
            linked = signature(os.lstat(name, dir_fd=folder))
            self.signatures[first] = self.signatures[path] = linked
            if first in self._places:
                self._places[path] = self._places[first]
        elif stat.S_ISREG(found.st_mode):
            old = source.open(path)
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                new = os.open(name, flags, found.st_mode & 0o777, dir_fd=folder)
                try:
                    self._copy_file(path, found, old, new)
                finally:
                    os.close(new)
            finally:
                os.close(old)

    def _copy_file(self, path: str, found: os.stat_result, old: int, new: int) -> None:
        size = found.st_size
        keeps = self._keeps_originals and not self._files.is_disposable(path, False)
        if size <= (MAX_TEXT_BYTES if keeps else SMALL_BYTES):
            if len(data := os.read(old, size + 1)) != size:  # It was saved since it was listed.
                data += os.read(old, MAX_TEXT_BYTES)
            write_at(new, data)
            if keeps:
                self._places[path] = self._size, len(data)
                self._size += self._originals.write(data)
        elif not self._reflink(old, new):
            size = os.fstat(old).st_size
            for offset, block in data_blocks(old, size):
                write_at(new, block, offset)
            os.ftruncate(new, size)
        os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
        if (copied := os.fstat(new)).st_mode & 0o777 != found.st_mode & 0o777:  # The umask.
            os.fchmod(new, found.st_mode & 0o777)
            copied = os.fstat(new)
        self.signatures[path] = signature(copied)
        if found.st_nlink > 1:
            self._first_names[found.st_dev, found.st_ino] = path

    def _reflink(self, old: int, new: int) -> bool:
        if self._can_reflink:
            try:
                fcntl.ioctl(new, _FICLONE, old)
            except OSError as error:
                self._can_reflink = error.errno not in (errno.EOPNOTSUPP, errno.EXDEV, errno.ENOTTY)
                return False
        return self._can_reflink


@contextmanager
def scratch_folder(env: Mapping[str, str]) -> Iterator[str]:
    """A private folder beside the twins. One that a kill left is removed by a later call."""
    make_private_folder(parent := f"{state_folder(env)}/copies")
    for name in os.listdir(parent):
        with suppress(OSError, AgentError), ExitStack() as stack:
            # A younger one may be about to be locked.
            if (
                name.startswith("scratch-")
                and os.stat(f"{parent}/{name}").st_mtime < time.time() - 60
            ):
                _lock_folder(f"{parent}/{name}", stack)
                remove_tree(f"{parent}/{name}")
    folder = tempfile.mkdtemp(prefix="scratch-", dir=parent)
    with ExitStack() as stack:
        _lock_folder(folder, stack)
        try:
            yield os.path.realpath(folder)
        finally:
            try:
                os.rmdir(folder)
            except OSError:
                with suppress(AgentError):
                    remove_tree(folder)


def _lock_folder(folder: str, stack: ExitStack) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    stack.callback(os.close, fd)
    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
