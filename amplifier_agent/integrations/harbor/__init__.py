"""Plug-ins for the Harbor benchmark runner, which imports them in its own Python.

    harbor run -a amplifier_agent.integrations.harbor:Agent \\
               -e amplifier_agent.integrations.harbor:Environment ...
"""

from amplifier_agent.integrations.harbor.agent import HarborAgent as Agent
from amplifier_agent.integrations.harbor.environment import HarborEnvironment as Environment

__all__ = ["Agent", "Environment"]
