"""The system prompt's sections, and the note that tells a model how they have changed."""

import os
import sys
import time
import zlib
from collections.abc import Sequence

from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.core.secrets import redact
from amplifier_agent.engine.instructions import instruction_sections
from amplifier_agent.engine.runtime import TurnContext

_HEADING_CHARACTERS = 200


def environment_sections(turn: TurnContext) -> list[str]:
    """The working directory, the date, and the project's own instructions."""
    cwd, today = os.path.realpath(turn.runtime.spec.cwd), time.strftime("%Y-%m-%d")
    facts = f"Working directory: {cwd}\nPlatform: {sys.platform}\nDate: {today}"
    return [facts, *instruction_sections(turn)]


def system_sections(turn: TurnContext, *sections: str) -> list[str]:
    """The built-in prompt and then `sections`. They are stored, so keys are redacted."""
    secrets = turn.runtime.secrets()
    return [
        redact(text, secrets) for text in (built_in_text("prompts/system.md"), *sections) if text
    ]


def label_of(section: str) -> str:
    """A checksum and the first line."""
    checksum = zlib.crc32(section.encode(errors="replace"))
    return f"{checksum:08x} " + section.strip().partition("\n")[0][:_HEADING_CHARACTERS]


def describe_changes(known_labels: Sequence[str], sections: Sequence[str]) -> str:
    """For a model that knows the sections with these labels. Empty if nothing has changed."""
    current = {label_of(section): section for section in sections}
    changes = [
        f'The earlier section that begins "{label.partition(" ")[2]}" no longer applies.'
        for label in known_labels
        if label not in current
    ]
    if added := [section for label, section in current.items() if label not in known_labels]:
        changes += ["This applies from now on:", *added]
    return (
        "\n\n".join(["<system-prompt-update>", *changes, "</system-prompt-update>"])
        if changes
        else ""
    )
