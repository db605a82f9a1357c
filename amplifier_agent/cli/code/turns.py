"""The one place where `code` starts a turn, whether for a task or for a person's message."""

from argparse import Namespace
from collections.abc import Callable, Mapping

from amplifier_agent.checks import run_checked
from amplifier_agent.cli.checked_flags import checked_options
from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Emit, Event, TurnEnded, TurnStarted, Warned
from amplifier_agent.engine.request import Outcome, TurnRequest
from amplifier_agent.engine.turn import Drive, run_turn
from amplifier_agent.store.journal import Entry, Journal, new_journal_path


def start_turn(
    flags: Namespace,
    request: TurnRequest,
    listener: Emit,
    drive: Drive,
    confirm: Callable[[str], bool] | None = None,
) -> Outcome:
    """Behaves as `run_turn` does. A request without a prompt is the user's /compact."""
    if request.prompt is None:
        return run_turn(request._replace(outside_tools=False), listener, drive)
    return run_checked(request, checked_options(flags)._replace(confirm=confirm), listener, drive)


class Recorder:
    """A listener that writes one turn's journal, and passes each event on."""

    def __init__(self, program: str, env: Mapping[str, str], listener: Emit) -> None:
        self.path: str | None = None
        self.entries: list[Entry] | None = None  # A list put here gets what the journal gets.
        self._program = program
        self._env = env
        self._listener = listener
        self._journal: Journal | None = None

    def __call__(self, event: Event) -> None:
        entry = Entry(timestamp(), event)
        if self.entries is not None:
            self.entries.append(entry)
        try:
            if isinstance(event, TurnStarted):
                path = new_journal_path(self._program, event.session_id, self._env)
                self._journal, self.path = Journal(path, self._program), path
            if self._journal:
                self._journal.add(entry)
        except OSError as error:  # The work matters more than its record.
            self._close()
            problem = f"The journal cannot be written. {describe_os_error(error)}."
            self._listener(Warned("journal_not_stored", problem))
        if isinstance(event, TurnEnded):
            self._close()
        self._listener(event)

    def _close(self) -> None:
        if self._journal:
            self._journal.close()
            self._journal = None
