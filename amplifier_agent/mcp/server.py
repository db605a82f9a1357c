"""One declared server: connecting to it, reconnecting, and listing what it provides."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.network import is_web_address
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.mcp.config import McpHost, ServerConfig
from amplifier_agent.mcp.connection import (
    STATELESS_VERSION,
    McpConnection,
    WaitLimit,
    invalid_header_annotation,
)
from amplifier_agent.mcp.protocol import (
    ConnectionLost,
    McpError,
    McpTransport,
    NotStreamableHttp,
    RequestRejected,
    SessionExpired,
    Unauthorized,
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
    instructions: str


class McpServer:
    def __init__(self, config: ServerConfig, host: McpHost, children: ProcessManager) -> None:
        self.config = config.expanded(host)
        self.challenge: str | None = None  # WWW-Authenticate, if it needs a sign-in to start.
        self._uses_sse = config.transport == "sse"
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
                self._usable(connection, self._list(connection, "tools/list", "tools", limit)),
                self._list(connection, "resources/list", "resources", limit),
                self._list(connection, "resources/templates/list", "resourceTemplates", limit),
                self._list(connection, "prompts/list", "prompts", limit),
                connection.instructions,
            )
        except McpError as error:
            self.challenge = error.challenge if isinstance(error, Unauthorized) else None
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
                params = {key: value for key, value in params.items() if key != "requestState"}
                if (state := result.get("requestState")) is not None:
                    params["requestState"] = state
            raise RequestRejected(f"had no result after {_MAX_ROUNDS} attempts")
        except (RequestRejected, Unauthorized) as error:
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
                return self._connect(limit, probe=not self._uses_sse)
            except NotStreamableHttp as error:
                if self.config.transport or self._uses_sse:
                    raise
                return self._connect_with_sse(limit, error)
            except ConnectionLost:  # Some older servers crash on a method that they do not know.
                return self._connect(limit, probe=False)

    def _connect_with_sse(self, limit: WaitLimit, first_error: McpError) -> McpConnection:
        self._uses_sse = True
        try:
            return self._connect(limit, probe=False)
        except BaseException as error:
            self._uses_sse = False
            if isinstance(error, McpError) and not isinstance(error, Unauthorized):
                raise first_error from None
            raise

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
            from amplifier_agent.mcp.sse import SseTransport

            if not is_web_address(self.config.url):
                raise McpError("has a url that is no http:// or https:// address once expanded")
            return (SseTransport if self._uses_sse else HttpTransport)(self.config, self._host)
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
            # Older servers end a list with an empty cursor; now it is a cursor like any other.
            is_last = cursor is None if connection.version == STATELESS_VERSION else not cursor
            if len(items) <= MAX_LISTED and (is_last or cursor in cursors):
                return items
            cursors.append(cursor)
        name = self.config.name
        self._host.warn(f"The MCP server {name} lists {key} past the limit of {MAX_LISTED:,}.")
        return items[:MAX_LISTED]

    def _usable(self, connection: McpConnection, tools: list[Json]) -> list[Json]:
        if not self.config.url or connection.version != STATELESS_VERSION:
            return tools
        usable = []
        for tool in tools:
            if header := invalid_header_annotation(tool.get("inputSchema")):
                problem = f"has an invalid x-mcp-header, {header}, in {tool.get('name')}"
                self._host.warn(f"{self._describe(McpError(problem))}. That tool was left out.")
            else:
                usable.append(tool)
        return usable

    def _limit(self, variable: str, default: float, cancel: CancelToken) -> WaitLimit:
        return WaitLimit(seconds_setting(self._host.env, variable, default), cancel, variable)

    def _describe(self, error: McpError) -> str:
        text = self.config.redacted(str(error), self._host)
        if self.config.oauth:
            from amplifier_agent.mcp.oauth.tokens import TokenStore

            text = redact(text, TokenStore(self.config.url, self._host.env).secrets())
        return f"The MCP server {self.config.name} {truncate_middle(text, 4000)}"
