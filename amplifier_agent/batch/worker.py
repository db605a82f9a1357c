"""The process that does one unit of work: a fresh clone, a checked run, and the outcome.

It reads the unit from the first line of stdin, and prints its messages. When stdin closes, its
parent has ended or wants it to stop. Given a path, it saves the outcome there instead of printing
it, so that finished work survives the parent.
"""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from amplifier_agent.app import SessionSpec, run_task
from amplifier_agent.batch.repositories import check_out, fetch_commit
from amplifier_agent.batch.submodules import SubmoduleCloner
from amplifier_agent.batch.unit import make_outcome
from amplifier_agent.batch.workspace import task_workspace
from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.core.cancel import CancelToken, cancel_on_signals
from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.commands import CommandError
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.events import LogEntry, ModelCalled, TurnStarted, Warned
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.git import run_git
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Usage, user_message
from amplifier_agent.core.text import well_formed
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.environments.patches import applying
from amplifier_agent.environments.patches.diffing import as_diff
from amplifier_agent.environments.patches.patch import Patch, latest_patch
from amplifier_agent.environments.patches.state import name_some
from amplifier_agent.store.journal import Writer
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.timeline import Timeline
from amplifier_agent.store.trajectory import as_atif
from amplifier_agent.store.workspaces import session_folder

STOP_SECONDS = 30
_WORKSPACE = "batch"
_MAX_WARNINGS = 20
# Git LFS would keep a file's content in the clone, which is deleted.
_WITHOUT_LFS = {"filter.lfs.clean": "", "filter.lfs.process": "", "filter.lfs.required": "false"}
_ABOUT_THE_SESSION = r"(The project is unchanged|To continue, resume|Resume the session).*"


def main(argv: list[str]) -> int:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):  # The parent was killed while it wrote.
        return 1
    if not argv:  # On another machine, where no driver has done this.
        warm_if_missing(os.environ)
    cancel = CancelToken()
    with cancel_on_signals(cancel), ExitStack() as clean_up:
        threading.Thread(target=_stop_with_parent, args=(cancel,), daemon=True).start()
        outcome = _UnitRun(json.loads(line), cancel).perform(clean_up)
        if argv:
            write_atomic(argv[0], dumps(outcome).encode())
    if not argv:
        _send(outcome)
    return 0


def _stop_with_parent(cancel: CancelToken) -> None:
    while os.read(0, 4096):
        pass
    cancel.cancel()
    time.sleep(STOP_SECONDS)
    os._exit(1)


def _send(message: Json) -> None:
    data = memoryview(f"{dumps(message)}\n".encode())
    with suppress(BrokenPipeError):
        while data:
            data = data[os.write(1, data) :]


