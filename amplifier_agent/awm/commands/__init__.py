"""The commands. Each is a module with `perform(project, payload)`, which returns the result."""

from importlib import import_module
from typing import Any

from amplifier_agent.awm.errors import INVALID_PAYLOAD, AwmError
from amplifier_agent.awm.payloads import COMMANDS
from amplifier_agent.awm.project import Project
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.validation import Location, ValidationError


def read_payload(command: str, payload: Any) -> Json:
    try:
        return COMMANDS[command].payload.read(payload, Location(("payload",)))
    except ValidationError as error:
        raise AwmError(INVALID_PAYLOAD, str(error)) from error


def call(project: Project, command: str, payload: Json) -> Json:
    """Validate the payload and run the command. Prints nothing; fails with `AwmError`."""
    payload = read_payload(command, payload)
    return dict(import_module(f"{__name__}.{command}").perform(project, payload))
