"""The methods that the editor calls."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from amplifier_agent import __version__
from amplifier_agent.acp.connection import EditorConnection, take_standard_streams
from amplifier_agent.acp.files import NOT_FOUND
from amplifier_agent.acp.options import SpecSource
from amplifier_agent.acp.requests import PARAMS
from amplifier_agent.acp.session import EditorSession
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import ModelCalled
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    Deferred,
    RpcError,
    RpcHandler,
)
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.paths import user_home
from amplifier_agent.core.program import self_command
from amplifier_agent.core.text import one_line
from amplifier_agent.core.validation import Location, ValidationError
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.store.session import SessionChoice, read_entries
from amplifier_agent.store.sessions import list_sessions, sessions_of, summary_of
from amplifier_agent.store.workspaces import find_session, workspace_name

SESSIONS_PER_PAGE = 100
_SIGN_IN_NEEDED = -32000
_CODES = {
    "provider_not_configured": _SIGN_IN_NEEDED,
    "provider_auth_failed": _SIGN_IN_NEEDED,
    "argv_command": INVALID_PARAMS,
    "argv_mode_unknown": INVALID_PARAMS,
}
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
}


class AcpAgent:
    """It takes over stdin and stdout. `argv` is the command's own, to be run again for sign-in."""

    def __init__(self, source: SpecSource, argv: Sequence[str]) -> None:
        methods: dict[str, RpcHandler] = {
            "initialize": self._initialize,
            "authenticate": self._authenticate,
            "session/new": _deferred(self._new),
            "session/load": _deferred(partial(self._reopen, replays=True)),
            "session/resume": _deferred(partial(self._reopen, replays=False)),
            "session/list": _deferred(self._list),
            "session/close": self._close,
            "session/prompt": lambda params: self._named(params).prompt(params["prompt"]),
            "session/cancel": lambda params: self._named(params).cancel(),
            "session/set_mode": self._set_mode,
            "session/set_config_option": self._set_option,
        }
        handlers = {name: partial(_call, name, method) for name, method in methods.items()}
        self._editor = EditorConnection(*take_standard_streams(), handlers)
        self._source, self._env = source, source.env
        self._argv = argv
        self._sessions: dict[str, EditorSession] = {}

    def serve(self, stop: CancelToken) -> None:
        self._editor.serve(stop, self._close_all)

    def _close_all(self) -> None:
        sessions = list(self._sessions.values())
        for session in sessions:
            session.cancel()
        list(parallel_map(EditorSession.close, sessions, CancelToken()))

    def _initialize(self, params: Json) -> Json:
        self._editor.capabilities = params.get("clientCapabilities", {})
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "amplifier-agent", "version": __version__},
            "agentCapabilities": _CAPABILITIES,
            "authMethods": [self._sign_in_method()],
        }

    def _sign_in_method(self) -> Json:
        method: Json = {"id": "login", "name": "Store a provider's key"}
        is_older = self._editor.supports("_meta", "terminal-auth")
        if not (is_older or self._editor.supports("auth", "terminal")):
            how = "Run `amplifier-agent acp --login` in a terminal, and then continue here."
            return method | {"description": how}
        method |= {"type": "terminal", "args": ["--login"]}
        if is_older:  # Such an editor wants the whole command.
            argv = [*self_command(), "acp", *self._argv, "--login"]
            whole = {"command": argv[0], "args": argv[1:], "label": method["name"]}
            method["_meta"] = {"terminal-auth": whole}
        return method

    def _authenticate(self, params: Json) -> Json:
        """Keys are stored by another process, so this only checks that there is one."""
        Location(("methodId",)).require(params["methodId"] == "login", "must be login")
        resolve_endpoint(self._source.spec_for(user_home(self._env)).config.provider, self._env)
        return {}

    def _new(self, params: Json) -> Json:
        store = SessionChoice(workspace_name(None, params["cwd"], self._env), str(uuid4()))
        return {"sessionId": store.id, **self._register(self._create(store, params))}

    def _reopen(self, params: Json, replays: bool) -> Json:
        session_id, workspace = params["sessionId"], workspace_name(None, params["cwd"], self._env)
        earlier, folder = self._sessions.get(session_id), None
        with suppress(AgentError):  # No session has an invalid id.
            folder = find_session(workspace, session_id, self._env)
        if not (folder or earlier):
            raise _unknown(session_id)
        store = SessionChoice(workspace, session_id, "resume" if folder else "resume_here")
        session = self._create(store, params)
        if earlier:
            self._sessions.pop(session_id, None)
            earlier.close()
        if folder:
            session.options.restore(folder, partial(session.updates.notice, "warning"))
            session.updates.context_window = session.options.context_window
        entries = read_entries(folder) if folder else []
        for entry in entries:
            if isinstance(entry.event, ModelCalled):
                session.updates(entry)
        if replays:
            session.updates.replay(entries)
        return self._register(session)

    def _create(self, store: SessionChoice, params: Json) -> EditorSession:
        Location(("cwd",)).require(os.path.isdir(params["cwd"]), "must be a folder that exists")
        return EditorSession(self._editor, self._source, store, params)

    def _register(self, session: EditorSession) -> Json:
        self._sessions[session.updates.session_id] = session
        self._editor.after_response(session.send_commands_soon)
        return {"modes": session.options.modes(), "configOptions": session.options.config_options()}

    def _list(self, params: Json) -> Json:
        cwd, start = params.get("cwd"), int(params.get("cursor", 0))
        found, listed = sessions_of(cwd, self._env) if cwd else list_sessions(self._env), []
        for info in found[start : (end := start + SESSIONS_PER_PAGE)]:
            folder, _, title = summary_of(info)
            changed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(info.changed))
            if folder := cwd or folder:  # Old sessions do not say where they ran.
                facts = {"title": one_line(title, 100) or None, "updatedAt": changed}
                listed.append({"sessionId": info.id, "cwd": folder, **facts})
        return {"sessions": listed} | ({"nextCursor": str(end)} if end < len(found) else {})

    def _close(self, params: Json) -> Deferred:
        session = self._named(params)
        del self._sessions[params["sessionId"]]

        def close(cancel: CancelToken) -> Json:
            session.close()
            return {}

        return Deferred(close)

    def _set_mode(self, params: Json) -> Json:
        self._named(params).set_option("mode", params["modeId"])
        return {}

    def _set_option(self, params: Json) -> Json:
        session = self._named(params)
        session.set_option(params["configId"], params["value"])
        return {"configOptions": session.options.config_options()}

    def _named(self, params: Json) -> EditorSession:
        if not (session := self._sessions.get(params["sessionId"])):
            raise _unknown(params["sessionId"])
        return session


def _unknown(session_id: str) -> RpcError:
    return RpcError(NOT_FOUND, f"The session {one_line(session_id, 100)} was not found.")


def _deferred(method: Callable[[Json], Json]) -> RpcHandler:
    return lambda params: Deferred(lambda cancel: method(params))


def _call(name: str, method: RpcHandler, params: Json) -> Any:
    with _as_rpc_errors():
        result = method(PARAMS[name].read(params, Location()))
    return Deferred(_as_rpc_errors()(result.work)) if isinstance(result, Deferred) else result


@contextmanager
def _as_rpc_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise RpcError(INVALID_PARAMS, f"In the params, {error}.") from None
    except (AgentError, OSError) as error:
        failure = AgentError.wrap(error)
        message = f"{failure.message} {failure.remediation or ''}".strip()
        code = _CODES.get(failure.code, INTERNAL_ERROR)
        raise RpcError(code, message, {"code": failure.code}) from None
