"""A folder for all that one task leaves on a machine: its clone, sandboxes and sessions."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked, make_private_folder
from amplifier_agent.core.paths import STATE_VARIABLE, agent_home
from amplifier_agent.twin import records, twins
from amplifier_agent.twin.folders import remove_tree

Env = Mapping[str, str]


@contextmanager
def task_workspace(env: Env) -> Iterator[tuple[str, Env]]:
    """The folder, and the variables with which a run keeps its state there."""
    sweep(env)
    folder = f"{_parent(env)}/{os.urandom(6).hex()}"
    with ExitStack() as stack:
        with locked(f"{_parent(env)}.lock"):  # A sweep must not find it before it is locked.
            os.mkdir(folder, 0o700)
            _lock(folder, stack)
        stack.callback(_remove, folder, env)
        yield folder, _with_state_in(folder, env)


def sweep(env: Env) -> None:
    """Remove the folders of tasks that were killed."""
    make_private_folder(parent := _parent(env))
    with ExitStack() as stack:
        with locked(f"{parent}.lock"):
            abandoned = [name for name in os.listdir(parent) if _lock(f"{parent}/{name}", stack)]
        for name in abandoned:
            _remove(f"{parent}/{name}", env)


def _parent(env: Env) -> str:
    # Sandboxes hide the home, so no task sees another's clone.
    return os.path.realpath(f"{agent_home(env)}/state/batch")


def _with_state_in(folder: str, env: Env) -> Env:
    return {**env, STATE_VARIABLE: f"{folder}/state"}


def _lock(folder: str, stack: ExitStack) -> bool:
    with suppress(OSError), ExitStack() as opened:
        opened.callback(os.close, fd := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stack.push(opened.pop_all())
        return True
    return False


def _remove(folder: str, env: Env) -> None:
    env = _with_state_in(folder, env)
    with suppress(AgentError, OSError):  # The next sweep tries again.
        for twin_id in records.stored_ids(env):
            twins.destroy(twins.find(twin_id, env))
        remove_tree(folder)
