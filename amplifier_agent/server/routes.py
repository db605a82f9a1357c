"""Routing requests to their handlers."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

from amplifier_agent.bundle.modes import list_modes
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.server.access import check_access
from amplifier_agent.server.app_state import AppState
from amplifier_agent.server.completion import complete_chat, http_error_for
from amplifier_agent.server.connection import Connection
from amplifier_agent.server.errors import HttpError
from amplifier_agent.server.log import log_event
from amplifier_agent.server.request import unknown_model

_ONE_MODEL = "/v1/models/"


class RequestHandler(Connection):
    def __init__(self, app: AppState, *arguments: Any) -> None:
        self._app = app
        super().__init__(*arguments)

    def respond(self) -> None:
        check_access(self.headers, self._app.settings.api_key)
        method, handler = self._route(self.path.partition("?")[0].rstrip("/"))
        if self.command != method:
            raise HttpError(405, "method_not_allowed", f"Use {method} here.", {"Allow": method})
        handler()

    def _route(self, path: str) -> tuple[str, Callable[[], None]]:
        app = self._app
        match path:
            case "/v1/chat/completions":
                return "POST", partial(complete_chat, self, app)
            case "/v1/models":
                return "GET", partial(self._send_list, app.catalog.entries)
            case "/v1/skills":
                return "GET", lambda: self._send_list(app.skills().commands())
            case "/v1/modes":
                return "GET", self._send_modes
            case _ if path.startswith(_ONE_MODEL):
                return "GET", partial(self._send_model, unquote(path.removeprefix(_ONE_MODEL)))
        routes = "/v1/chat/completions, /v1/models, /v1/skills and /v1/modes"
        raise HttpError(404, "not_found", f"There is no such route. The routes are {routes}.")

    def _send_list(self, entries: list[Json]) -> None:
        self.send_json({"object": "list", "data": entries})

    def _send_modes(self) -> None:
        try:
            self._send_list(list_modes(self._app.settings.cwd, self._app.env, log_event))
        except AgentError as error:
            raise http_error_for(error) from None

    def _send_model(self, model: str) -> None:
        if not (found := [entry for entry in self._app.catalog.entries if entry["id"] == model]):
            raise unknown_model(model, 404)
        self.send_json(found[0])
