"""Limits on the memory, processes and disk space of a twin's commands.

`cgroups` enforces the first two where a group can be created, and rlimits do otherwise. `monitor`
measures what neither can see, kills commands that are over a limit, and says why.
"""

from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.sizes import format_size, parse_size

# Below these, not even the shell scripts behind the file tools could run.
MIN_MEMORY, MIN_PROCESSES, MIN_DISK = 16 << 20, 8, 1 << 20
MAX_PROCESSES = 1 << 22


class Limits(NamedTuple):
    """Each applies to all of a twin's commands together. 0 means no limit."""

    memory: int = 0
    processes: int = 0  # Threads count too.
    disk: int = 0  # Growth since the launch.

    def describe(self) -> dict[str, str]:
        """A phrase for each limit that is set, by its field's name."""
        phrases = {
            "memory": f"{format_size(self.memory)} of memory",
            "processes": f"{self.processes} processes and threads",
            "disk": f"{format_size(self.disk)} of new files",
        }
        return {name: phrase for name, phrase in phrases.items() if getattr(self, name)}

    def overridden_by(self, other: "Limits") -> "Limits":
        return Limits(*(theirs or ours for ours, theirs in zip(self, other, strict=True)))


NO_LIMITS = Limits()


def parse_limits(memory: object, processes: object, disk: object) -> Limits:
    """From the values of the flags. None means no limit."""
    count = int(text) if (text := str(processes).strip()).isdecimal() and len(text) < 9 else 0
    if processes is not None and not MIN_PROCESSES <= count <= MAX_PROCESSES:
        expected = f"a whole number from {MIN_PROCESSES} to {MAX_PROCESSES}"
        raise _invalid("processes", processes, expected)
    return Limits(_size("memory", memory, MIN_MEMORY), count, _size("disk", disk, MIN_DISK))


def _size(name: str, value: object, minimum: int) -> int:
    if value is None:
        return 0
    if (size := parse_size(str(value)) or 0) < minimum:
        expected = f"a size such as 512M or 2G, and at least {format_size(minimum)}"
        raise _invalid(name, value, expected)
    return size


def _invalid(name: str, value: object, expected: str) -> AgentError:
    message = f"--max-{name} is {str(value)[:100]!r}, but must be {expected}."
    remedy = f"Correct the flag, or AMPLIFIER_AGENT_MAX_{name.upper()}."
    return AgentError("config_invalid_type", message, remedy)
