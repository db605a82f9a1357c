"""The pipe loop, under the name that sandboxes import it by."""

from amplifier_agent.core.pipes import communicate

__all__ = ["communicate"]
