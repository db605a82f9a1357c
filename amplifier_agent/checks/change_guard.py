"""Checks vouch only for files that hold still while they run.

A check may rewrite what an earlier one passed, and so may a process that the model left running.
"""

from collections.abc import Callable, Mapping

from amplifier_agent.checks.commands import RESUME, Round
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Progress, Warned
from amplifier_agent.environments.patches.ignored import not_ignored
from amplifier_agent.environments.patches.state import State, name_some
from amplifier_agent.environments.sandbox import Sandbox


class ChangeGuard:
    def __init__(self, place: Sandbox, env: Mapping[str, str]) -> None:
        self._place = place
        self._env = env
        self._seen: set[tuple[str, State | None]] = set()
        self._outputs: list[str] = []

    def check(self, run: Callable[[], Round]) -> Round:
        """Run the checks, and once more if they passed on files that have changed since."""
        self._seen, self._outputs = self._look(), []
        checks = run()
        if checks.failures or not (changed := self._changed()):
            return checks
        emit = checks.turn.emit
        emit(Progress(f"{name_some(changed, 3)} changed during the checks, so they run again"))
        checks = run()
        if not checks.failures and (outputs := self._changed()):
            # Such as a report with the time in it. No number of runs would leave that alone.
            self._outputs = outputs
            problem = "These changed again while the checks ran, so no check vouches for them"
            emit(Warned("unchecked_files", f"{problem}: {name_some(outputs)}."))
        return checks

    def refuse_late_changes(self) -> None:
        if late := sorted(set(self._changed()).difference(self._outputs)):
            raise AgentError(
                "checks_failed", f"{name_some(late)} changed after the checks.", RESUME
            )

    def _look(self) -> set[tuple[str, State | None]]:
        return {(c.path, c.after) for c in self._place.changes.so_far() if not c.is_only_a_folder}

    def _changed(self) -> list[str]:
        """Since the last look."""
        before, self._seen = self._seen, self._look()
        paths = {path for path, _ in before ^ self._seen}
        return not_ignored(paths, self._place.project, self._env)
