"""The driver: chooses the tasks that still have to run, starts them, and records their outcomes."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, Protocol

from amplifier_agent.app import SessionSpec
from amplifier_agent.batch.engine import TaskEngine
from amplifier_agent.batch.output import BatchOutput
from amplifier_agent.batch.tasks import BatchTask
from amplifier_agent.batch.unit import WORKER_LOST, make_unit
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.environments.patches.state import name_some

MAX_RESTARTS = 5  # Of one task, after a rate limit or a signal ended it.
_STOP_SECONDS = 40
_SLOWDOWN_SECONDS = 2  # Tasks that run together meet the same limit together.
_SETUP_ERRORS = (
    "provider_auth_failed",
    "provider_not_configured",
    "provider_init_failed",
    "twin_unavailable",
)
_OPENING_ERRORS = ("argv_", "config_", "twin_invalid", "twin_not_found")

# Only "record" says something about the task. The others are about the provider or the machine.
Verdict = Literal["record", "restart", "stop", "abort"]


class BatchListener(Protocol):
    """Called on the driver's thread."""

    def finished(self, record: Json) -> None: ...
    def notice(self, message: str) -> None: ...
    def update(self, running: int, spent: Decimal) -> None: ...


def recover(output: BatchOutput) -> None:
    """Record what the workers of a killed driver had finished."""
    for run in output.pending_runs():
        if outcome := output.pending_outcome(run):
            if cost := outcome["record"]["usage"]["cost"]:
                output.note_cost(outcome["run"], Decimal(cost))
            if _verdict(outcome["record"]) == "record":
                output.add_outcome(outcome)
        output.drop_pending(run)
    output.compact()


def unfinished(
    tasks: Sequence[BatchTask], output: BatchOutput, retry_failed: bool, changed: str | None
) -> list[BatchTask]:
    """`changed` says what to do with a finished task that now asks for something else."""
    done = {task.id: output.entries[task.id] for task in tasks if task.id in output.entries}
    again: set[str] = set()
    if retry_failed:
        failed = {name: entry.finished_at for name, entry in done.items() if not entry.passed}
        # A retry that was interrupted continues, and does not pay again for those that it did.
        left = {name: at for name, at in failed.items() if output.retrying.get(name) == at}
        output.retrying = left or failed
        again.update(output.retrying)
    edited = [t.id for t in tasks if t.id in done and done[t.id].fingerprint != t.fingerprint]
    if changed == "rerun":
        again.update(edited)
    elif retry_failed:
        again.update(name for name in edited if not done[name].passed)
    if not changed and (undecided := [name for name in edited if name not in again]):
        raise AgentError(
            "argv_tasks_changed",
            f"These tasks have changed since they finished: {name_some(undecided, 5)}.",
            "Add `--changed rerun` to pay for them again, or `--changed keep`, or use a new --out.",
        )
    return [task for task in tasks if task.id in again or task.id not in done]


