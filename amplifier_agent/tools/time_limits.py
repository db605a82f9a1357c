"""Time limits that a user sets in variables."""

from collections.abc import Mapping
from contextlib import suppress

from amplifier_agent.tools.base import ToolError

_DAY = 86_400


def seconds_setting(env: Mapping[str, str], name: str, default: float) -> float:
    text = env.get(name, "").strip()
    with suppress(ValueError):
        if 0 < (seconds := float(text or default)) <= _DAY:
            return seconds
    raise ToolError(f"{name} is {text!r}; set it to a number of seconds, at most {_DAY:,}.")
