"""Which tools a turn offers, besides those that need the engine itself."""

from contextlib import ExitStack

from amplifier_agent.engine.workshop import Workshop
from amplifier_agent.tools.base import Tool
from amplifier_agent.tools.catalog import WEB_TOOLS, WORKING_TOOLS, built_in


def gather_tools(workshop: Workshop, resources: ExitStack) -> list[Tool]:
    """What has to be closed when the turn ends goes on `resources`."""
    names = [*WORKING_TOOLS, "todo", *(WEB_TOOLS if workshop.request.outside_tools else ())]
    return [built_in(name) for name in names]
