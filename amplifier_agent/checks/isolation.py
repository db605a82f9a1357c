"""Work in a sandbox or twin: only its patch reaches the checks, and then the project."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from amplifier_agent.bundle.locations import user_skill_roots
from amplifier_agent.checks.commands import Round
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.checks.patch_applier import ConfirmPatch, PatchApplier
from amplifier_agent.checks.paths import PathPatterns
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import Progress, Warned
from amplifier_agent.engine.runtime import Runtime, TurnContext
from amplifier_agent.engine.secrets import passed_names
from amplifier_agent.environments.patches.merge_queue import CheckedTree
from amplifier_agent.environments.patches.state import Change, name_some
from amplifier_agent.environments.sandbox import open_sandbox
from amplifier_agent.environments.sandbox.checking import open_check_sandbox
from amplifier_agent.environments.sandbox.spec import SandboxSpec
from amplifier_agent.twin.limits import parse_limits
from amplifier_agent.twin.records import LANDLOCK, NAMESPACES

RunChecks = Callable[[Round], None]


class IsolatedWork:
    def __init__(
        self,
        runtime: Runtime,
        options: CheckOptions,
        confirm: ConfirmPatch | None,
        cancel: CancelToken,
    ) -> None:
        cwd, env = runtime.spec.cwd, runtime.env
        denials = runtime.settings.permissions.read_denials if runtime.settings else []
        skill_roots = user_skill_roots(runtime.spec.config, cwd, env)
        self.spec = SandboxSpec(
            cwd,
            env,
            passed_names(env),
            options.twin,
            options.network,
            options.expose,
            allow_hosts=options.allow_hosts,
            isolation=options.isolation or NAMESPACES,
            hide=options.hide,
            denied=[] if options.twin else [rule.path_regex for rule in denials],
            limits=parse_limits(options.max_memory, options.max_processes, options.max_disk),
            skill_folders=[root.path for root in skill_roots if not root.project],
        )
        opening = open_sandbox(self.spec, runtime.log.emit, cancel)
        self.sandbox = runtime.resources.enter_context(opening)
        runtime.sandbox = self.sandbox.environment
        if options.isolation == LANDLOCK:
            runtime.restore_project = self._restore_project
        self.applier = PatchApplier(self.sandbox, options, confirm)
        self._options = options
        self._protected = PathPatterns(options.protect)

    def _restore_project(self) -> None:
        with self.sandbox.changes.open():  # Opening a sandbox's files stops its work in place.
            pass

    @contextmanager
    def for_turn(self, turn: TurnContext) -> Iterator[None]:
        self._turn = turn
        self._checked: CheckedTree | None = None  # The project as the latest checks saw it.
        self._rejected: object = None  # The work that the latest feedback was about.
        try:
            with self.applier.for_turn(turn):
                yield
        finally:
            self.sandbox.report_network_failures(turn.emit)

    def instructions(self) -> str:
        options = self._options
        sentences = [f"# Sandbox\n\n{self.sandbox.description}"]
        if options.clean:
            sentences.append("Files that git ignores do not come back.")
        if options.has_checks and not options.checks_in_twin:
            sentences.append("The checks run in a fresh machine that gets only what comes back.")
        return " ".join(sentences)

    def check(self, checks: Round, run_checks: RunChecks) -> None:
        """Judge the patch that was last collected."""
        self._checked = None
        if not self._report_protected(checks) and self._options.has_checks:
            if self._options.checks_in_twin:
                self._check_in_twin(checks, run_checks)
            else:
                self._check_in_fresh_sandbox(checks, run_checks)

    def _report_protected(self, checks: Round) -> bool:
        """Whether the patch touches a protected path."""
        if not self._options.protect:
            return False
        linked = self._protected.link_targets(self.sandbox.project)
        touched = [
            f"{how} {path}"
            for how, path in self.applier.patch.files()
            if self._protected.matches(path) or f"{path.rstrip('/')}/".startswith(linked)
        ]
        if touched:
            problem = "These paths are protected. Restore them, and delete those that you added"
            checks.report("protected paths", False, f"{problem}: {name_some(touched, 50)}")
        return bool(touched)

    def _check_in_fresh_sandbox(self, checks: Round, run_checks: RunChecks) -> None:
        turn, options, patch = self._turn, self._options, self.applier.patch
        with open_check_sandbox(self.spec, patch, turn.emit, turn.cancel, options.clean) as box:
            checks.environment, self._checked = box.environment, box.checked
            if not checks.set_up(options.setup, options.check_timeout, box.setup_environment):
                return
            if options.setup:
                box.changed_files()
            run_checks(checks)
            if not checks.failures and (changed := box.changed_files()):
                problem = "The checks changed these in their own sandbox, which is discarded"
                turn.emit(Warned("changed_by_checks", f"{problem}: {name_some(changed)}."))

    def _check_in_twin(self, checks: Round, run_checks: RunChecks) -> None:
        """The checks need the twin's services, so they run where files can still change."""
        self._checked = self.sandbox.update()
        self.applier.collect()
        for is_second_run in (False, True):
            before = self._tracked_changes()
            run_checks(checks)
            self.applier.collect()
            changed = sorted({change.path for change in before ^ self._tracked_changes()})
            if checks.failures or not changed or self._report_protected(checks):
                return
            if is_second_run:  # Such as a report with the time in it. No run would leave it alone.
                problem = "These changed again while the checks ran, so they are not checked"
                self._turn.emit(Warned("unchecked_files", f"{problem}: {name_some(changed)}."))
            else:
                names = name_some(changed, 3)
                self._turn.emit(Progress(f"{names} changed during the checks, so they run again"))

    def _tracked_changes(self) -> set[Change]:
        patch = self.applier.patch
        return {c for c in patch.changes if not c.is_only_a_folder and c.path not in patch.ignored}

    def prepare_retry(self) -> Sequence[str]:
        """Give the model the project that the checks saw. Returns what else it should know."""
        self.sandbox.update()
        self.applier.collect()
        self._rejected = self._work()
        options, notes = self._options, []
        if self._checked and not options.checks_in_twin:
            ignored = "files that git ignores, an empty folder, " if options.clean else ""
            notes.append(
                "They ran in a fresh machine with only your changes to the project. If they pass "
                f"for you, they rely on something that stayed behind: {ignored}an installed "
                "package, a file in /tmp or the home, a commit, or a running process."
            )
            if os.geteuid() != 0 and options.isolation != LANDLOCK and not options.twin:
                notes.append("They ran as an ordinary user, so file permissions apply to them.")
        if withheld := self.applier.patch.withheld:
            notes.append(f"These never leave the sandbox: {name_some(withheld)}.")
        return notes

    def may_check_differently(self) -> bool:
        """Since `prepare_retry`. In a twin the checks also see changes outside the project."""
        return self._options.checks_in_twin or self._work() != self._rejected

    def _work(self) -> object:
        patch = self.applier.patch
        return list(patch.changes), dict(patch.times)

    def apply(self, check_again: Callable[[], bool], unrelated: Collection[str]) -> bool:
        return self.applier.apply(
            self._checked, lambda: self._checked if check_again() else None, unrelated
        )
