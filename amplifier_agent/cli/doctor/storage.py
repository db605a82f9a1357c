"""Checks of the storage folders."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from amplifier_agent.boot import bytecode_cache
from amplifier_agent.cli.doctor.findings import FAIL, INFO, OK, Env, Findings
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import HOME_VARIABLE, agent_home


def root(name: str, env: Env) -> Findings:
    from amplifier_agent.core.files import write_atomic

    with temporary_folder(name, env) as folder:
        write_atomic(f"{folder}/trial", b"trial")
    yield OK, f"{agent_home(env)}/{name} is writable"


def sessions(env: Env) -> Findings:
    from amplifier_agent.core.events import LogEntry, MessageAdded
    from amplifier_agent.core.messages import user_message
    from amplifier_agent.store.session import StoredSession

    message = user_message("Is this kept?")
    with temporary_folder("state", env) as folder:
        written, read = StoredSession(folder, "new"), StoredSession(folder, "resume")
        with written.opened(lambda warning: None):
            written.append(LogEntry(MessageAdded(message), 1))
        with read.opened(lambda warning: None):
            stored = read.history.messages
    if stored == [message]:
        yield OK, "a trial session was written and read back"
    else:
        yield FAIL, "a trial session came back changed"


def cache(required: bool, env: Env) -> Findings:
    if bytecode_cache.is_warm(env):
        yield OK, bytecode_cache.cache_folder(env)
    else:
        yield FAIL if required else INFO, "missing or damaged. Run `amplifier-agent prepare`."


@contextmanager
def temporary_folder(name: str, env: Env) -> Iterator[str]:
    """A temporary folder in that root, or where it would be made: `migrate` needs it absent."""
    wanted = parent = f"{agent_home(env)}/{name}"
    while not os.path.lexists(parent):
        parent = os.path.dirname(parent)
    try:
        with tempfile.TemporaryDirectory(prefix=".amplifier-doctor-", dir=parent) as folder:
            yield folder
    except OSError as error:
        remedy = f"Point {HOME_VARIABLE} at a writable folder with free space."
        raise AgentError(
            "runtime", f"Cannot write to {wanted}: {error.strerror}", remedy
        ) from error
