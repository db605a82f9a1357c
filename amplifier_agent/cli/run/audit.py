"""A record of each invocation of `run`, with digests in place of its arguments and environment."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.files import make_private_folder, write_atomic
from amplifier_agent.protocol.version import protocol_version
from amplifier_agent.store.session import keep_under_new_name


def write_audit(
    folder: str,
    argv: list[str],
    env: Mapping[str, str],
    exit_status: int,
    correlation_id: str,
    started_at: str,
) -> None:
    """The caller holds the session's lock."""
    audit = {
        "argvDigest": _digest(argv),
        "envDigest": _digest(f"{name}={value}" for name, value in sorted(env.items())),
        "protocolVersion": protocol_version(),
        "exitCode": exit_status,
        "correlationId": correlation_id,
        "startedAt": started_at,
        "endedAt": timestamp(),
    }
    make_private_folder(f"{folder}/audits")
    path = f"{folder}/audits/turn-turn-1.json"
    with suppress(FileNotFoundError):
        keep_under_new_name(path)
    write_atomic(path, json.dumps(audit, indent=2).encode())


def _digest(words: Iterable[str]) -> str:
    return "sha256:" + hashlib.sha256(b"\0".join(map(os.fsencode, words))).hexdigest()
