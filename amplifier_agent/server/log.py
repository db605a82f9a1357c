"""The server's log, on stderr."""

import logging

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Event, ToolStarted, Warned
from amplifier_agent.core.text import one_line

log = logging.getLogger("amplifier_agent.server")


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{timestamp()} [{record.levelname.lower()}] {one_line(record.getMessage(), 2000)}"


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    log.addHandler(handler)
    log.setLevel(level.upper())


def log_event(event: Event) -> None:
    if isinstance(event, Warned):
        log.warning(event.message)
    elif isinstance(event, ToolStarted):
        log.debug(f"Calling {event.call.name}")


def message_with_remedy(error: AgentError) -> str:
    return f"{error.message} {error.remediation or ''}".strip()
