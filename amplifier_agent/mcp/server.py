"""One declared server: connecting to it, reconnecting, and listing what it provides."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.mcp.config import McpHost, ServerConfig
from amplifier_agent.mcp.connection import McpConnection, WaitLimit
from amplifier_agent.mcp.protocol import (
    ConnectionLost,
    McpError,
    McpTransport,
    RequestRejected,
    SessionExpired,
    objects,
)
from amplifier_agent.mcp.stdio import StdioTransport
from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.time_limits import seconds_setting

START_VARIABLE, START_SECONDS = "AMPLIFIER_AGENT_MCP_START_SECONDS", 30
CALL_VARIABLE, CALL_SECONDS = "AMPLIFIER_AGENT_MCP_CALL_SECONDS", 600
MAX_LISTED = 2000
_MAX_ROUNDS = 10


class ServerInventory(NamedTuple):
    version: str
    tools: list[Json]
    resources: list[Json]
    templates: list[Json]
    prompts: list[Json]


class McpServer:
    def __init__(self, config: ServerConfig, host: McpHost, children: ProcessManager) -> None:
        self.config = config.expanded(host)
        self._host = host
        self._children = children
        self._connection: McpConnection | None = None
        self._connecting = threading.Lock()
        self._closed = False

    def start(self, cancel: CancelToken) -> ServerInventory:
        """Raises `ToolError`, as `call` does."""
        limit = self._limit(START_VARIABLE, START_SECONDS, cancel)
        try:
            connection = self._connected(limit)
            return ServerInventory(
                connection.version,
                self._list(connection, "tools/list", "tools", limit),
                self._list(connection, "resources/list", "resources", limit),
                self._list(connection, "resources/templates/list", "resourceTemplates", limit),
                self._list(connection, "prompts/list", "prompts", limit),
            )
        except McpError as error:
            self.close()
            raise ToolError(f"{self._describe(error)}.") from None

    def call(
        self, method: str, params: Json, cancel: CancelToken, mirrored: Mapping[str, str] = {}
    ) -> Json:
        """If it is cancelled, the server is told, and keeps running."""
        limit = self._limit(CALL_VARIABLE, CALL_SECONDS, cancel)
        try:
            for _ in range(_MAX_ROUNDS):
                try:
                    result = self._connected(limit).request(method, params, limit, mirrored)
                except SessionExpired:
                    continue
                if result.get("resultType") != "input_required":
                    return result
                if result.get("inputRequests"):
                    raise RequestRejected(
                        "asks for input from the user, which this client cannot give"
                    )
                params = {**params, "requestState": result.get("requestState")}
            raise RequestRejected(f"had no result after {_MAX_ROUNDS} attempts")
        except RequestRejected as error:
            raise ToolError(self._describe(error)) from None
        except McpError as error:
            again = " The next call starts it again." if isinstance(error, ConnectionLost) else ""
            raise ToolError(
                f"{self._describe(error)}. What the call did is unknown.{again}"
            ) from None

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.transport.close()

    def _connected(self, limit: WaitLimit) -> McpConnection:
        with self._connecting:
            if self._connection and not self._connection.transport.peer.closed:
                return self._connection
            try:
                return self._connect(limit, probe=True)
            except ConnectionLost:  # Some older servers crash on a method that they do not know.
                return self._connect(limit, probe=False)

    def _connect(self, limit: WaitLimit, probe: bool) -> McpConnection:
        self._disconnect()
        limit.cancel.check()
        if self._closed:
            raise McpError("was stopped")
        connection = self._connection = McpConnection(self._new_transport())
        try:
            connection.open(limit, probe)
        except BaseException:
            connection.transport.peer.close(ConnectionLost("did not finish starting"))
            raise
        return connection

    def _new_transport(self) -> McpTransport:
        if self.config.url:
            from amplifier_agent.mcp.http import HttpTransport

            return HttpTransport(self.config, self._host)
        return StdioTransport(self.config, self._host, self._children)

    def _list(
        self, connection: McpConnection, method: str, key: str, limit: WaitLimit
    ) -> list[Json]:
        if connection.capabilities.get(method.partition("/")[0]) is None:
            return []
        items: list[Json] = []
        cursors: list[object] = []
        while len(items) <= MAX_LISTED and len(cursors) <= MAX_LISTED:
            try:
                page = connection.request(method, {"cursor": cursors[-1]} if cursors else {}, limit)
            except RequestRejected as error:
                if key != "resourceTemplates":  # Many servers with resources lack this method.
                    self._host.warn(f"{self._describe(error)} (asked for its {key}).")
                return items
            items += objects(page.get(key))
            cursor = page.get("nextCursor")
            if len(items) <= MAX_LISTED and (not cursor or cursor in cursors):
                return items
            cursors.append(cursor)
        name = self.config.name
        self._host.warn(f"The MCP server {name} lists {key} past the limit of {MAX_LISTED:,}.")
        return items[:MAX_LISTED]

    def _limit(self, variable: str, default: float, cancel: CancelToken) -> WaitLimit:
        return WaitLimit(seconds_setting(self._host.env, variable, default), cancel, variable)

    def _describe(self, error: McpError) -> str:
        text = truncate_middle(self.config.redacted(str(error), self._host), 4000)
        return f"The MCP server {self.config.name} {text}"
