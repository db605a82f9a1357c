"""What the driver needs of whatever runs its units of work."""

from typing import Protocol

from amplifier_agent.core.jsonio import Json


class TaskEngine(Protocol):
    """Called from one thread. An `AgentError` from any method stops the batch.

    Each unit must end in an outcome, also after `cancel`. See `batch.unit` for the messages.
    """

    def submit(self, unit: Json) -> None:
        """Start it, without waiting. The driver limits how many run at once."""

    def collect(self, seconds: float) -> list[Json]:
        """The messages since the last call. Waits up to `seconds` if there are none."""

    def cancel(self) -> None:
        """Ask every running unit to stop, without waiting."""

    def close(self) -> None:
        """Always called. No unit runs afterwards."""