class _UnitRun:
    def __init__(self, unit: Json, cancel: CancelToken) -> None:
        self._unit, self._cancel = unit, cancel
        self._timeline = Timeline(Writer())
        self._result = TurnResult("", "", "", Usage())
        self._spent = Usage()
        self._models: dict[str, str] = {}  # By session id.
        self._warnings: list[str] = []
        self._base: str | None = None

    def perform(self, clean_up: ExitStack) -> Json:
        watch, patch = Stopwatch(), b""
        try:
            folder, env = clean_up.enter_context(task_workspace(os.environ))
            patch = self._run(f"{folder}/repo", env)
        except Cancelled:
            self._result = self._result._replace(interrupted=True)
        except Exception as error:
            self._result = self._result._replace(error=AgentError.wrap(error))
        if (failure := self._result.error) and failure.remediation:
            # The session is deleted with the clone.
            advice = re.sub(_ABOUT_THE_SESSION, "", failure.remediation)
            failure.remediation = advice.strip() or None
        facts = {
            "baseCommit": self._base,
            "model": self._models.get(self._result.session_id),
            "durationMs": watch.milliseconds,
            "warnings": self._warnings,
        }
        trajectory = as_atif(self._timeline) if self._models else ""
        return make_outcome(self._unit, self._result, facts, patch, trajectory)

    def _run(self, clone: str, env: Mapping[str, str]) -> bytes:
        unit, cancel = self._unit, self._cancel
        try:
            self._base = base = fetch_commit(unit["repo"], unit["ref"], clone, env, cancel)
            check_out(unit["repo"], clone, env, cancel, base)
            submodules = self._add_submodules(clone, env)
        except CommandError as error:
            raise AgentError("clone_failed", error.message) from None
        spec = SessionSpec.from_json(unit["spec"])
        # A commit cannot hold work in a submodule, so the model had better know from the start.
        patterns = ["/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in submodules]
        checks = spec.checks._replace(protect=(*spec.checks.protect, *patterns))
        spec = replace(spec, cwd=clone, store=SessionChoice(_WORKSPACE), checks=checks)
        prompt = user_message(unit["prompt"])
        self._result = run_task(spec, env, prompt, self._listen, cancel=cancel)
        if self._result.interrupted or not self._result.changes:
            return b""
        if not (patch := latest_patch(session_folder(_WORKSPACE, self._result.session_id, env))):
            return b""
        if empty := [path for how, path in patch.files() if how == "A" and path.endswith("/")]:
            self._warnings.append(f"A git patch cannot add empty folders: {name_some(empty, 10)}.")
        try:
            return _as_git_diff(patch, base, submodules, env)
        except AgentError as error:
            message = f"Git cannot commit this work. {error}"
            failure = self._result.error or AgentError("runtime", message)
            self._result = self._result._replace(error=failure)
            return as_diff(patch, binary=True)

    def _add_submodules(self, clone: str, env: Mapping[str, str]) -> list[str]:
        cloner = SubmoduleCloner(self._unit["submoduleHosts"], env, self._cancel)
        paths = cloner.fill(clone, self._unit["repo"])
        for folder, reason in list(cloner.left_empty.items())[: _MAX_WARNINGS // 2]:
            path = well_formed(os.path.relpath(folder, clone))
            self._warnings.append(f"The submodule {path} is empty. {reason}")
        return paths

    def _listen(self, entry: LogEntry) -> None:
        self._timeline.add(entry)
        run = self._unit["run"]
        match entry.event:
            case TurnStarted(session_id, _, provider, model):
                self._models[session_id] = f"{provider}/{model}"
            case ModelCalled(usage=usage):
                self._spent = self._spent.plus(usage)
                _send({"run": run, "type": "spent", "cost": self._spent.cost_text})
            case Warned("provider_rate_limited" | "provider_error", message):
                _send({"run": run, "type": "throttled", "message": message})
            case Warned(_, message) if len(self._warnings) < _MAX_WARNINGS:
                self._warnings += [message] if message not in self._warnings else []


def _as_git_diff(
    patch: Patch, base: str, submodules: Sequence[str], env: Mapping[str, str]
) -> bytes:
    """The work as git would commit it, which may be with other line endings."""
    inside = tuple(f"{path}/" for path in submodules)
    if any(f"{change.path}/".startswith(inside) for change in patch.changes):
        raise AgentError("runtime", "Some of it is in a submodule.")
    applying.apply(patch, env)
    # By name, since the model may have changed what `git add` ignores. Deletions make room first.
    changes = [change for change in patch.changes if not change.is_only_a_folder]
    changes.sort(key=lambda change: bool(change.after and change.after.kind != "folder"))
    paths = b"".join(os.fsencode(change.path) + b"\0" for change in changes)
    arguments = ["update-index", "--add", "--remove", "-z", "--stdin"]
    run_git(arguments, cwd=patch.project, env=env, stdin=paths, config=_WITHOUT_LFS)
    arguments = ["diff-index", "--cached", "--patch", "--binary", "--full-index", base, "--"]
    return run_git(arguments, cwd=patch.project, env=env).stdout.data()
