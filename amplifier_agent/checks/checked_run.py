"""The hook of a checked run: it decides when the work is accepted, and then has it applied."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from amplifier_agent.checks.commands import RESUME, Round, describe_failures
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Warned
from amplifier_agent.core.messages import NOT_ACCEPTED_PROMPT, ToolCall
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.hooks import Hook, Stop
from amplifier_agent.engine.runtime import Runtime, TurnContext
from amplifier_agent.environments.base import Environment
from amplifier_agent.tools.base import ToolContext

if TYPE_CHECKING:
    from amplifier_agent.checks.baseline import Baseline
    from amplifier_agent.checks.gate import Gate
    from amplifier_agent.checks.isolation import IsolatedWork
    from amplifier_agent.checks.patch_applier import ConfirmPatch


class CheckedRun(Hook):
    """Opens the sandbox, if there is one, and makes it the session's environment."""

    audience = "editors"

    def __init__(
        self,
        runtime: Runtime,
        options: CheckOptions,
        confirm: "ConfirmPatch | None",
        cancel: CancelToken,
    ) -> None:
        self._options = options
        self._gate: Gate | None = None
        self._isolated: IsolatedWork | None = None
        self._baseline: Baseline | None = None
        self._is_set_up = False
        if options.gate:
            from amplifier_agent.checks import gate

            self._gate = gate.Gate(runtime, options, cancel)
        if options.isolates:
            from amplifier_agent.checks import isolation

            self._isolated = isolation.IsolatedWork(runtime, options, confirm, cancel)

    @contextmanager
    def for_turn(self, turn: TurnContext) -> Iterator[None]:
        self._turn, self._reply, self._has_acted = turn, "", False
        self._round: Round | None = None  # The latest.
        self._baseline = None
        isolated, gate = self._isolated, self._gate
        with ExitStack() as stack:
            if isolated:
                stack.enter_context(isolated.for_turn(turn))
            if gate:
                gate.open_receipt(turn, isolated)
            with self._baseline_running():
                if self._baseline and self._options.isolation == "landlock":
                    # It needs the project's folder to itself. Our commands wait until it is done.
                    self._baseline.wait_within_time_limit()
                self._set_up()
                if isolated:
                    isolated.applier.restore_kept_work()
                if self._baseline:
                    self._baseline.wait_briefly()
                yield
            if not isolated or self._apply(isolated):
                self._record_in_gate()

    def instructions(self) -> str:
        options, sections = self._options, []
        if options.checks:
            heading = "# Checks\n\nYour work is accepted only if these pass when you stop:"
            sections.append(heading + _listed(options.checks))
        if options.protect:
            heading = "# Protected paths\n\nYour work is refused if you change, delete or add:"
            sections.append(heading + _listed(options.protect))
        if self._gate:
            sections.append(self._gate.instructions)
        if self._isolated:
            sections.append(self._isolated.instructions())
        return "\n\n".join(sections)

    def before_tool(self, call: ToolCall, context: ToolContext) -> None:
        self._has_acted = True

    def before_stop(self, stop: Stop) -> str | None:
        turn, isolated, earlier = self._turn, self._isolated, self._round
        if isolated:
            isolated.applier.collect()
        if not (self._options.has_checks or self._options.protect):
            return None
        if earlier and earlier.failures and not self._has_changed_something():
            reason = stop.limit or "The model changed nothing since."
            raise _not_accepted(earlier, reason)
        checks = self._run_round(earlier.number + 1 if earlier else 1)
        if not checks.failures:
            self._accept(checks, stop)
            return None
        limit = stop.limit or turn.budget.reached
        if limit or checks.number > (self._options.check_rounds or 0):
            raise _not_accepted(checks, limit or "")
        self._has_acted = False
        return self._feedback(checks)

    def _has_changed_something(self) -> bool:
        return self._has_acted and (not self._isolated or self._isolated.may_check_differently())

    def _set_up(self) -> None:
        if self._options.setup and not self._is_set_up:
            turn = self._turn
            commands = Round(0, turn, turn.runtime.environment, {})
            seconds = min(self._options.check_timeout or 0, turn.budget.seconds_left)
            if not commands.set_up(self._options.setup, seconds, commands.environment):
                if limit := turn.budget.reached:
                    raise limit
                command = one_line(commands.failures[0].command.removeprefix("setup: "), 200)
                remedy = "Correct it. In a sandbox, downloads need --allow-host or --network."
                raise AgentError("setup_failed", f"The set-up command failed: {command}", remedy)
        self._is_set_up = True

    @contextmanager
    def _baseline_running(self) -> Iterator[None]:
        options, isolated = self._options, self._isolated
        if not (isolated and options.has_checks) or options.checks_in_twin or options.no_baseline:
            yield
            return
        from amplifier_agent.checks import baseline

        def run_checks(checks: Round, setup_environment: Environment) -> None:
            if checks.set_up(options.setup, options.check_timeout, setup_environment):
                self._run_commands(checks)
                if self._gate:
                    self._gate.run_unrecorded(checks)

        self._baseline = baseline.Baseline(self._turn, isolated.spec, options.clean, run_checks)
        with self._baseline.running():
            yield

    def _run_commands(self, checks: Round) -> None:
        for command in self._options.checks:
            checks.check(command, command, self._options.check_timeout)

    def _run_round(self, number: int) -> Round:
        def run_checks(checks: Round) -> None:
            self._run_commands(checks)
            if self._gate:
                self._gate.judge(checks)

        passed_before = self._baseline.passed if self._baseline else {}
        self._round = checks = Round(
            number, self._turn, self._turn.runtime.environment, passed_before
        )
        if self._isolated:
            self._isolated.check(checks, run_checks)
        else:
            run_checks(checks)
        return checks

    def _accept(self, checks: Round, stop: Stop) -> None:
        """Work that a limit cut short counts as done only if the checks show progress."""
        self._reply, limit = stop.reply, stop.limit
        if self._gate and not (self._options.checks or self._gate.has_checked):
            unchecked = "The gate selected no check for these changes."
            if limit:
                raise AgentError("checks_failed", f"{limit.message} {unchecked}", RESUME)
            self._turn.emit(Warned("nothing_checked", unchecked))
        elif limit and self._options.has_checks:
            if self._baseline and not self._baseline.is_improved_by(checks):
                reason = "The checks pass, but none of them failed before the work."
                raise AgentError(limit.code, f"{limit.message} {reason}", limit.remediation)
            self._turn.emit(Warned(limit.code, f"{limit} The checks pass all the same."))
            stop.limit = None

    def _feedback(self, checks: Round) -> str:
        sections = [
            NOT_ACCEPTED_PROMPT,
            describe_failures(checks.failures),
            *(self._isolated.prepare_retry() if self._isolated else ()),
            "Fix the cause, and do not weaken a check or a test. They run again when you stop.",
        ]
        return "\n\n".join(sections)

    def _apply(self, isolated: "IsolatedWork") -> bool:
        def check_again() -> bool:
            assert self._round
            return not self._run_round(self._round.number + 1).failures

        is_applied = isolated.apply(check_again, self._gate.database_files if self._gate else ())
        if self._round and self._round.failures:
            reason = "They passed until the work was merged with newer changes in the project."
            raise _not_accepted(self._round, reason)
        return is_applied

    def _record_in_gate(self) -> None:
        try:
            if self._gate:
                self._gate.close(self._reply, self._turn)
        except AgentError as error:
            if not self._isolated:
                raise
            # The work passed the gate and is applied, so the run must not be reported as failed.
            self._turn.emit(Warned("gate_not_recorded", f"awm did not record the run. {error}"))


def _listed(items: Sequence[str]) -> str:
    return "".join(f"\n- `{item}`" for item in items)


def _not_accepted(checks: Round, reason: object) -> AgentError:
    names = "; ".join(one_line(check.command, 200) for check in checks.failures)
    message = f"After round {checks.number}, these checks fail: {names}. {reason}"
    return AgentError("checks_failed", message.strip(), RESUME)
