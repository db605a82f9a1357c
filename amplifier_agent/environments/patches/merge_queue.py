"""Applying a patch only to the state of the project on which its checks passed."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Progress, Warned
from amplifier_agent.environments.patches import applying
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import Change, name_some
from amplifier_agent.environments.patches.tree import Signature, signature

MAX_ATTEMPTS = 5
# A file that changes during this many rounds of checks in a row is taken for a log.
_ROUNDS_OF_A_LOG = 3


class CheckedTree(NamedTuple):
    """The project as a round of checks saw it."""

    files: Mapping[str, Signature]  # Of all that git does not ignore.
    last_apply: Signature
    rescan: Callable[[], Mapping[str, Signature]]
    changes: Sequence[Change] | None = None  # The patch, if the checks ran on a stored one.

    def changed_files(self) -> set[str]:
        now = self.rescan()
        outputs = set()  # This program's own output may be redirected to a file in the project.
        for fd in (1, 2):
            with suppress(OSError):
                outputs.add(signature(os.fstat(fd))[:2])
        changed = {path for path, _ in now.items() ^ self.files.items()}
        return {path for path in changed if now.get(path, ())[:2] not in outputs}


def apply_checked(
    patch: Patch,
    checked: CheckedTree,
    check_again: Callable[[], CheckedTree | None],
    env: Mapping[str, str],
    emit: Emit,
    cancel: CancelToken,
    unrelated: Collection[str] = (),
) -> bool:
    """Apply the patch, checking again first if the project has changed. False if that fails.

    `check_again` runs the checks on the current project, and returns None if they fail. Other runs
    wait meanwhile, so none of them is overtaken twice. Changes to `unrelated` paths do not count.
    """
    history: list[set[str]] = []
    logs: set[str] = set()

    def is_current() -> bool:
        history.append(checked.changed_files().difference(unrelated))
        logs.clear()
        if len(history) >= _ROUNDS_OF_A_LOG:
            logs.update(set.intersection(*history[-_ROUNDS_OF_A_LOG:]))
            logs.difference_update(change.path for change in patch.changes)
        return (
            history[-1] <= logs
            and checked.last_apply == applying.last_apply(patch.project, env)
            and checked.changes in (None, patch.changes)
        )

    with applying.head_of_queue(patch.project, env, cancel):
        while not applying.apply(patch, env, only_if=is_current, sources=checked.files):
            names = name_some(sorted(history[-1]), 5) or "The project"
            if len(history) == MAX_ATTEMPTS:
                raise AgentError(
                    "apply_conflict",
                    f"The project changed during each of {MAX_ATTEMPTS} runs of the checks.",
                    f"Resume the session once it is quiet. Last changed: {names}.",
                )
            emit(Progress(f"{names} changed during the checks, so they run again"))
            if not (again := check_again()):
                return False
            cancel.check()
            checked = again
    if logs:
        problem = "These keep changing in the project, so the checks saw an earlier version"
        emit(Warned("unchecked_files", f"{problem}: {name_some(sorted(logs))}."))
    return True
