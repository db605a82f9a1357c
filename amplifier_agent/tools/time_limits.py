"""Time limits that a user sets in variables, and waiting within them."""

import queue
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.tools.base import ToolError

# A signal does not end a wait if it comes just before it, or goes to another thread. Its handler
# runs only once the main thread wakes, so no single wait is longer than this.
WAKE_SECONDS = 0.05
_DAY = 86_400

Item = TypeVar("Item")


def seconds_setting(env: Mapping[str, str], name: str, default: float) -> float:
    text = env.get(name, "").strip()
    with suppress(ValueError):
        if 0 < (seconds := float(text or default)) <= _DAY:
            return seconds
    raise ToolError(f"{name} is {text!r}; set it to a number of seconds, at most {_DAY:,}.")


def take(items: "queue.SimpleQueue[Item]", seconds: float, cancel: CancelToken) -> Item | None:
    """The next item, or None if none comes in time."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        cancel.check()
        with suppress(queue.Empty):
            return items.get(timeout=min(left, WAKE_SECONDS))
    return None
