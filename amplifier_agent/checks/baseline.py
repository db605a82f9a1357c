"""Running the checks on the untouched project, in parallel with the model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from amplifier_agent.checks.commands import Round, describe_failures
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.events import Progress, Warned
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.base import Environment
from amplifier_agent.environments.sandbox.checking import (
    environment_of_checks,
    open_baseline_sandbox,
)
from amplifier_agent.environments.sandbox.spec import SandboxSpec

QUICK_SECONDS = 1.0  # How long the first request waits for the result.
_NOTE_CHARACTERS = 13_000


class Baseline:
    """`run_checks` gets a round for the checks, and the environment for the set-up commands."""

    def __init__(
        self,
        turn: TurnContext,
        spec: SandboxSpec,
        clean: bool,
        run_checks: Callable[[Round, Environment], None],
    ) -> None:
        self.passed: dict[str, bool] = {}  # By the check's name. Filled once all have run.
        self.set_up_failed = False
        self._turn = turn
        self._spec = spec
        self._clean = clean
        self._run_checks = run_checks
        self._cancel = CancelToken()
        self._started = threading.Event()  # Its sandbox is open, or could not be opened.
        self._finished = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, daemon=True)
        with self._turn.cancel.on_cancel(self._cancel.cancel):
            thread.start()
            try:
                yield
            finally:
                self._cancel.cancel()
                thread.join()

    def wait_briefly(self) -> None:
        self._started.wait()
        self._finished.wait(QUICK_SECONDS)

    def wait_within_time_limit(self) -> None:
        budget = self._turn.budget
        while not self._finished.wait(min(budget.seconds_left, threading.TIMEOUT_MAX)):
            if limit := budget.reached:
                message = f"{limit.message} The checks on the untouched project were still running."
                raise AgentError(limit.code, message, "Raise the limit, or add --no-baseline.")
        self._turn.cancel.check()

    def is_improved_by(self, passing: Round) -> bool:
        """Whether one of these checks failed at the start. Waits until that is known."""
        if not self._finished.is_set():
            self._turn.emit(Progress("Waiting for the checks on the untouched project"))
        self._finished.wait()
        self._turn.cancel.check()
        failed = (self.passed.get(check.command) is False for check in passing.results)
        return self.set_up_failed or any(failed)

    def _run(self) -> None:
        quiet = self._turn._replace(cancel=self._cancel, emit=lambda event: None)
        try:
            with open_baseline_sandbox(self._spec, quiet.emit, self._cancel, self._clean) as box:
                self._started.set()
                checks = Round(0, quiet, environment_of_checks(box, self._spec), {})
                self._run_checks(checks, box.environment)
                self._report(checks)
                self._finished.set()
        except Cancelled:
            pass
        except Exception as error:
            problem = f"The checks could not run on the untouched project. {AgentError.wrap(error)}"
            self._turn.emit(Warned("baseline_failed", problem))
        finally:
            self._started.set()
            self._finished.set()

    def _report(self, checks: Round) -> None:
        self.passed.update((check.command, check.passed) for check in checks.results)
        self.set_up_failed = any(check.command.startswith("setup: ") for check in checks.failures)
        for check in checks.results:
            outcome = "passes" if check.passed else "fails"
            self._turn.emit(Progress(f"Before the work, this {outcome}: {check.command}"))
        note = "[The checks pass on the project as it was before your work.]"
        if checks.failures:
            failures = describe_failures(checks.failures, _NOTE_CHARACTERS)
            note = f"[These checks fail on the project as it was before your work:\n{failures}]"
        self._turn.notes.append(note)
