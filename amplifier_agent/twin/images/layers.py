"""Applying an image's layers to a folder, in a helper process that can give files their owners."""

import errno
import gzip
import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import IO, Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.sizes import format_size
from amplifier_agent.twin.images import image_error
from amplifier_agent.twin.images.manifests import MAX_IMAGE_BYTES
from amplifier_agent.twin.namespaces import ids, linux

MAX_IMAGE_FILES = 2_000_000
_MAX_HEADER_BYTES = 1 << 20  # `tarfile` holds a header in memory, whatever size it claims.
_MAX_LINKS = 40
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_ATTRIBUTE = "SCHILY.xattr."


class _LayerStream:
    """Hashes what is read, and refuses to read more than `allowance`."""

    def __init__(self, file: IO[bytes], diff_id: str) -> None:
        self._file, self._diff_id = file, diff_id
        self._hashed = hashlib.new(diff_id.partition(":")[0])
        self._padding = bytes(1536)  # Some tools leave out the last blocks of an archive.
        self.allowance = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if not (data := self._file.read(size)):
            data, self._padding = self._padding, b""
            return data
        self.allowance -= len(data)
        if self.allowance < 0:
            raise tarfile.ReadError("a header or the padding is too large")
        self._hashed.update(data)
        return data

    def verify(self) -> None:
        while self.read(1 << 16):
            pass
        if f"{self._hashed.name}:{self._hashed.hexdigest()}" != self._diff_id:
            raise tarfile.ReadError("its content does not match the image's configuration")


