"""The hook of a checked run: rounds of checks, and what becomes of a sandbox's changes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from amplifier_agent.checks.commands import RESUME, Round, announcement, feedback
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Warned
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.hooks import Hook, Stop
from amplifier_agent.engine.runtime import Runtime, TurnContext
from amplifier_agent.engine.secrets import passed_names

if TYPE_CHECKING:
    from amplifier_agent.checks.change_guard import ChangeGuard
    from amplifier_agent.checks.gate import Gate
    from amplifier_agent.checks.patch_applier import PatchApplier
    from amplifier_agent.environments.sandbox import Sandbox


class CheckedRun(Hook):
    """Opens the sandbox, if there is one, and makes it the session's environment."""

    def __init__(
        self,
        runtime: Runtime,
        options: CheckOptions,
        confirm: Callable[[str, CancelToken], bool] | None,
        cancel: CancelToken,
    ) -> None:
        self._options = options
        self._gate: Gate | None = None
        self._sandbox: Sandbox | None = None
        self._applier: PatchApplier | None = None
        self._guard: ChangeGuard | None = None
        if options.gate:
            from amplifier_agent.checks import gate

            self._gate = gate.Gate(runtime, options)
        if options.isolates:
            from amplifier_agent.checks import patch_applier
            from amplifier_agent.environments.sandbox import open_sandbox
            from amplifier_agent.environments.sandbox.spec import SandboxSpec

            cwd, env = runtime.spec.cwd, runtime.env
            spec = SandboxSpec(
                cwd, env, passed_names(env), options.twin, options.network, options.expose
            )
            sandbox = runtime.resources.enter_context(open_sandbox(spec, runtime.log.emit, cancel))
            runtime.sandbox, self._sandbox = sandbox.environment, sandbox
            self._applier = patch_applier.PatchApplier(sandbox, options, confirm)

    @contextmanager
    def for_turn(self, turn: TurnContext) -> Iterator[None]:
        self._turn, self._rounds, self._reply = turn, 0, ""
        with ExitStack() as stack:
            if self._applier:
                stack.enter_context(self._applier.for_turn(turn))
            if self._gate:
                self._gate.open_receipt(turn, self._sandbox)
            if self._sandbox and self._options.checks:
                from amplifier_agent.checks import change_guard

                self._guard = change_guard.ChangeGuard(self._sandbox, turn.runtime.child_env)
            yield
            if self._applier:
                self._applier.apply(before_applying=self._conclude)
            else:
                self._conclude()

    def instructions(self) -> str:
        options = self._options
        sections = (
            announcement(options.checks) if options.checks else "",
            self._gate.instructions if self._gate else "",
            _sandbox_instructions(options) if self._sandbox else "",
        )
        return "\n\n".join(filter(None, sections))

    def before_stop(self, stop: Stop) -> str | None:
        if not (self._options.checks or self._gate):
            return None
        turn, limit = self._turn, stop.limit
        self._rounds += 1
        checks = self._run_round()
        if checks.failures:
            limit = limit or turn.budget.reached
            if limit or self._rounds > (self._options.check_rounds or 0):
                raise _not_accepted(checks, limit)
            return feedback(checks.failures)
        if not checks.has_checked:
            unchecked = "The gate selected no check for these changes."
            if limit:
                raise AgentError("checks_failed", f"{limit.message} {unchecked}", RESUME)
            turn.emit(Warned("nothing_checked", unchecked))
        elif limit:
            turn.emit(Warned(limit.code, f"{limit} The checks pass all the same."))
        self._reply, stop.limit = stop.reply, None
        return None

    def _run_round(self) -> Round:
        def run() -> Round:
            checks = Round(self._rounds, self._turn)
            for command in self._options.checks:
                checks.run(command, self._options.check_timeout)
            return checks

        checks = self._guard.check(run) if self._guard else run()
        if self._gate:
            self._gate.judge(checks)
        return checks

    def _conclude(self) -> None:
        if self._guard:
            self._guard.refuse_late_changes()
        if self._gate:
            self._gate.close(self._reply, self._turn)


def _sandbox_instructions(options: CheckOptions) -> str:
    offline = "" if options.twin or options.network else " There is no network."
    return (
        "# Sandbox\n\nYour tools act on a copy of the project in a disposable machine. Only "
        f"changes to the project's files come back: commits and anything else do not.{offline}"
    )


def _not_accepted(checks: Round, limit: AgentError | None) -> AgentError:
    names = "; ".join(one_line(check.command, 200) for check in checks.failures)
    return AgentError(
        "checks_failed",
        f"After round {checks.number}, these checks fail: {names}. {limit or ''}".strip(),
        RESUME,
    )
