"""Giving a turn its place on disk."""

import errno
import os
from contextlib import ExitStack, closing

from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.paths import HOME_VARIABLE
from amplifier_agent.engine.workshop import Workshop
from amplifier_agent.store.asides import Asides
from amplifier_agent.store.session import StoredSession, open_stored_session

_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR, errno.EEXIST)


def attach_session(
    workshop: Workshop, session_id: str, listeners: list[Emit], held: ExitStack
) -> StoredSession | None:
    """The turn's session, locked until `held` closes. None where nothing is to be stored."""
    request, endpoint = workshop.request, workshop.model.endpoint
    if not (choice := request.session):
        return None
    try:
        session = open_stored_session(choice, session_id, request.env, workshop.emit)
    except OSError as error:
        if error.errno not in _NOT_WRITABLE:
            raise AgentError.wrap(error) from error
        problem = f"The session cannot be stored. {describe_os_error(error)}."
        remedy = f"Point {HOME_VARIABLE} at a writable folder."
        if choice.id is not None:
            raise AgentError("invalid_session", problem, remedy) from error
        workshop.emit(Warned("session_not_stored", f"{problem} {remedy}"))
        return None
    held.callback(session.close)
    try:
        if request.history is not None:
            from amplifier_agent.store.reconcile import adopt

            adopt(session, request.history)
        session.describe(cwd=os.path.realpath(request.cwd), model=endpoint.origin)
        listeners.append(Asides(session.folder, len(session.messages)))
        if request.config.raw_payloads or endpoint.options.flag("raw"):
            from amplifier_agent.store.journal import Journal

            listeners.append(held.enter_context(closing(Journal(f"{session.folder}/events.jsonl"))))
    except OSError as error:
        raise AgentError.wrap(error) from error
    return session
