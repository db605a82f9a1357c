"""Running checks, and telling the model of those that failed."""

from collections.abc import Sequence

from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import CheckFinished, Progress
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.secrets import keys_to_redact
from amplifier_agent.engine.workshop import Workshop

OUTPUT_BYTES = 12_000
FEEDBACK_CHARACTERS = 30_000
RESUME = "To go on, resume the session with the same options."


class Round:
    """One round of checks on the model's work."""

    def __init__(self, number: int, workshop: Workshop) -> None:
        self.number = number
        self.workshop = workshop
        self.failures: list[CheckFinished] = []
        self.has_checked = False  # A gate's selectors may pick no check at all.

    def run(self, command: str, seconds: int | None) -> None:
        self.has_checked = True
        self.workshop.emit(Progress(f"Checking: {command}"))
        watch = Stopwatch()
        try:
            ran = self.workshop.environment.run(command, seconds, self.workshop.cancel)
        except OSError as error:
            self.report(command, False, f"Could not start. {describe_os_error(error)}", 0)
            return
        passed = not (ran.timed_out or ran.status)
        ending = f"Timed out after {seconds} s" if ran.timed_out else f"Exit status {ran.status}"
        output = ran.stdout.text(OUTPUT_BYTES).rstrip() + ("" if passed else f"\n[{ending}]")
        self.report(command, passed, output, watch.milliseconds)

    def report(self, command: str, passed: bool, output: str, milliseconds: int) -> None:
        keys = keys_to_redact(self.workshop.child_env, self.workshop.model.endpoint)
        output = redact(output.strip("\n"), keys)
        check = CheckFinished(command, passed, output, self.number, milliseconds)
        if not passed:
            self.failures.append(check)
        self.workshop.emit(check)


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
            "Mend the cause, and do not weaken a check or a test. They run again when you stop.",
        ]
    )
