"""Running a round of checks, and telling the model about those that failed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import CHECKING, CheckFinished, Progress
from amplifier_agent.core.failure_lines import failure_excerpt
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.base import Environment

OUTPUT_CHARACTERS = 12_000
FEEDBACK_CHARACTERS = 30_000
RESUME = "To continue, resume the session with the same options."


class CommandOutcome(NamedTuple):
    status: int | None  # None: it did not start, or timed out.
    output: str  # As the model should see it: redacted, and shortened to its failures.
    timed_out: bool


class Round:
    """Checks that run in `environment`. `passed_before` has the baseline's results so far."""

    def __init__(
        self,
        number: int,
        turn: TurnContext,
        environment: Environment,
        passed_before: Mapping[str, bool],
    ) -> None:
        self.number = number
        self.turn = turn
        self.environment = environment
        self.results: list[CheckFinished] = []
        self._passed_before = passed_before

    @property
    def failures(self) -> list[CheckFinished]:
        return [check for check in self.results if not check.passed]

    def set_up(
        self, commands: Sequence[str], seconds: float | None, environment: Environment
    ) -> bool:
        """False once one fails. Only that one is reported."""
        for command in commands:
            self.turn.emit(Progress(f"Setting up: {command}"))
            watch = Stopwatch()
            status, output, _ = self.execute(command, seconds, environment)
            if status != 0:
                self.report(f"setup: {command}", False, output, watch.milliseconds)
                return False
        return True

    def check(self, name: str, script: str, seconds: float | None) -> None:
        self.turn.emit(Progress(CHECKING + name))
        watch = Stopwatch()
        status, output, _ = self.execute(script, seconds)
        self.report(name, status == 0, output, watch.milliseconds)

    def execute(
        self, script: str, seconds: float | None, environment: Environment | None = None
    ) -> CommandOutcome:
        try:
            ran = (environment or self.environment).run(script, seconds, self.turn.cancel)
        except OSError as error:
            return CommandOutcome(None, f"Could not start. {describe_os_error(error)}", False)
        status = None if ran.timed_out else ran.status
        output = redact(ran.stdout.text(), self.turn.runtime.secrets()).rstrip()
        if len(output) > OUTPUT_CHARACTERS:
            whole, output = output, failure_excerpt(output, OUTPUT_CHARACTERS)
            with suppress(OSError):
                if status != 0:  # Saved where the model's tools can read it.
                    path = self.turn.runtime.environment.save(whole.encode())
                    output += f"\n[The log is in {path}; use grep or read_file.]"
        if status != 0:
            ending = (
                f"Timed out after {seconds:.0f} s" if ran.timed_out else f"Exit status {status}"
            )
            output += f"\n[{ending}]"
        return CommandOutcome(status, output.strip("\n"), ran.timed_out)

    def report(self, name: str, passed: bool, output: str, milliseconds: int = 0) -> None:
        before = self._passed_before.get(name)
        check = CheckFinished(name, passed, output, self.number, milliseconds, before)
        self.results.append(check)
        self.turn.emit(check)


def describe_failures(failures: Sequence[CheckFinished], limit: int = FEEDBACK_CHARACTERS) -> str:
    share = limit // len(failures)
    reports = (f"$ {check.command}\n{check.output}" for check in failures)
    return "\n\n".join(truncate_middle(report, share) for report in reports)
