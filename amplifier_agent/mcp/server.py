"""One declared server: connecting to it, again if need be, and learning what it has."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.mcp.config import Entry, McpHost
from amplifier_agent.mcp.http import HttpTransport
from amplifier_agent.mcp.rpc import Expired, Gone, McpError, Refused, Transport, objects
from amplifier_agent.mcp.session import Deadline, Session
from amplifier_agent.mcp.stdio import StdioTransport
from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.time_limits import seconds_setting

START_VARIABLE, START_SECONDS = "AMPLIFIER_AGENT_MCP_START_SECONDS", 30
CALL_VARIABLE, CALL_SECONDS = "AMPLIFIER_AGENT_MCP_CALL_SECONDS", 600
MAX_LISTED = 2000
_MAX_ROUNDS = 10


class Inventory(NamedTuple):
    version: str
    tools: list[Json]
    resources: list[Json]
    templates: list[Json]
    prompts: list[Json]


class Server:
    def __init__(
        self, entry: Entry, host: McpHost, children: ProcessManager, cancel: CancelToken
    ) -> None:
        self.entry = entry.expanded(host)
        self._host = host
        self._children = children
        self._cancel = cancel
        self._session: Session | None = None
        self._connecting = threading.Lock()
        self._closed = False

    def start(self) -> Inventory:
        """Raises `ToolError`, as `call` does."""
        deadline = self._deadline(START_VARIABLE, START_SECONDS)
        try:
            session = self._connected(deadline)
            return Inventory(
                session.version,
                self._list(session, "tools/list", "tools", deadline),
                self._list(session, "resources/list", "resources", deadline),
                self._list(session, "resources/templates/list", "resourceTemplates", deadline),
                self._list(session, "prompts/list", "prompts", deadline),
            )
        except McpError as error:
            self.close()
            raise ToolError(f"{self._describe(error)}.") from None

    def call(self, method: str, params: Json, mirrored: Mapping[str, str] = {}) -> Json:
        deadline = self._deadline(CALL_VARIABLE, CALL_SECONDS)
        try:
            for _ in range(_MAX_ROUNDS):
                try:
                    result = self._connected(deadline).request(method, params, deadline, mirrored)
                except Expired:
                    continue
                if result.get("resultType") != "input_required":
                    return result
                if result.get("inputRequests"):
                    raise Refused("asks for input from the user, which this client cannot give")
                params = {**params, "requestState": result.get("requestState")}
            raise Refused(f"had no result after {_MAX_ROUNDS} attempts")
        except Refused as error:
            raise ToolError(self._describe(error)) from None
        except McpError as error:
            again = " The next call starts it again." if isinstance(error, Gone) else ""
            raise ToolError(
                f"{self._describe(error)}. What the call did is unknown.{again}"
            ) from None

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            session.transport.close()

    def _connected(self, deadline: Deadline) -> Session:
        with self._connecting:
            if self._session and not self._session.is_gone:
                return self._session
            try:
                return self._connect(deadline, probe=True)
            except Gone:  # Some older servers crash on a method that they do not know.
                return self._connect(deadline, probe=False)

    def _connect(self, deadline: Deadline, probe: bool) -> Session:
        self._disconnect()
        if self._closed:
            raise McpError("was stopped")
        session = self._session = Session(self._new_transport(), self._cancel)
        try:
            session.open(deadline, probe)
        except McpError:
            session.is_gone = True
            raise
        return session

    def _new_transport(self) -> Transport:
        if self.entry.url:
            return HttpTransport(self.entry, self._host)
        return StdioTransport(self.entry, self._host, self._children)

    def _list(self, session: Session, method: str, key: str, deadline: Deadline) -> list[Json]:
        if session.capabilities.get(method.partition("/")[0]) is None:
            return []
        items: list[Json] = []
        cursors: list[object] = []
        while len(items) <= MAX_LISTED and len(cursors) <= MAX_LISTED:
            try:
                page = session.request(method, {"cursor": cursors[-1]} if cursors else {}, deadline)
            except Refused as error:
                if key != "resourceTemplates":  # Many servers with resources lack this method.
                    self._host.warn(f"{self._describe(error)} (asked for its {key}).")
                return items
            items += objects(page.get(key))
            cursor = page.get("nextCursor")
            if len(items) <= MAX_LISTED and (not cursor or cursor in cursors):
                return items
            cursors.append(cursor)
        name = self.entry.name
        self._host.warn(f"The MCP server {name} lists {key} past the limit of {MAX_LISTED:,}.")
        return items[:MAX_LISTED]

    def _deadline(self, variable: str, default: float) -> Deadline:
        return Deadline(seconds_setting(self._host.env, variable, default), variable)

    def _describe(self, error: McpError) -> str:
        words = truncate_middle(self.entry.without_secrets(str(error), self._host), 4000)
        return f"The MCP server {self.entry.name} {words}"
