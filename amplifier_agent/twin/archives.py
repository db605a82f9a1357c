"""Folders as tar streams. Archives from a twin are untrusted."""

import os
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from amplifier_agent.core.errors import AgentError


def pack(sources: Sequence[str], file: IO[bytes], mode: int | None, uid: int, gid: int) -> None:
    """Each source under its own name. Links below a source stay links."""

    def adjust(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = uid, gid, "", ""
        member.mtime = int(member.mtime)  # A fraction would add a header for each file.
        if mode is not None and member.isfile():
            member.mode = mode
        return member

    with tarfile.open(fileobj=file, mode="w") as archive:
        for source in sources:
            name = os.path.basename(os.path.abspath(source))
            archive.add(os.path.realpath(source), name, filter=adjust)


def unpack(file: IO[bytes], folder: str, name: str) -> list[str]:
    """Unpack into `folder`/`name` and nowhere else. Returns the paths that were skipped."""
    skipped = []
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                parts = [name, *_parts(member.name)]
                if not _extract(archive, member, folder, parts):
                    skipped.append("/".join(parts))
    except (tarfile.TarError, KeyError) as error:  # The latter for a hard link to nothing.
        raise AgentError("twin_failed", f"The twin sent a damaged archive ({error}).") from error
    return skipped


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def _extract(
    archive: tarfile.TarFile, member: tarfile.TarInfo, folder: str, parts: list[str]
) -> bool:
    if ".." in parts or (member.issym() and not _stays_inside(member.linkname, len(parts) - 2)):
        return False
    if member.isdir():
        with _open_folder(folder, parts) as fd:
            os.fchmod(fd, member.mode & 0o777 | 0o700)
        return True
    # A hard link becomes a copy.
    content = archive.extractfile(member) if member.isfile() or member.islnk() else None
    if not (content or member.issym()):
        return False
    with _open_folder(folder, parts[:-1]) as parent:
        with suppress(FileNotFoundError):
            os.unlink(parts[-1], dir_fd=parent)
        if not content:
            os.symlink(member.linkname, parts[-1], dir_fd=parent)
            return True
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(parts[-1], flags, member.mode & 0o777, dir_fd=parent), "wb") as copy:
            shutil.copyfileobj(content, copy)
    return True


def _stays_inside(target: str, depth: int) -> bool:
    """Only leading `..` are safe to count: one after a name may follow another link."""
    parts = _parts(target)
    climbs = parts.count("..")
    return not target.startswith("/") and climbs <= depth and ".." not in parts[climbs:]


@contextmanager
def _open_folder(folder: str, parts: Sequence[str]) -> Iterator[int]:
    """A descriptor of the folder below `folder`, created if missing; no symlink is followed."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=fd)
            outer, fd = fd, os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            os.close(outer)
        yield fd
    finally:
        os.close(fd)
