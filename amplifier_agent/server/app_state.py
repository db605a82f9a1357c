"""What all the requests to one server share."""

from collections.abc import Mapping
from typing import NamedTuple

from amplifier_agent.bundle.skills import Skills
from amplifier_agent.core.config import HostConfig
from amplifier_agent.server.catalog import ModelCatalog
from amplifier_agent.server.log import log_event
from amplifier_agent.server.reasoning import ReasoningCache
from amplifier_agent.server.settings import ServerSettings
from amplifier_agent.server.turns import RunningTurns


class AppState(NamedTuple):
    settings: ServerSettings
    config: HostConfig
    env: Mapping[str, str]  # Without the server's key.
    catalog: ModelCatalog
    turns: RunningTurns
    reasoning: ReasoningCache

    def skills(self) -> Skills:
        """Read for each request, since a user may add one while the server runs."""
        return Skills(self.config, self.settings.cwd, self.env, log_event)