class BatchDriver:
    def __init__(
        self,
        output: BatchOutput,
        spec: SessionSpec,
        listener: BatchListener,
        jobs: int,
        max_total_cost: Decimal | None,
    ) -> None:
        self._output, self._spec, self._listener = output, spec, listener
        self._jobs, self._max_total_cost = jobs, max_total_cost
        self._spent = sum(output.costs().values(), Decimal())
        self._is_cost_known = True
        self._waiting: deque[BatchTask] = deque()
        self._running: dict[str, BatchTask] = {}  # These two are by run.
        self._costs: dict[str, Decimal] = {}
        self._restarts: Counter[str] = Counter()
        self._allowed = jobs  # Halved by a rate limit, and raised by one as tasks finish.
        self._resume_at = 0.0
        self._failure: AgentError | None = None
        self._must_abort = False

    def run(self, tasks: Sequence[BatchTask], engine: TaskEngine, cancel: CancelToken) -> None:
        """Returns early at the cost limit. Raises `Cancelled`, or the error that stopped it."""
        self._waiting.extend(tasks)
        while not (cancel.cancelled or self._must_abort) and (self._running or self._has_more()):
            while self._has_more() and self._has_room():
                unit = make_unit(task := self._waiting.popleft(), self._spec)
                engine.submit(unit)
                self._running[unit["run"]] = task
            self._collect(engine, cancel)
        if self._running:
            self._must_abort = True
            engine.cancel()
            deadline = time.monotonic() + _STOP_SECONDS
            while self._running and time.monotonic() < deadline:
                self._collect(engine, cancel)
        cancel.check()
        if self._failure:
            raise self._failure
        if self._waiting:
            reason = "was reached" if self._is_cost_known else "cannot be enforced without a cost"
            self._listener.notice(f"--max-total-cost {reason}, so no more tasks were started.")

    def _has_more(self) -> bool:
        limit = self._max_total_cost
        is_affordable = limit is None or (self._is_cost_known and self._spent < limit)
        return bool(self._waiting) and is_affordable and not self._failure

    def _has_room(self) -> bool:
        return len(self._running) < self._allowed and time.monotonic() >= self._resume_at

    def _collect(self, engine: TaskEngine, cancel: CancelToken) -> None:
        self._listener.update(len(self._running), self._spent)
        for message in engine.collect(0.2):
            if (run := message["run"]) not in self._running:
                continue
            if message["type"] == "spent":
                self._note_cost(run, message["cost"])
            elif message["type"] == "throttled":
                self._slow_down(message["message"], _SLOWDOWN_SECONDS)
            elif message["type"] == "outcome":
                self._settle(message, self._must_abort or cancel.cancelled)

    def _note_cost(self, run: str, text: str | None) -> None:
        if text is None:
            self._is_cost_known = False
        elif (more := Decimal(text) - self._costs.get(run, 0)) > 0:
            self._spent += more
            self._costs[run] = Decimal(text)
            self._output.note_cost(run, Decimal(text))

    def _slow_down(self, reason: str, seconds: float) -> None:
        now = time.monotonic()
        if now >= self._resume_at and self._allowed > 1:
            self._allowed = (self._allowed + 1) // 2
            self._listener.notice(f"Slowing down to {self._allowed} at a time. {reason}")
        elif now >= self._resume_at + 20:  # A long wait should not look like a hang.
            self._listener.notice(reason)
        self._resume_at = max(self._resume_at, now + seconds)

    def _settle(self, outcome: Json, is_stopping: bool) -> None:
        run, record = outcome["run"], outcome["record"]
        task, error = self._running.pop(run), record["error"] or {}
        self._note_cost(run, record["usage"]["cost"])
        self._costs.pop(run, None)
        verdict = _verdict(record)
        if is_stopping and (verdict != "record" or error.get("code") == WORKER_LOST):
            pass
        elif verdict == "record":
            self._output.add_outcome(outcome)
            self._listener.finished(record)
            if time.monotonic() >= self._resume_at:
                self._allowed = min(self._allowed + 1, self._jobs)
        elif verdict == "restart" and self._restarts[task.id] < MAX_RESTARTS:
            self._restarts[task.id] += 1
            self._waiting.append(task)
            if error:
                self._slow_down(error["message"], _SLOWDOWN_SECONDS << self._restarts[task.id])
        else:
            self._must_abort = verdict == "abort"
            self._failure = self._failure or _stopped_by(task, error)
        self._output.drop_pending(run)


def _verdict(record: Json) -> Verdict:
    error = record["error"] or {}
    code = error.get("code", "")
    if code == "provider_rate_limited":
        return "abort" if "quota" in (error["remediation"] or "") else "restart"
    if code in _SETUP_ERRORS or (code.startswith(_OPENING_ERRORS) and not record["sessionId"]):
        return "abort"
    if code == "provider_unreachable" and not record["usage"]["outputTokens"]:
        return "stop"  # The tasks that do reach it may finish.
    return "restart" if record["status"] == "interrupted" else "record"


def _stopped_by(task: BatchTask, error: Json) -> AgentError:
    message = error.get("message", "Its process was interrupted again and again.")
    remedy = f"{error.get('remediation') or ''} The same command then continues the batch."
    code = error.get("code", "runtime")
    return AgentError(code, f"The batch stopped at {task.id}. {message}", remedy.strip())