class Unpacker:
    """Nothing else may write to `root` meanwhile. Every path is resolved as if it were `/`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._written: set[str] = set()  # By this layer, whose whiteouts spare them.
        self._folder_times: dict[str, float] = {}
        self._files = 0
        self.size = 0

    def apply(self, file: IO[bytes], diff_id: str, on_entry: Callable[[], object]) -> None:
        stream: Any = _LayerStream(file, diff_id)
        self._written = {self._root}
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
            for member in archive:
                self._count(member)
                stream.allowance = member.size + _MAX_HEADER_BYTES
                self._add(archive, member)
                vars(archive)["members"].clear()
                on_entry()
        stream.verify()

    def finish(self) -> None:
        for name, time in self._folder_times.items():
            with suppress(OSError, OverflowError, ValueError):  # A later layer removed it.
                if os.path.isdir(path := self._locate(name)) and not os.path.islink(path):
                    os.utime(path, (time, time))

    def _count(self, member: tarfile.TarInfo) -> None:
        if member.size < 0:
            raise tarfile.ReadError("a file has a negative size")
        self._files, self.size = self._files + 1, self.size + member.size
        if self._files > MAX_IMAGE_FILES or self.size > MAX_IMAGE_BYTES:
            limit = f"{MAX_IMAGE_FILES:,} files and {format_size(MAX_IMAGE_BYTES)}"
            raise image_error(f"Unpacked, it is past the limit of {limit}.")

    def _locate(self, name: str) -> str:
        """The host's path for a name. Only its last part can be a symlink."""
        *folders, last = os.path.normpath(f"/{name.lstrip('/')}").split("/")
        pending, resolved, links = folders[::-1], [self._root], 0
        while pending:
            if (part := pending.pop()) == "..":
                resolved = resolved[:-1] or resolved
            elif part not in ("", "."):
                if (target := _link_target("/".join([*resolved, part]))) is None:
                    resolved.append(part)
                    continue
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), name)
                resolved = resolved[:1] if target.startswith("/") else resolved
                pending += target.split("/")[::-1]
        return "/".join([*resolved, last] if last else resolved)

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        path = self._locate(member.name)
        folder, name = os.path.split(path)
        if path == self._root and not member.isdir():
            raise tarfile.ReadError("its root is not a folder")
        if f"/{_WHITEOUT}" in folder[len(self._root) :]:  # Bookkeeping of the AUFS driver.
            return
        if name == _OPAQUE:
            self._mark_written(folder)
            self._remove_lower(folder)
        elif name.startswith(_WHITEOUT):
            if (hidden := name.removeprefix(_WHITEOUT)) in ("", ".", ".."):
                raise tarfile.ReadError(f"{member.name} is not a valid whiteout")
            self._remove_lower(f"{folder}/{hidden}")
        else:
            os.makedirs(folder, exist_ok=True)
            self._mark_written(path)
            if self._create(archive, member, path):
                _set_metadata(member, path)

    def _mark_written(self, path: str) -> None:
        while path not in self._written:
            self._written.add(path)
            path = os.path.dirname(path)

    def _remove_lower(self, path: str) -> None:
        if path not in self._written:
            _remove(path)
        elif _is_folder(path):
            for name in os.listdir(path):
                self._remove_lower(f"{path}/{name}")

    def _create(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> bool:
        """Whether there is now a file of its own at `path`."""
        if not (member.isdir() and _is_folder(path)):
            _remove(path)
        if member.isdir():
            os.makedirs(path, exist_ok=True)
            self._folder_times[member.name] = member.mtime
        elif member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            os.link(self._locate(member.linkname), path, follow_symlinks=False)
            return False
        elif member.isfifo():
            os.mkfifo(path)
        elif member.isdev() or not (content := archive.extractfile(member)):
            return False  # A twin has a /dev of its own.
        else:
            with open(path, "xb") as file:
                shutil.copyfileobj(content, file)
        return True


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
            return None
        raise


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(path: str) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _set_metadata(member: tarfile.TarInfo, path: str) -> None:
    mode = stat.S_IMODE(member.mode)
    try:
        os.lchown(path, member.uid, member.gid)
    except (OSError, OverflowError):  # The owner is not mapped, so root keeps the file.
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if not member.issym():
        os.chmod(path, mode)
        for key, value in member.pax_headers.items():
            name = key.removeprefix(_ATTRIBUTE)
            # The overlay's own attributes would let an image redirect or hide folders.
            is_plain = name.startswith("user.") and not name.startswith("user.overlay.")
            if name != key and (is_plain or name == "security.capability"):
                with suppress(OSError):
                    os.setxattr(path, name, value.encode(errors="surrogateescape"))
    with suppress(OverflowError, ValueError):
        os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


@contextmanager
def _decompressed(file: BufferedReader) -> Iterator[Any]:
    magic = os.pread(file.fileno(), 4, 0)
    if magic.startswith(b"\x1f\x8b"):
        yield gzip.GzipFile(fileobj=file)
    elif magic == b"\x28\xb5\x2f\xfd":
        if not shutil.which("zstd"):
            raise image_error("Its layers are compressed with zstd.", "Install the zstd program.")
        with subprocess.Popen(["zstd", "-dcq"], stdin=file, stdout=subprocess.PIPE) as child:
            yield child.stdout
    else:
        yield file


def _unpack(root: str, layers: list[list[str]]) -> int:
    unpacker, before, told = Unpacker(root), 0, 0

    def tell_progress() -> None:
        nonlocal told
        if (done := before + os.lseek(file.fileno(), 0, os.SEEK_CUR)) > told + (1 << 18):
            print(told := done, flush=True)  # This also ends us once the caller has died.

    for number, (path, diff_id) in enumerate(layers, 1):
        try:
            with open(path, "rb") as file, _decompressed(file) as content:
                unpacker.apply(content, diff_id, tell_progress)
                before += os.fstat(file.fileno()).st_size
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
            with suppress(FileNotFoundError):  # It may have been damaged in the cache.
                os.unlink(path)
            raise image_error(f"Layer {number} is damaged: {error}.") from error
        except RecursionError:
            raise image_error(f"Layer {number} has folders that are nested too deeply.") from None
    unpacker.finish()
    return unpacker.size


def main(argv: list[str]) -> int:
    """Prints the bytes read so far, line by line, and then the result as a JSON object."""
    root, layers = argv[0], json.load(sys.stdin)
    os.umask(0o022)
    try:
        if os.geteuid():
            ids.become_root()
        os.mkdir(root)
        result: object = {"size": _unpack(root, layers)}
        linux.sync_file_system(root)
    except Exception as error:
        failure = AgentError.wrap(error)
        result = {"error": [failure.code, failure.message, failure.remediation]}
    print(json.dumps(result))
    return 0
