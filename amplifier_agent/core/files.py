"""Writing files so that a kill or a full disk loses nothing, and locking them."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

StrPath = str | os.PathLike[str]


def make_private_folder(path: StrPath) -> None:
    """Like `mkdir -p`, but every folder that it creates has mode 0700."""
    path = os.path.abspath(path)
    if not os.path.isdir(path):
        make_private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)


def write_atomic(
    path: StrPath,
    data: bytes,
    mode: int | None = 0o600,
    owner: tuple[int, int] | None = None,
    prepare: Callable[[int], None] | None = None,
) -> None:
    """Replace `path` by a rename. With `mode=None` the umask decides who may read it.

    `prepare` gets the descriptor of the new file, just before the rename.
    """
    temporary = os.path.join(os.path.dirname(path), f".amplifier-{os.urandom(6).hex()}.tmp")
    try:
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if mode else 0o666)
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            if owner:
                with suppress(PermissionError):
                    os.fchown(fd, *owner)
            if mode is not None:
                os.fchmod(fd, mode)
            if prepare:
                prepare(fd)
            os.fsync(fd)
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError):
            error.filename, error.filename2 = os.fspath(path), None
        raise


def sync_folder(path: StrPath) -> None:
    """Flush a folder's entries to disk, so that they survive a power failure."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


@contextmanager
def locked(path: StrPath, timeout: float | None = None) -> Iterator[None]:
    """Hold an exclusive lock on the file `path`, or raise `TimeoutError`.

    The kernel releases the lock when its holder exits, so a kill leaves no stale lock.
    """
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        deadline = time.monotonic() + (timeout or 0)
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | (0 if timeout is None else fcntl.LOCK_NB))
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"Another process holds {os.fspath(path)}") from None
                time.sleep(0.02)
        yield
    finally:
        os.close(fd)
