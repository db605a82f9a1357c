"""Which stored session a request belongs to."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message as Headers
from itertools import chain, count

from amplifier_agent.core.errors import AgentError
from amplifier_agent.server.errors import HttpError
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.workspaces import check_session_id

MAX_VALUE_BYTES = 200
_HEADERS = ("X-Client-Session-Id", "X-Session-Id")
_HANDOVER_SECONDS = 0.5  # For a turn whose client has just disconnected and retried.


def named_session(headers: Headers, workspace: str) -> SessionChoice | None:
    values = (headers.get(name, "").encode("latin-1").strip() for name in _HEADERS)
    if not (value := next(filter(None, values), None)):
        return None
    session_id = f"http-{value.decode(errors='surrogateescape')}"
    if len(value) > MAX_VALUE_BYTES or not _is_valid(session_id):
        message = f"A session header must be a plain file name of at most {MAX_VALUE_BYTES} bytes."
        raise HttpError(400, "invalid_session", message)
    return SessionChoice(workspace, session_id, "resume_here")


class OpenSessions:
    """Gives turns that overlap under one name a session each: `NAME`, `NAME~2` and so on.

    opencode asks for a conversation's title and for its first reply at once, with the same header.
    Neither should wait for the other, or go unrecorded.
    """

    def __init__(self) -> None:
        self._taken: set[str | None] = set()
        self._changed = threading.Condition()

    @contextmanager
    def claim(self, wanted: SessionChoice | None) -> Iterator[SessionChoice | None]:
        if not wanted:
            yield None
            return
        names = chain([wanted.id], (f"{wanted.id}~{number}" for number in count(2)))
        with self._changed:
            self._changed.wait_for(lambda: wanted.id not in self._taken, _HANDOVER_SECONDS)
            self._taken.add(free := next(name for name in names if name not in self._taken))
        try:
            yield wanted._replace(id=free)
        finally:
            with self._changed:
                self._taken.remove(free)
                self._changed.notify_all()


def _is_valid(session_id: str) -> bool:
    try:
        check_session_id(session_id)
    except AgentError:
        return False
    return True
