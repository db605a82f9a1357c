"""The session: what outlives a turn. `app.open_session` makes one."""

import errno
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING
from uuid import uuid4

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.events import HistoryReplaced, LogEntry, ModelCalled, Warned
from amplifier_agent.core.messages import Image, Message, Text, Usage
from amplifier_agent.core.paths import HOME_VARIABLE
from amplifier_agent.engine.context_window import ContextWindow
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.runtime import Runtime, TurnContext
from amplifier_agent.engine.toolset import Toolset
from amplifier_agent.engine.turn import SessionParts, Turn, TurnResult
from amplifier_agent.store.log import History, SessionState
from amplifier_agent.store.session import SessionBusy, StoredSession, locate_session
from amplifier_agent.tools.base import Tool

if TYPE_CHECKING:
    from amplifier_agent.core.pipes import ProcessResult

_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR, errno.EEXIST)
_TITLE_CHARACTERS = 400


class AgentSession:
    """Runs one turn at a time. `close` ends MCP servers, background commands and the sandbox."""

    def __init__(self, runtime: Runtime, hooks: Sequence[Hook], tools: Sequence[Tool]) -> None:
        choice = runtime.spec.store
        self.id = (choice and choice.id) or str(uuid4())
        self.runtime = runtime
        self.usage = Usage()  # Of all turns so far.
        self._state = SessionState()
        if choice:
            self._state = locate_session(choice, self.id, runtime.env, runtime.log.emit)
        toolset = runtime.resources.enter_context(closing(Toolset(runtime)))
        self._parts = SessionParts(toolset, tools, hooks, {}, deque())
        self._cancel = CancelToken()  # Of the turn that is running, or of the last one.
        self._busy = threading.Lock()
        self._closing = threading.Lock()
        self._closed = False
        self._notes: list[str] = []
        runtime.log.listeners.insert(0, self._add_usage)

    def __enter__(self) -> "AgentSession":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def folder(self) -> str | None:
        """Where the session is stored, if it is."""
        return self._state.folder if isinstance(self._state, StoredSession) else None

    @property
    def has_messages(self) -> bool:
        return bool(self._state.history.order)

    @property
    def history(self) -> History:
        """The main agent's conversation. A stored one is loaded by the first turn, or by `load`."""
        return self._state.history

    def load(self) -> None:
        with self._claimed(CancelToken()):
            pass

    def replace_history(self, order: Sequence[int]) -> None:
        """Make the conversation these earlier messages, by sequence number. The log keeps all."""
        with self._claimed(CancelToken()):
            if isinstance(self._state, StoredSession):
                self._state.replace_history(list(order))
            else:
                self.runtime.log.emit(HistoryReplaced(self.history.as_ranges(order)))

    def run_command(
        self, command: str, timeout: float | None, cancel: CancelToken
    ) -> "ProcessResult":
        """Run the user's own command where the tools act. Its output comes as `CommandOutput`."""
        from amplifier_agent.engine.live_output import LiveOutput

        runtime = self.runtime
        with closing(LiveOutput("", runtime.log.emit, runtime.secrets())) as output:
            return runtime.environment.run(command, timeout, cancel, output)

    def send(self, prompt: Message, cancel: CancelToken | None = None) -> Turn:
        """Start a turn on a new thread. Raises `AgentError` only if it cannot start."""
        turn, held = self._new_turn(prompt, cancel, None)
        threading.Thread(target=turn.execute, args=(held,), daemon=True).start()
        return turn

    def run(
        self,
        prompt: Message | None,
        cancel: CancelToken | None = None,
        history: Sequence[Message] | None = None,
    ) -> TurnResult:
        """As `send` and `wait`, on this thread. `history` replaces the conversation so far."""
        turn, held = self._new_turn(prompt, cancel, history)
        turn.execute(held)
        return turn.wait()

    def steer(self, text: str, *attachments: Text | Image) -> None:
        """The model gets `text` before its next call. If there is none, `close` stores it."""
        with self._closing:
            self._refuse_if_closed()
            self._parts.inbox.append(Message("user", (Text(text), *attachments)))

    def note(self, text: str) -> None:
        """Tell the model of something that happened between turns, with the next prompt."""
        self._notes.append(text)

    def cancel(self) -> None:
        """Cancel the running turn, if there is one."""
        self._cancel.cancel()

    def compact(self, cancel: CancelToken) -> bool:
        """Summarise the conversation now. False if that would not make it smaller."""
        with self._claimed(cancel):
            context = self._context(None)
            if limit := context.budget.reached:
                raise limit
            conversation = Conversation(self._state.history, context.emit)
            return ContextWindow(context, (), conversation).compact()

    def close(self) -> None:
        with self._closing:
            self._closed = True
        self.cancel()
        with self._busy, self.runtime.resources:
            self.runtime.background.close()
            if self._parts.inbox:
                with self._stored():
                    self._store_steering()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise AgentError(
                "invalid_session", "The session is closed.", "Open it again by its id."
            )

    def _add_usage(self, entry: LogEntry) -> None:
        if isinstance(entry.event, ModelCalled):
            self.usage = self.usage.plus(entry.event.usage)

    def _new_turn(
        self, prompt: Message | None, cancel: CancelToken | None, history: Sequence[Message] | None
    ) -> tuple[Turn, ExitStack]:
        if limit := self.runtime.new_budget(self.usage).reached:
            raise limit
        with ExitStack() as held:
            held.enter_context(self._claimed(cancel or CancelToken()))
            try:
                self._store_steering()
                if isinstance(self._state, StoredSession):
                    self._prepare_store(self._state, prompt, history, held)
            except OSError as error:
                raise AgentError.wrap(error) from error
            prompt = prompt and self._with_notes(prompt)
            return Turn(self._context(prompt), self._parts, self._state, history), held.pop_all()

    def _with_notes(self, prompt: Message) -> Message:
        notes, self._notes = [*self._notes, *self.runtime.background.take_exit_notices()], []
        return prompt._replace(parts=(*prompt.parts, *(Text(f"\n\n{note}") for note in notes)))

    def _context(self, prompt: Message | None) -> TurnContext:
        runtime = self.runtime
        budget, emit = runtime.new_budget(self.usage), runtime.log.emit
        return TurnContext(
            runtime,
            self.id,
            self.folder,
            prompt,
            runtime.model,
            budget,
            self._cancel,
            emit,
            deque(),
        )

    def _store_steering(self) -> None:
        if self._parts.inbox:
            Conversation(self._state.history, self.runtime.log.emit).add_from(self._parts.inbox)

    @contextmanager
    def _claimed(self, cancel: CancelToken) -> Iterator[None]:
        """Exclusive use of the session, among threads and among processes."""
        if not self._busy.acquire(blocking=False):
            message = f"The session {self.id} is in use by another turn."
            raise SessionBusy("invalid_session", message, "Wait for that turn, or steer it.")
        try:
            self._cancel = cancel
            self._refuse_if_closed()
            with self._stored():
                yield
        finally:
            self._busy.release()

    @contextmanager
    def _stored(self) -> Iterator[None]:
        """Events go to the store inside the block."""
        log = self.runtime.log
        with ExitStack() as held:
            if isinstance(self._state, StoredSession):
                try:
                    held.enter_context(self._state.opened(log.emit))
                except OSError as error:
                    self._continue_without_store(error)
            log.store = self._state
            held.callback(log.detach_store)
            yield

    def _continue_without_store(self, error: OSError) -> None:
        """Only for a new session whose id nobody chose, and so nobody will look for."""
        if error.errno not in _NOT_WRITABLE:
            raise AgentError.wrap(error) from error
        problem = f"The session cannot be stored. {describe_os_error(error)}."
        remedy = f"Point {HOME_VARIABLE} at a writable folder."
        choice = self.runtime.spec.store
        if (choice and choice.id is not None) or self._state.last_seq:
            raise AgentError("invalid_session", problem, remedy) from error
        self._state = SessionState()
        self.runtime.log.emit(Warned("session_not_stored", f"{problem} {remedy}"))

    def _prepare_store(
        self,
        store: StoredSession,
        prompt: Message | None,
        history: Sequence[Message] | None,
        held: ExitStack,
    ) -> None:
        spec, endpoint = self.runtime.spec, self.runtime.model.endpoint
        if history is not None:
            from amplifier_agent.store.reconcile import reconcile_history

            store.replace_history(reconcile_history(store.history, history))
        first = store.history.by_seq[store.history.order[0]] if store.history.order else prompt
        title = first.text[:_TITLE_CHARACTERS] if first else ""
        store.describe(cwd=os.path.realpath(spec.cwd), model=endpoint.origin, title=title)
        if spec.config.raw_payloads or endpoint.options.flag("raw"):
            from amplifier_agent.store.journal import Journal

            journal = held.enter_context(closing(Journal(f"{store.folder}/events.jsonl")))
            self.runtime.log.listeners.append(journal)
            held.callback(self.runtime.log.listeners.remove, journal)
