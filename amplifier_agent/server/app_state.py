"""What all the requests to one server share."""

from collections.abc import Mapping
from typing import NamedTuple

from amplifier_agent.bundle.skills import Skills
from amplifier_agent.core.config import HostConfig
from amplifier_agent.server.catalog import Catalog
from amplifier_agent.server.log import log_event
from amplifier_agent.server.reasoning import Reasoning
from amplifier_agent.server.settings import Settings
from amplifier_agent.server.turns import Turns


class AppState(NamedTuple):
    settings: Settings
    config: HostConfig
    env: Mapping[str, str]  # Without the server's key.
    catalog: Catalog
    turns: Turns
    reasoning: Reasoning

    def skills(self) -> Skills:
        """As they are now: a user may add one while we run."""
        return Skills(self.config, self.settings.cwd, self.env, log_event)
