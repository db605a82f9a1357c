"""The spinner that shows while the agent works."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.core import events
from amplifier_agent.core.clock import Stopwatch

_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_DOING = {
    events.ThinkingDelta: "Thinking",
    events.TextDelta: "Writing",
    events.ToolStarted: "Running",
    events.ToolCompleted: "Waiting",
}


class Spinner:
    """A listener. It shows only when events have paused, so streamed text does not flicker."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._doing = "Waiting"
        self._quiet = Stopwatch()

    def __call__(self, entry: events.LogEntry) -> None:
        self._doing = "Delegating" if entry.agent else _DOING.get(type(entry.event), self._doing)
        if isinstance(entry.event, events.TextDelta) and not entry.agent:
            self._quiet = Stopwatch()

    @contextmanager
    def spinning(self) -> Iterator[None]:
        done, watch = threading.Event(), Stopwatch()
        self._doing, self._quiet = "Waiting", Stopwatch()

        def spin() -> None:
            for frame in cycle(_FRAMES):
                done.wait(0.1)
                with self._screen.lock:
                    if done.is_set():
                        return
                    if self._quiet.milliseconds > 300:
                        self._screen.status(f"{frame} {self._doing} {watch.milliseconds // 1000}s")

        if self._screen.is_terminal:
            threading.Thread(target=spin, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            self._screen.status("")
