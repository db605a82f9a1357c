"""Running checks, and telling the model of those that failed."""

from collections.abc import Sequence

from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import CheckFinished, Progress
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.runtime import TurnContext

OUTPUT_BYTES = 12_000
FEEDBACK_CHARACTERS = 30_000
RESUME = "To continue, resume the session with the same options."


class Round:
    """One round of checks on the model's work."""

    def __init__(self, number: int, turn: TurnContext) -> None:
        self.number = number
        self.turn = turn
        self.failures: list[CheckFinished] = []
        self.has_checked = False  # A gate's selectors may pick no check at all.

    def run(self, command: str, seconds: int | None) -> None:
        self.has_checked = True
        self.turn.emit(Progress(f"Checking: {command}"))
        watch = Stopwatch()
        try:
            ran = self.turn.runtime.environment.run(command, seconds, self.turn.cancel)
        except OSError as error:
            self.report(command, False, f"Could not start. {describe_os_error(error)}", 0)
            return
        passed = not (ran.timed_out or ran.status)
        ending = f"Timed out after {seconds} s" if ran.timed_out else f"Exit status {ran.status}"
        output = ran.stdout.text(OUTPUT_BYTES).rstrip() + ("" if passed else f"\n[{ending}]")
        self.report(command, passed, output, watch.milliseconds)

    def report(self, command: str, passed: bool, output: str, milliseconds: int) -> None:
        output = redact(output.strip("\n"), self.turn.runtime.secrets())
        check = CheckFinished(command, passed, output, self.number, milliseconds)
        if not passed:
            self.failures.append(check)
        self.turn.emit(check)


def announcement(commands: Sequence[str]) -> str:
    """For the system prompt."""
    listed = "".join(f"\n- `{command}`" for command in commands)
    return f"# Checks\n\nYour work is accepted only if these pass when you stop:{listed}"


def feedback(failures: Sequence[CheckFinished]) -> str:
    share = FEEDBACK_CHARACTERS // len(failures)
    reports = (truncate_middle(f"$ {check.command}\n{check.output}", share) for check in failures)
    return "\n\n".join(
        [
            "The work is not accepted, because these checks failed:",
            *reports,
            "Fix the cause, and do not weaken a check or a test. They run again when you stop.",
        ]
    )
