"""The git branch and state and the top of the tree, which a model would spend a step on."""

import os
from collections.abc import Sequence
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.secrets import redact
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.base import is_inside

MAX_BYTES = 600
GIT_SECONDS = 2
_MAX_CHANGES_BYTES = 220
_MAX_BRANCH_BYTES = 100
_STATUS = ("status", "--short", "--branch", "--no-renames", "--untracked-files=normal")
_START, _END = "<project-at-start>\n", "\n</project-at-start>"


def project_overview(turn: TurnContext) -> str:
    """Empty outside a git repository."""
    runtime = turn.runtime
    try:
        if not (root := _repository_root(turn)):
            return ""
        names = [name for name in runtime.environment.names(".") if name not in (".git", ".git/")]
        lines = _git_lines(turn, root)
    except OSError:
        return ""
    names.sort(key=lambda name: (name.startswith("."), not name.endswith("/")))
    head = _START + "".join(f"{line}\n" for line in lines) + "Files: "
    files = _listing(names, MAX_BYTES - len(f"{head}{_END}".encode())) or "none"
    return redact(f"{head}{files}{_END}", runtime.secrets())


def _repository_root(turn: TurnContext) -> str | None:
    environment = turn.runtime.environment
    folder = environment.cwd
    while not environment.info(os.path.join(folder, ".git")):
        if folder == "/" or turn.runtime.spec.approval == "no":  # That declines reading above it.
            return None
        folder = os.path.dirname(folder)
    return folder


def _git_lines(turn: TurnContext, root: str) -> list[str]:
    branch, *changes = _git_status(turn, root).splitlines() or [""]
    if branch.startswith("## "):
        state = _listing([line.strip() for line in changes], _MAX_CHANGES_BYTES) or "none"
        return [f"Git branch: {_listing([branch[3:]], _MAX_BRANCH_BYTES)}", f"Uncommitted: {state}"]
    environment, path = turn.runtime.environment, f"{root}/.git/HEAD"
    with suppress(OSError):
        if is_inside(environment.resolve(path), root):
            head = environment.read(path, 0, 4096).decode(errors="replace").strip()
            if branch := head.partition("ref: refs/heads/")[2]:
                return [f"Git branch: {_listing([branch], _MAX_BRANCH_BYTES)}"]
    return []


def _git_status(turn: TurnContext, root: str) -> str:
    """Empty if commands are declined, or git is missing, fails or is slow."""
    runtime = turn.runtime
    if runtime.spec.approval == "no":
        return ""
    with suppress(AgentError):
        if runtime.sandbox:
            command = (
                f"git --no-optional-locks -c color.status=false {' '.join(_STATUS)} 2>/dev/null"
            )
            result = runtime.sandbox.run(command, GIT_SECONDS, turn.cancel)
        else:
            from amplifier_agent.core.git import run_git

            result = run_git(
                _STATUS,
                cwd=runtime.spec.cwd,
                env=runtime.child_env,
                timeout=GIT_SECONDS,
                cancel=turn.cancel,
                config={"color.status": "false"},
                variables={"GIT_WORK_TREE": root},  # Its config could name any folder.
            )
        if not (result.status or result.timed_out):
            return result.stdout.text()
    return ""


def _listing(items: Sequence[str], room: int) -> str:
    """As many as fit in `room` bytes, and the number of the others."""
    shown, room = [], room - len(f"({len(items)} not shown)")
    for item in items:
        if item.isprintable() and (size := len(item.encode()) + 2) <= room:
            shown.append(item)
            room -= size
    left_out = len(items) - len(shown)
    return ", ".join([*shown, f"({left_out} not shown)"] if left_out else shown)
