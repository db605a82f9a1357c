"""The system prompt."""

import os
import sys
import time

from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.engine.instructions import instruction_sections
from amplifier_agent.engine.runtime import TurnContext


def system_prompt(*sections: str) -> str:
    return "\n\n".join(filter(None, (built_in_text("prompts/system.md"), *sections)))


def environment_prompt(turn: TurnContext) -> str:
    """The working directory, the date, and the project's own instructions."""
    cwd, today = os.path.realpath(turn.runtime.spec.cwd), time.strftime("%Y-%m-%d")
    facts = f"Working directory: {cwd}\nPlatform: {sys.platform}\nDate: {today}"
    return "\n\n".join([facts, *instruction_sections(turn)])
