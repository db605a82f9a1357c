"""`sessions diff` and `sessions apply`: the work of a sandboxed session."""

import os
import sys

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import printable
from amplifier_agent.environments.patches import applying
from amplifier_agent.environments.patches.diffing import as_diff
from amplifier_agent.environments.patches.patch import APPLIED, KEPT, Patch, latest_patch
from amplifier_agent.store.session import lock_session
from amplifier_agent.store.sessions import SessionInfo


def show_diff(stored: SessionInfo) -> None:
    is_terminal = sys.stdout.isatty()
    diff = as_diff(_patch_of(stored), binary=not is_terminal)
    if is_terminal:
        sys.stdout.write(printable(diff.decode(errors="backslashreplace")))
    else:
        sys.stdout.buffer.write(diff)


def apply_patch(stored: SessionInfo, undo: bool, force: bool) -> None:
    with lock_session(stored.folder):
        patch = _patch_of(stored)
        if patch.status == (KEPT if undo else APPLIED):
            print(
                f"Nothing to do: they are {'not' if undo else 'already'} applied.", file=sys.stderr
            )
            return
        if undo:
            applying.undo(patch, os.environ)
        else:
            applying.apply(patch, os.environ, force)
    print(printable(f"{'Undone' if undo else 'Applied'} in {patch.project}:"))
    for line in patch.summary():
        print(printable(f"    {line}".replace("\n", r"\n")))


def _patch_of(stored: SessionInfo) -> Patch:
    if patch := latest_patch(stored.folder):
        return patch
    problem = f"The session {stored.id} has no changes from a sandbox."
    raise AgentError("invalid_session", problem, "Only --sandbox and --twin runs leave them.")
