"""What a batch prints as it runs: a line for each task, and on a terminal a live line of totals."""

import time
from collections import deque
from decimal import Decimal

from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.formatting import format_duration
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import one_line


def describe_status(record: Json) -> str:
    if not record["passed"]:
        return str(record["status"]).replace("_", " ")
    if not record["files"]:
        return "unchanged"
    return "passed" if record["checks"] else "unchecked"


def describe_cost(record: Json) -> str:
    cost = record["usage"].get("cost")
    return "cost unknown" if cost is None else f"${Decimal(cost):.4f}"


class BatchProgress:
    def __init__(self, screen: Screen, total: int, at_once: int) -> None:
        self._screen, self._total, self._at_once = screen, total, at_once
        self._passed = self._failed = 0
        self._last_finish = time.monotonic()
        self._work_seconds = 0.0
        self._live = ""
        self._warned: deque[str] = deque(maxlen=100)

    def finished(self, record: Json) -> None:
        self._passed += record["passed"]
        self._failed += not record["passed"]
        self._last_finish = time.monotonic()
        self._work_seconds += record["durationMs"] / 1000
        count = f"[{self._passed + self._failed}/{self._total}]"
        facts = f"{format_duration(record['durationMs'])}, {describe_cost(record)}"
        line = f"{count} {record['id']}: {describe_status(record)} ({facts})"
        if record["error"]:
            line += f". {one_line(record['error']['message'], 300)}"
        self.clear()
        self._screen.line(line, "" if record["passed"] else "red")
        for warning in record.get("warnings", ()):
            if warning not in self._warned:  # One about the flags would come with every task.
                self._warned.append(warning)
                self.notice(f"[warning] {record['id']}: {warning}")

    def notice(self, message: str) -> None:
        self.clear()
        self._screen.line(one_line(message, 400), "yellow")

    def update(self, running: int, spent: Decimal) -> None:
        if not self._screen.is_terminal:
            return
        done = self._passed + self._failed
        line = f"{self._passed} passed, {self._failed} failed, {running} running, "
        line += f"{self._total - done - running} waiting | ${spent:.2f}"
        if done:
            turns = max((self._total - done) / max(running or self._at_once, 1), 1)
            left = turns * self._work_seconds / done - (time.monotonic() - self._last_finish)
            amount = f"{left / 60:.0f} min" if left > 90 else f"{max(left, 1):.0f} s"
            line += f" | about {amount} left"
        if (line := line[: self._screen.size.columns - 1]) != self._live:
            self._live = line
            self._screen.send(f"\r{line}\x1b[K")

    def clear(self) -> None:
        if self._live:
            self._live = ""
            self._screen.send("\r\x1b[K")
