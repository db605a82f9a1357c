"""A record of each invocation of `run`, with digests in place of its arguments and environment."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.events import Listener, LogEntry, TurnEnded, TurnStarted, Warned
from amplifier_agent.core.files import make_private_folder, write_atomic
from amplifier_agent.protocol.envelope import Envelope
from amplifier_agent.protocol.version import protocol_version
from amplifier_agent.store.session import keep_under_new_name


def auditing(
    display: Listener, envelope: Envelope, argv: list[str], signals: list[int]
) -> Listener:
    """Wraps `display`. The audit is written as the turn ends, while the session is still locked."""
    folders: list[str] = []

    def listen(entry: LogEntry) -> None:
        event = None if entry.agent else entry.event
        if isinstance(event, TurnStarted) and event.folder:
            folders.append(event.folder)
        elif isinstance(event, TurnEnded) and folders:
            status = event.error.exit_status if event.error else 0
            if event.interrupted and signals:
                status = 128 + signals[0]
            try:
                _write_audit(folders[0], argv, status, envelope)
            except OSError as error:
                warning = Warned("audit_not_stored", f"No audit was stored: {error.strerror}.")
                display(LogEntry(warning))
        display(entry)

    return listen


def _write_audit(folder: str, argv: list[str], exit_status: int, envelope: Envelope) -> None:
    audit = {
        "argvDigest": _digest(argv),
        "envDigest": _digest(f"{name}={value}" for name, value in sorted(os.environ.items())),
        "protocolVersion": protocol_version(),
        "exitCode": exit_status,
        "correlationId": envelope.correlation_id,
        "startedAt": envelope.started_at,
        "endedAt": timestamp(),
    }
    make_private_folder(f"{folder}/audits")
    path = f"{folder}/audits/turn-turn-1.json"
    with suppress(FileNotFoundError):
        keep_under_new_name(path)
    write_atomic(path, json.dumps(audit, indent=2).encode())


def _digest(words: Iterable[str]) -> str:
    return "sha256:" + hashlib.sha256(b"\0".join(map(os.fsencode, words))).hexdigest()
