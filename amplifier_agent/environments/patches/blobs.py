"""Files' contents, stored under their SHA-256."""

import hashlib
import os
from typing import IO

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder

MAX_BYTES = 10 << 30
CHUNK = 1 << 20


def digest_of(file: IO[bytes], copy: IO[bytes] | None = None) -> str:
    hashed = hashlib.sha256()
    while chunk := file.read(CHUNK):
        hashed.update(chunk)
        if copy:
            copy.write(chunk)
    return hashed.hexdigest()


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        message = f"The changed files are past the limit of {MAX_BYTES >> 30} GiB."
        raise AgentError("runtime", message, "Have large outputs written outside the project.")


class Blobs:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._size = 0

    def path(self, digest: str) -> str:
        return f"{self.folder}/{digest}"

    def add(self, file: IO[bytes], size: int) -> str:
        check_size(self._size + size)
        make_private_folder(self.folder)
        temporary = f"{self.folder}/new"
        with open(temporary, "wb") as copy:
            digest = digest_of(file, copy)
            if not os.path.exists(self.path(digest)):
                copy.flush()
                os.fsync(copy.fileno())
                self._size += copy.tell()
                os.replace(temporary, self.path(digest))
                return digest
        os.unlink(temporary)
        return digest

    def keep_only(self, digests: set[str]) -> None:
        for name in set(os.listdir(self.folder) if os.path.isdir(self.folder) else ()) - digests:
            os.unlink(self.path(name))
