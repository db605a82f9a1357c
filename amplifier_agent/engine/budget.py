"""The turn's limits, shared with its sub-agents."""

import re
import threading
from collections.abc import Mapping
from decimal import Decimal

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import Usage

TURNS_VARIABLE = "AMPLIFIER_AGENT_MAX_TURNS"
COST_VARIABLE = "AMPLIFIER_AGENT_MAX_COST_USD"


class Budget:
    """`spent` is the usage of earlier turns. It counts against `cost`, but not the variable."""

    def __init__(
        self, turns: int | None, cost: Decimal | None, env: Mapping[str, str], spent: Usage
    ) -> None:
        self._spent = Usage() if cost is None else spent
        if turns is None:
            limit = _setting(TURNS_VARIABLE, r"\d{1,15}", "a whole number", env)
            turns = None if limit is None else int(limit)
        if cost is None:
            cost = _setting(COST_VARIABLE, r"\d{0,15}\.?\d{1,15}", "an amount of US dollars", env)
        self.max_turns, self.max_cost = turns, cost
        self.usage = Usage()
        self._replies = 0
        self._lock = threading.Lock()

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.usage = self.usage.plus(usage)

    @property
    def reached(self) -> AgentError | None:
        """The limit that allows no further reply, if one does."""
        total = self._spent.plus(self.usage)
        if self.max_turns is not None and self._replies >= self.max_turns:
            reason = f"The limit of {self.max_turns} model replies was reached."
        elif self.max_cost is not None and total.cost is None:
            reason = "The provider did not report its usage, so the cost limit cannot be enforced."
        elif self.max_cost is not None and (total.cost or 0) >= self.max_cost:
            reason = f"The cost limit of ${self.max_cost} was reached (${total.cost_text})."
        else:
            return None
        return AgentError("limit_reached", reason, "Resume the session, or raise the limit.")

    def claim_reply(self) -> None:
        with self._lock:
            if limit := self.reached:
                raise limit
            self._replies += 1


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
