"""Reading and copying files that may be sparse."""

import errno
import os
from collections.abc import Iterator

BLOCK_BYTES = 64 << 10
ZEROS = bytes(BLOCK_BYTES)


def data_blocks(fd: int, size: int) -> Iterator[tuple[int, bytes]]:
    """The offset and the bytes of each block that is not all zeros. Holes are not read."""
    offset = 0
    while offset < size and (data := os.pread(fd, min(BLOCK_BYTES, size - offset), offset)):
        if not ZEROS.startswith(data):
            yield offset, data
            offset += len(data)
            continue
        try:
            offset = os.lseek(fd, offset + len(data), os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        offset -= offset % BLOCK_BYTES if offset < size else 0


def write_at(fd: int, data: bytes, offset: int = 0) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


def copy_sparse(source: int, target: int, size: int) -> None:
    """Fill the empty file `target`, with a hole for each block of zeros."""
    for offset, block in data_blocks(source, size):
        write_at(target, block, offset)
    os.ftruncate(target, size)
