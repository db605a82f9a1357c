"""Which request gets which answer."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

from amplifier_agent.bundle.modes import list_modes
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.server.access import check_access
from amplifier_agent.server.app_state import AppState
from amplifier_agent.server.completion import complete_chat, refusal_for
from amplifier_agent.server.connection import Connection
from amplifier_agent.server.errors import HttpError
from amplifier_agent.server.log import log_event
from amplifier_agent.server.request import unknown_model

_ONE_MODEL = "/v1/models/"


class Routes(Connection):
    def __init__(self, site: AppState, *arguments: Any) -> None:
        self._site = site
        super().__init__(*arguments)

    def answer(self) -> None:
        check_access(self.headers, self._site.settings.api_key)
        method, respond = self._route(self.path.partition("?")[0].rstrip("/"))
        if self.command != method:
            raise HttpError(405, "method_not_allowed", f"Use {method} here.", {"Allow": method})
        respond()

    def _route(self, path: str) -> tuple[str, Callable[[], None]]:
        site = self._site
        match path:
            case "/v1/chat/completions":
                return "POST", partial(complete_chat, self, site)
            case "/v1/models":
                return "GET", partial(self._send_list, site.catalog.entries)
            case "/v1/skills":
                return "GET", lambda: self._send_list(site.skills().commands())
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
            self._send_list(list_modes(self._site.settings.cwd, self._site.env, log_event))
        except AgentError as error:
            raise refusal_for(error) from None

    def _send_model(self, model: str) -> None:
        if not (found := [entry for entry in self._site.catalog.entries if entry["id"] == model]):
            raise unknown_model(model, 404)
        self.send_json(found[0])
