"""The content store of a session's patches.

A large file is stored under its digest. Small ones are stored together in packs, because creating
a file costs far more than writing its bytes. A pack is a line of JSON that maps each digest to an
offset and a size, followed by the contents.
"""

import errno
import hashlib
import json
import mmap
import os
import threading
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.sparse import BLOCK_BYTES, ZEROS, data_blocks, write_at

MAX_BYTES = 10 << 30
SMALL_BYTES = BLOCK_BYTES
_PACK_BYTES = 16 << 20


def digest_of(fd: int, size: int, copy: int | None = None) -> str:
    """The SHA-256 of a file, which is also written to the empty file `copy`."""
    hashed, done = hashlib.sha256(), 0

    def add_zeros(count: int) -> None:
        if size > MAX_BYTES:  # Only a sparse file gets here. Hashing its holes could take hours.
            hashed.update(b"%d:" % count)
            return
        for start in range(0, count, SMALL_BYTES):
            hashed.update(ZEROS[: count - start])

    for offset, data in data_blocks(fd, size):
        add_zeros(offset - done)
        hashed.update(data)
        done = offset + len(data)
        if copy is not None:
            write_at(copy, data, offset)
    add_zeros(size - done)
    if copy is not None:
        os.ftruncate(copy, size)
    return hashed.hexdigest()


def disk_bytes(found: os.stat_result) -> int:
    return min(found.st_size, found.st_blocks * 512)


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        message = f"The changed files are past the limit of {MAX_BYTES >> 30} GiB."
        raise AgentError("runtime", message, "Have large outputs written outside the project.")


class Blobs:
    """Safe from any thread. Small contents reach the disk at `sync`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._added_bytes = 0
        self._pending: dict[str, bytes] = {}
        self._pending_bytes = 0
        self._packed: dict[str, tuple[str, int, int]] = {}  # The pack, the offset and the size.
        self._packs: set[str] | None = None
        self._last_read: tuple[str, mmap.mmap] | None = None
        self._lock = threading.RLock()

    def add(self, fd: int, found: os.stat_result) -> str:
        if found.st_size <= SMALL_BYTES:
            return self.add_bytes(os.pread(fd, found.st_size, 0))
        with self._lock:
            check_size(self._added_bytes + disk_bytes(found))
            if os.path.exists(f"{self.folder}/{(digest := digest_of(fd, found.st_size))}"):
                return digest
            make_private_folder(self.folder)
            with open(temporary := f"{self.folder}/new", "wb") as copy:
                digest = digest_of(fd, found.st_size, copy.fileno())
                os.fsync(copy.fileno())
            os.replace(temporary, f"{self.folder}/{digest}")
            self._added_bytes += disk_bytes(found)
            return digest

    def add_bytes(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        with self._lock:
            if self._packs is None:
                self._load_packs()
            if digest not in self._packed and digest not in self._pending:
                self._pending[digest] = data
                self._pending_bytes += len(data)
                if self._pending_bytes > _PACK_BYTES:
                    check_size(self._added_bytes + self._pending_bytes)
                    self.sync()
        return digest

    def add_from(self, other: "Blobs", digest: str) -> None:
        if (data := other._read_packed(digest)) is not None:
            self.add_bytes(data)
            return
        with open(f"{other.folder}/{digest}", "rb") as file:
            self.add(file.fileno(), os.fstat(file.fileno()))

    def read(self, digest: str, limit: int) -> bytes | None:
        """None if the content is missing, or larger than `limit`."""
        if (data := self._read_packed(digest)) is not None:
            return data if len(data) <= limit else None
        with suppress(FileNotFoundError), open(f"{self.folder}/{digest}", "rb") as file:
            if os.fstat(file.fileno()).st_size <= limit:
                return file.read()
        return None

    def write_to(self, fd: int, digest: str) -> None:
        """Fill the empty file `fd`."""
        actual = ""
        if (data := self._read_packed(digest)) is not None:
            actual = hashlib.sha256(data).hexdigest()
            write_at(fd, data)
        else:
            with suppress(FileNotFoundError), open(f"{self.folder}/{digest}", "rb") as file:
                actual = digest_of(file.fileno(), os.fstat(file.fileno()).st_size, fd)
        if actual != digest:
            raise OSError(errno.EIO, "The patch's copy of this file is damaged")

    def sync(self) -> None:
        with self._lock:
            if self._pending:
                index, offset = {}, 0
                for digest, data in self._pending.items():
                    index[digest] = offset, len(data)
                    offset += len(data)
                header = json.dumps(index, separators=(",", ":")).encode() + b"\n"
                make_private_folder(self.folder)
                name = f"{os.urandom(8).hex()}.pack"
                write_atomic(f"{self.folder}/{name}", b"".join((header, *self._pending.values())))
                self._add_pack(name, len(header), index)
                self._added_bytes += offset
                self._pending, self._pending_bytes = {}, 0
            with suppress(FileNotFoundError):
                sync_folder(self.folder)

    def keep_only(self, digests: set[str]) -> None:
        """Delete all else. A pack is rewritten if over half of it is no longer needed."""
        with self._lock:
            self._load_packs()
            used, total = dict.fromkeys(self._packs or (), 0), dict.fromkeys(self._packs or (), 0)
            for digest, (pack, _, size) in self._packed.items():
                total[pack] += size + 1
                used[pack] += size + 1 if digest in digests else 0
            wasteful = {pack for pack in used if used[pack] * 2 < total[pack]}
            for digest, (pack, _, _) in list(self._packed.items()) if wasteful else ():
                if pack in wasteful:
                    data = self._read_packed(digest) if digest in digests else None
                    del self._packed[digest]
                    if data is not None:
                        self.add_bytes(data)
            self.sync()
            for name in self._names():
                if name in wasteful or not (name in digests or name.endswith(".pack")):
                    os.unlink(f"{self.folder}/{name}")

    def _read_packed(self, digest: str) -> bytes | None:
        with self._lock:
            if digest in self._pending:
                return self._pending[digest]
            if digest not in self._packed and not os.path.exists(f"{self.folder}/{digest}"):
                self._load_packs()
            if digest not in self._packed:
                return None
            pack, offset, size = self._packed[digest]
            if not self._last_read or self._last_read[0] != pack:
                with open(f"{self.folder}/{pack}", "rb") as file:
                    self._last_read = pack, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return self._last_read[1][offset : offset + size]

    def _load_packs(self) -> None:
        self._packs = self._packs or set()
        for name in self._names():
            if name.endswith(".pack") and name not in self._packs:
                # What a damaged pack holds is reported as missing when it is needed.
                with open(f"{self.folder}/{name}", "rb") as file, suppress(ValueError):
                    header = file.readline()
                    self._add_pack(name, len(header), json.loads(header))

    def _add_pack(self, name: str, start: int, index: dict[str, tuple[int, int]]) -> None:
        self._packed.update((key, (name, start + at, size)) for key, (at, size) in index.items())
        self._packs = {*(self._packs or ()), name}

    def _names(self) -> list[str]:
        return os.listdir(self.folder) if os.path.isdir(self.folder) else []
