"""Steering a turn: the work, the rounds of checks, and what becomes of the changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING

from amplifier_agent.checks.commands import RESUME, Round, announcement, feedback
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.request import TurnRequest
from amplifier_agent.engine.turn import Drive, Turn
from amplifier_agent.environments.base import Environment

if TYPE_CHECKING:
    from amplifier_agent.checks.change_guard import ChangeGuard
    from amplifier_agent.checks.gate import Gate
    from amplifier_agent.environments.sandbox import Sandbox


class Supervisor:
    def __init__(self, request: TurnRequest, options: CheckOptions, work: Drive) -> None:
        self._options = options
        self._work = work
        self._gate: Gate | None = None
        self._place: Sandbox | None = None
        self._stillness: ChangeGuard | None = None
        notes = [request.instructions, announcement(options.checks) if options.checks else ""]
        if options.gate:
            from amplifier_agent.checks import gate

            self._gate = gate.Gate(request, options)
            notes.append(self._gate.instructions)
        if options.isolates:
            notes.append(_about_the_place(options))
            request = request._replace(
                environment=self._open_place, outside_tools=options.outside_tools
            )
        self.request = request._replace(instructions="\n\n".join(filter(None, notes)))

    @contextmanager
    def _open_place(self, emit: Emit, cancel: CancelToken) -> Iterator[Environment]:
        from amplifier_agent.engine.secrets import passed_names
        from amplifier_agent.environments.sandbox import open_sandbox
        from amplifier_agent.environments.sandbox.spec import SandboxSpec

        env, options = self.request.env, self._options
        spec = SandboxSpec(
            self.request.cwd, env, passed_names(env), options.twin, options.network, options.expose
        )
        with open_sandbox(spec, emit, cancel) as self._place:
            yield self._place.environment

    def drive(self, turn: Turn) -> str:
        if not self._place:
            reply = self._work_until_accepted(turn)
            self._conclude(reply, turn)
            return reply
        from amplifier_agent.checks.patch_applier import PatchApplier

        with PatchApplier(self._place, turn, self._options) as delivery:
            if self._gate:
                self._gate.watch(self._place)
            if self._options.checks:
                from amplifier_agent.checks import change_guard

                self._stillness = change_guard.ChangeGuard(self._place, turn.workshop.child_env)
            reply = self._work_until_accepted(turn)
            delivery.deliver(before_applying=lambda: self._conclude(reply, turn))
            return reply

    def _work_until_accepted(self, turn: Turn) -> str:
        for number in count(1):
            reply, limit = self._attempt(turn)
            checks = self._judge(number, turn)
            if not checks.failures:
                break
            limit = limit or turn.workshop.budget.reached
            if limit or number > (self._options.check_rounds or 0):
                raise _not_accepted(checks, limit)
            turn.say_next(feedback(checks.failures))
        if not checks.has_checked and self._gate:
            unchecked = "The gate selected no check for these changes."
            if limit:
                raise AgentError("checks_failed", f"{limit.message} {unchecked}", RESUME)
            turn.workshop.emit(Warned("nothing_checked", unchecked))
        elif limit:
            turn.workshop.emit(Warned(limit.code, f"{limit} The checks pass all the same."))
        return reply

    def _judge(self, number: int, turn: Turn) -> Round:
        def run() -> Round:
            checks = Round(number, turn.workshop)
            for command in self._options.checks:
                checks.run(command, self._options.check_timeout)
            return checks

        checks = self._stillness.check(run) if self._stillness else run()
        if self._gate:
            self._gate.judge(checks)
        return checks

    def _attempt(self, turn: Turn) -> tuple[str, AgentError | None]:
        """The model's answer, or the limit that ended its work. Checks can still vouch for that."""
        try:
            return self._work(turn), None
        except AgentError as error:
            if error.code == "limit_reached" and (self._options.checks or self._gate):
                return "", error
            raise

    def _conclude(self, reply: str, turn: Turn) -> None:
        if self._stillness:
            self._stillness.refuse_late_changes()
        if self._gate:
            self._gate.close(reply, turn)


def _about_the_place(options: CheckOptions) -> str:
    offline = " There is no network." * (not options.twin and not options.network)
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
