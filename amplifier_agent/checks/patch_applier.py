"""What becomes of the changes made in a sandbox: they are applied, or else kept as a patch."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.checks.paths import notable_paths
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import ChangesSettled, Progress, Warned
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.patches import applying
from amplifier_agent.environments.patches.merge_queue import CheckedTree, apply_checked
from amplifier_agent.environments.patches.patch import (
    APPLIED,
    KEPT,
    PARTIAL,
    Patch,
    latest_patch,
    new_patch,
)
from amplifier_agent.environments.patches.state import name_some, parent_of
from amplifier_agent.environments.patches.withholding import folders_on_path
from amplifier_agent.environments.sandbox import Sandbox

# Says whether to apply the patch. Called on the turn's thread.
ConfirmPatch = Callable[[Patch, CancelToken], bool]


class PatchApplier:
    def __init__(
        self, sandbox: Sandbox, options: CheckOptions, confirm: ConfirmPatch | None
    ) -> None:
        self.commands: Sequence[str] = options.checks  # The summary points out what these use.
        self._sandbox = sandbox
        self._options = options
        self._confirm = confirm
        self._is_first_turn = True

    @contextmanager
    def for_turn(self, turn: TurnContext) -> Iterator[None]:
        """However the block ends, the work is in the project or in a patch."""
        if not turn.folder:
            remedy = "Point AMPLIFIER_AGENT_HOME at a writable folder."
            raise AgentError("invalid_session", "A sandbox needs a stored session.", remedy)
        applying.refuse_if_half_applied(self._sandbox.project, turn.runtime.env)
        self._turn, self._is_final = turn, False
        self.patch = new_patch(turn.folder, self._sandbox.project)
        self._sandbox.changes.begin(self.patch.blobs)
        try:
            yield
        except BaseException as error:
            self._finish(error)
            raise
        self._finish(None)

    def restore_kept_work(self) -> None:
        """A resumed model remembers its earlier work, so it should find it in the sandbox."""
        turn, store = self._turn, self._turn.runtime.spec.store
        if self._is_first_turn and turn.folder and store and store.start == "resume":
            kept = latest_patch(turn.folder)
            if kept and kept.status == KEPT and kept.project != self._sandbox.project:
                problem = f"The changes kept in {kept.folder} are for {kept.project}"
                turn.emit(Warned("patch_left_out", f"{problem}, so this turn starts without them."))
            elif kept and kept.status == KEPT:
                self._sandbox.restore(kept)
                turn.emit(
                    Progress(f"Continuing from {len(kept.files()):,} change(s) not yet applied")
                )
        self._is_first_turn = False
        if conflicts := self._sandbox.changes.conflicts:
            problem = f"The user changed the same lines as you did in {name_some(conflicts)}"
            turn.notes.append(f"[{problem}. Resolve the conflict markers there.]")

    def collect(self) -> None:
        try:
            self._sandbox.collect(self.patch, self._options.clean)
        except BaseException:
            self.patch.changes, self._is_final = [], True
            where = self._sandbox.preserve()
            self._turn.emit(Warned("patch_not_stored", f"The work is not in a patch. {where}"))
            raise

    def apply(
        self,
        checked: CheckedTree | None,
        check_again: Callable[[], CheckedTree | None],
        unrelated: Collection[str],
    ) -> bool:
        """Apply the patch that was last collected. False if the user keeps it, or a check fails.

        `checked` is the state of the project on which its checks passed, if it has checks.
        """
        patch, turn, env = self.patch, self._turn, self._turn.runtime.env
        self._is_final = True
        if not patch.changes:
            return True
        if self._options.no_apply or (self._confirm and not self._confirm(patch, turn.cancel)):
            return False
        turn.cancel.check()
        if not checked:
            applying.apply(patch, env)
        elif not apply_checked(patch, checked, check_again, env, turn.emit, turn.cancel, unrelated):
            return False
        self._sandbox.changes.mark_applied()
        return True

    def _finish(self, error: BaseException | None) -> None:
        if not self._is_final:
            with suppress(OSError, AgentError):  # It was reported, and the first error matters.
                self.collect()
        patch, emit = self.patch, self._turn.emit
        if patch.withheld:
            problem = "These could run commands on this machine, and do not come back"
            emit(Warned("paths_withheld", f"{problem}: {name_some(patch.withheld)}."))
        if not patch.changes:
            patch.discard()
            return
        if patch.status != APPLIED:
            from amplifier_agent.environments.patches.diffing import write_diff

            write_diff(patch)
        emit(self._summary())
        if patch.status == PARTIAL:
            partial = applying.cut_short(patch)
            emit(Warned("apply_cut_short", f"{partial.message} {partial.remediation}"))
        elif patch.status != APPLIED and isinstance(error, AgentError):
            error.remediation = (
                f"{error.remediation or ''} The project is unchanged, and "
                f"`amplifier-agent sessions diff {self._turn.session_id}` shows the work."
            ).strip()

    def _summary(self) -> ChangesSettled:
        patch, files = self.patch, self.patch.files()
        cwd = os.path.relpath(self._sandbox.environment.cwd, patch.project)
        reasons = notable_paths((p for _, p in files), patch.ignored, self.commands, cwd)
        if on_path := folders_on_path(patch.project, self._turn.runtime.env):
            programs = (p for _, p in files if parent_of(p) in on_path and not p.endswith("/"))
            reasons |= dict.fromkeys(programs, "on your PATH")
        first = [f"{letter} {path}" for letter, path in files if path in reasons]
        shown = {*first, *(f"{line} (ignored)" for line in first)}
        lines = first + [line for line in patch.summary() if line not in shown]
        return ChangesSettled(lines, patch.status == APPLIED, self._turn.session_id, reasons, files)
