"""The turn's limits, shared with its sub-agents."""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import Usage

TURNS_VARIABLE = "AMPLIFIER_AGENT_MAX_TURNS"
COST_VARIABLE = "AMPLIFIER_AGENT_MAX_COST_USD"
TIME_VARIABLE = "AMPLIFIER_AGENT_MAX_TIME"
_DECIMAL = r"\d{0,15}\.?\d{1,15}"


class Spending:
    """What counts against the limits: that of one turn, or of all attempts at a task."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.replies = 0
        self.lock = threading.Lock()

    @cached_property
    def started(self) -> float:
        """When the first budget was made."""
        return time.monotonic()


class Budget:
    """`spent` is the usage of earlier turns. It counts against `cost`, but not the variable."""

    def __init__(
        self,
        turns: int | None,
        cost: Decimal | None,
        seconds: float | None,
        env: Mapping[str, str],
        spent: Usage,
        shared: Spending | None = None,
    ) -> None:
        self._spent = Usage() if cost is None else spent
        if turns is None:
            limit = _setting(TURNS_VARIABLE, r"\d{1,15}", "a whole number", env)
            turns = None if limit is None else int(limit)
        if cost is None:
            cost = _setting(COST_VARIABLE, _DECIMAL, "an amount of US dollars", env)
        if seconds is None:
            limit = _setting(TIME_VARIABLE, _DECIMAL, "a number of seconds", env)
            seconds = None if limit is None else float(limit)
        self.max_turns, self.max_cost, self.max_time = turns, cost, seconds
        self._spending = shared or Spending()
        self._started = self._spending.started
        self.usage = Usage()  # Of this turn alone.
        self.halted: AgentError | None = None  # A hook sets it to end the turn.

    def add(self, usage: Usage) -> None:
        with self._spending.lock:
            self.usage = self.usage.plus(usage)
            self._spending.usage = self._spending.usage.plus(usage)

    @property
    def reached(self) -> AgentError | None:
        """The limit that allows no further reply, if one does."""
        if self.halted:
            return self.halted
        total = self._spent.plus(self._spending.usage)
        if self.max_turns is not None and self._spending.replies >= self.max_turns:
            reason = f"The limit of {self.max_turns} model replies was reached."
        elif self.max_cost is not None and total.cost is None:
            reason = "The provider did not report its usage, so the cost limit cannot be enforced."
        elif self.max_cost is not None and (total.cost or 0) >= self.max_cost:
            reason = f"The cost limit of ${self.max_cost} was reached (${total.cost_text})."
        elif not self.seconds_left:
            reason = f"The time limit of {self.max_time:g} s was reached."
        else:
            return None
        return AgentError("limit_reached", reason, "Resume the session, or raise the limit.")

    @property
    def seconds_left(self) -> float:
        return max((self.max_time or float("inf")) - (time.monotonic() - self._started), 0)

    @contextmanager
    def timed(self, cancel: CancelToken) -> Iterator[CancelToken]:
        """A token that is set with `cancel`, and also when the time is up."""
        if self.max_time is None:
            yield cancel
            return
        token = CancelToken()
        timer = threading.Timer(min(self.seconds_left + 0.01, threading.TIMEOUT_MAX), token.cancel)
        timer.daemon = True
        timer.start()
        try:
            with cancel.on_cancel(token.cancel):
                yield token
        finally:
            timer.cancel()

    def claim_reply(self) -> None:
        with self._spending.lock:
            if limit := self.reached:
                raise limit
            self._spending.replies += 1


def _setting(name: str, pattern: str, meaning: str, env: Mapping[str, str]) -> Decimal | None:
    if not (text := env.get(name, "").strip()):
        return None
    if not re.fullmatch(pattern, text, re.ASCII) or not Decimal(text):
        raise AgentError(
            "config_invalid_type",
            f"{name} is {text[:100]!r}, but must be {meaning} above zero.",
            "Correct it, or unset it for no limit.",
        )
    return Decimal(text)
