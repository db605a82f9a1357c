"""Several attempts at one task, each in a session of its own, of which at most one is accepted."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from amplifier_agent.checks.commands import RESUME
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core import events
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.events import Listener, LogEntry
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.engine.approval import ApprovalRequest, Approver, Decision
from amplifier_agent.engine.budget import Budget, Spending
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.engine.session import AgentSession
from amplifier_agent.engine.spec import EngineSpec
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.store.workspaces import mark_changed
from amplifier_agent.twin import twins


class Attempt(Hook):
    """The last hook of its session, so that its `for_turn` ends just before the work is applied."""

    def __init__(self, task: "Attempts", number: int, provider: ProviderChoice) -> None:
        self.number = number
        self.provider = provider
        self.cancel = CancelToken()
        self.approver: Approver | None = self._ask if task.approver else None
        self.result: TurnResult | None = None  # None if it never got as far as a turn.
        self.folder: str | None = None
        self.is_applying = False
        self._task = task
        self._text: list[str] = []

    @contextmanager
    def for_turn(self, turn: TurnContext) -> Iterator[None]:
        yield
        self._task.applying.acquire()  # Released once the outcome is known.
        self.is_applying = True
        turn.cancel.check()

    def listen(self, entry: LogEntry) -> None:
        task, event = self._task, None if entry.agent else entry.event
        entry = entry._replace(attempt=self.number)
        if isinstance(event, events.TextDelta) and task.options.parallel_attempts:
            self._text.append(event.text)  # Replies that stream at once would be unreadable.
            return
        if isinstance(event, events.TurnEnded):
            entry = entry._replace(event=events.AttemptEnded(event))
        with task.front_end:
            if self._text and isinstance(event, events.MessageAdded | events.TurnEnded):
                text, self._text = "".join(self._text), []
                task.listener(entry._replace(event=events.TextDelta(text)))
            task.listener(entry)

    def _ask(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        with self._task.front_end:
            cancel.check()
            assert self._task.approver
            return self._task.approver(request, cancel)


class Attempts:
    def __init__(
        self,
        spec: EngineSpec,
        options: CheckOptions,
        env: Mapping[str, str],
        listener: Listener,
        approver: Approver | None,
        open_session: Callable[[Attempt], AgentSession],
    ) -> None:
        _refuse_if_not_fresh(spec, options, env)
        self.options, self.listener, self.approver = options, listener, approver
        self.front_end = threading.Lock()  # It gets one event or question at a time.
        self.applying = threading.Lock()
        self._open_session = open_session
        self._spending = Spending()
        limits = spec.max_turns, spec.max_cost, spec.max_time
        self._budget = partial(Budget, *limits, env, Usage(), self._spending)
        self._decisive: Attempt | None = None  # The one whose work was accepted.
        models = [None, *options.attempt_models]
        models += models[-1:] * ((options.attempts or 1) - len(models))
        self._attempts = [
            Attempt(self, number, spec.config.provider.with_settings(default_model=model))
            for number, model in enumerate(models, 1)
        ]

    def run(self, prompt: Message, cancel: CancelToken) -> TurnResult:
        first, *others = self._attempts
        with cancel.on_cancel(self._cancel_all), self._open_session(first) as session:
            # A model that cannot be used is refused before anything is spent.
            for attempt in (*others, first):
                session.runtime.set_provider(attempt.provider)
            limit = None
            if self.options.parallel_attempts:
                self._run_in_parallel(prompt, session)
            else:
                limit = self._run_in_order(prompt, session)
        return self._report(cancel.cancelled, limit)

    def _cancel_all(self) -> None:
        for attempt in self._attempts:
            attempt.cancel.cancel()

    def _run_in_order(self, prompt: Message, opened: AgentSession | None) -> AgentError | None:
        """Returns the limit that left no room for the next attempt, if one did."""
        for attempt in self._attempts:
            self._run_attempt(attempt, prompt, opened)
            result, opened = attempt.result, None
            if self._decisive or not result or _code(result) != "checks_failed":
                break
            if result.limit_reached or attempt is self._attempts[-1]:
                break
            if limit := self._budget().reached:
                return limit
        return None

    def _run_in_parallel(self, prompt: Message, opened: AgentSession) -> None:
        first, *others = self._attempts
        threads = [threading.Thread(target=self._run_attempt, args=(a, prompt)) for a in others]
        try:
            for thread in threads:
                thread.start()
            self._run_attempt(first, prompt, opened)
            for thread in threads:
                thread.join()
        finally:  # Also after KeyboardInterrupt in a program that embeds us.
            self._cancel_all()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()

    def _run_attempt(
        self, attempt: Attempt, prompt: Message, opened: AgentSession | None = None
    ) -> None:
        try:
            attempt.cancel.check()
            with opened or self._open_session(attempt) as session:
                session.runtime.spending = self._spending
                try:
                    result = session.run(prompt, attempt.cancel)
                    model = session.runtime.model.endpoint.model
                    attempt.result = result._replace(attempt=attempt.number, model=model)
                    attempt.folder = session.folder
                finally:
                    self._settle(attempt)
        except Cancelled:
            pass
        except Exception as failure:
            error = AgentError.wrap(failure)
            if attempt.result:
                attempt.result = attempt.result._replace(error=attempt.result.error or error)
                return
            result = TurnResult("", "", "", Usage(), error, attempt=attempt.number)
            attempt.result = result._replace(limit_reached=error.code == "limit_reached")
            with suppress(Exception):  # The first error matters.
                attempt.listen(LogEntry(_ending(attempt.result), time=timestamp()))

    def _settle(self, attempt: Attempt) -> None:
        """Another attempt may apply its work only if this one surely left the project alone."""
        if attempt.is_applying:
            result = attempt.result
            is_rejected = result and _code(result) == "checks_failed"  # After a merge.
            if not (is_rejected or self._decisive):
                self._decisive = attempt
                self._cancel_all()
            self.applying.release()

    def _report(self, is_cancelled: bool, limit: AgentError | None) -> TurnResult:
        results = [attempt.result for attempt in self._attempts if attempt.result]
        if not results:
            raise Cancelled
        if not (result := self._decisive and self._decisive.result):
            result = max(reversed(results), key=_importance)
            if is_cancelled:
                result = result._replace(error=None, interrupted=True)
            elif result.error and result.error.code == "checks_failed":
                result = result._replace(error=_for_whole_task(result.error, limit))
            is_limited = bool(limit) or any(other.limit_reached for other in results)
            result = result._replace(limit_reached=is_limited)
        if folder := self._attempts[result.attempt - 1].folder:
            mark_changed(folder)  # So that --continue picks it, and not one that ended later.
        result = result._replace(usage=self._spending.usage, attempts=tuple(results))
        try:
            self.listener(LogEntry(_ending(result), time=timestamp(), attempt=result.attempt))
        except Exception as error:  # The result must still say what was applied.
            result = result._replace(error=result.error or AgentError.wrap(error))
        return result


def _code(result: TurnResult) -> str:
    return result.error.code if result.error else ""


def _importance(result: TurnResult) -> int:
    """`checks_failed` must not hide a failure that needs another remedy, such as a wrong key."""
    if result.interrupted:
        return 4
    if _code(result) == "limit_reached":
        return 1 if result.session_id else 0
    return 2 if _code(result) == "checks_failed" else 3


def _for_whole_task(error: AgentError, limit: AgentError | None) -> AgentError:
    message = error.message
    if limit:
        message = f"{message.removesuffix(f' {limit}')} No further attempt was started. {limit}"
    remedy = "To continue, resume the session with its options, without those for attempts."
    return AgentError(error.code, message, (error.remediation or "").replace(RESUME, remedy))


def _ending(result: TurnResult) -> events.TurnEnded:
    outcome = result.error, result.interrupted, result.limit_reached
    return events.TurnEnded(result.reply, result.usage, *outcome)


def _refuse_if_not_fresh(spec: EngineSpec, options: CheckOptions, env: Mapping[str, str]) -> None:
    if spec.store and spec.store.id is not None:
        raise AgentError(
            "config_invalid_type",
            "Each attempt is a new session, so attempts cannot resume one or be given an id.",
            "Leave out the session, or the attempts.",
        )
    if options.twin and not os.path.isfile(options.twin):
        try:
            twins.find(options.twin, env)
        except AgentError:
            return
        message = f"Each attempt needs a new twin, but {options.twin} exists already."
        raise AgentError("config_invalid_type", message, "Give --twin a profile.")
