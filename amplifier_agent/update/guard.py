"""One update at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from amplifier_agent.core.errors import AgentError


@contextmanager
def exclusive(folder: str) -> Iterator[int]:
    """Lock the folder that an update writes to. A child given the descriptor shares the lock."""
    if not os.access(folder, os.W_OK):
        remedy = "Run the update as the user who installed it, or install into another folder."
        raise AgentError("runtime", f"Cannot write to {folder}: it is read-only for you.", remedy)
    fd = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            problem = f"Another update is running in {folder}."
            raise AgentError("runtime", problem, "Wait for it to end.") from None
        yield fd
    finally:
        os.close(fd)
