"""The settings that the engine needs to open a session."""

from decimal import Decimal

from amplifier_agent.bundle.locations import SettingsChoice
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.frozen import Frozen
from amplifier_agent.store.session import SessionChoice


class EngineSpec(Frozen):
    cwd: str
    config: HostConfig
    approval: str  # "yes", "no" or "prompt"
    store: SessionChoice | None = None  # None: store nothing.
    mode: str | None = None
    instructions: str = ""  # Added to the system prompt.
    # Where a limit is None its variable decides, and that applies to each turn.
    max_turns: int | None = None  # Model replies in one turn.
    max_cost: Decimal | None = None  # US dollars for all turns together.
    max_time: float | None = None  # Seconds for one turn.
    outside_tools: bool = True  # The web and MCP tools, which act outside the environment.
    # Keeps a terminal's Ctrl-C from MCP servers and background commands that should outlive a turn.
    detach_children: bool = False
    live_output: bool = False  # Emit `CommandOutput` events.
    settings: SettingsChoice = SettingsChoice()
