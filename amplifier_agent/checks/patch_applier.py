"""What becomes of the changes made in a sandbox: they are applied, or else kept as a patch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import ChangesSettled, Progress, Warned
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.patches import applying
from amplifier_agent.environments.patches.patch import (
    APPLIED,
    KEPT,
    PARTIAL,
    Patch,
    latest_patch,
    new_patch,
)
from amplifier_agent.environments.sandbox import Sandbox


class PatchApplier:
    def __init__(
        self,
        sandbox: Sandbox,
        options: CheckOptions,
        confirm: Callable[[str, CancelToken], bool] | None,
    ) -> None:
        self._place = sandbox
        self._options = options
        self._confirm = confirm
        self._is_first_turn = True

    @contextmanager
    def for_turn(self, turn: TurnContext) -> Iterator[None]:
        """However the block ends, the work is in the project or in a patch."""
        if not turn.folder:
            remedy = "Point AMPLIFIER_AGENT_HOME at a writable folder."
            raise AgentError("invalid_session", "A sandbox needs a stored session.", remedy)
        self._turn, self._emit, self._env = turn, turn.emit, turn.runtime.env
        applying.refuse_if_half_applied(self._place.project, self._env)
        latest = latest_patch(turn.folder)
        self._earlier = latest if latest and latest.status == KEPT else None
        self._patch, self._gathered = new_patch(turn.folder, self._place.project), False
        self._place.changes.begin(self._patch.blobs)
        if self._is_first_turn and self._earlier:
            store = turn.runtime.spec.store
            if not (store and store.start == "resume" and self._carry_over(self._earlier)):
                self._earlier = None
        self._is_first_turn = False
        try:
            yield
        except BaseException as error:
            self._finish(error)
            raise
        self._finish(None)

    def _carry_over(self, kept: Patch) -> bool:
        """The model remembers its earlier work, so it should find it there."""
        if kept.project != self._place.project or applying.conflicts(kept):
            problem = "no longer fit the project, so this turn starts without them"
            self._emit(Warned("patch_left_out", f"The changes kept in {kept.folder} {problem}."))
            return False
        self._place.restore(kept)
        self._emit(Progress(f"Going on from {len(kept.summary())} change(s) not yet applied"))
        return True

    def apply(self, before_applying: Callable[[], None]) -> None:
        patch, options = self._patch, self._options
        self._gather()
        if not options.no_apply:
            applying.refuse_conflicts(patch)
        before_applying()
        if patch.changes and not options.no_apply and self._confirmed():
            applying.apply(patch, self._env)
            self._place.changes.mark_applied()

    def _confirmed(self) -> bool:
        from amplifier_agent.environments.patches.diffing import as_diff

        confirm = self._confirm
        return not confirm or confirm(
            as_diff(self._patch).decode(errors="replace"), self._turn.cancel
        )

    def _gather(self) -> None:
        self._gathered = True
        try:
            self._patch.changes = self._place.changes.finish()
            self._patch.save(KEPT)
        except BaseException:
            self._patch.changes = []
            where = self._place.preserve()
            self._emit(Warned("patch_not_stored", f"The work is not in a patch. {where}"))
            raise
        if self._earlier:
            self._earlier.supersede()

    def _finish(self, error: BaseException | None) -> None:
        if not self._gathered:
            with suppress(OSError, AgentError):  # It was reported, and the first error matters.
                self._gather()
        patch, session_id = self._patch, self._turn.session_id
        if not patch.changes:
            patch.discard()
            return
        is_applied = patch.status == APPLIED
        if not is_applied:
            from amplifier_agent.environments.patches.diffing import write_diff

            write_diff(patch)
        self._emit(ChangesSettled(patch.summary(), is_applied, session_id))
        if patch.status == PARTIAL:
            problem = applying.cut_short(patch)
            self._emit(Warned("apply_cut_short", f"{problem.message} {problem.remediation}"))
        elif not is_applied and isinstance(error, AgentError):
            error.remediation = (
                f"{error.remediation or ''} The project is unchanged, and "
                f"`amplifier-agent sessions diff {session_id}` shows the work."
            ).strip()
