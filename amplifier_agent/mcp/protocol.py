"""What the client and its transports share: errors, the transport interface, and JSON helpers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.jsonrpc import RpcError, RpcPeer, SendMessage

VERSION_HEADER = "mcp-protocol-version"


class McpError(Exception):
    """Its text completes "The MCP server NAME ..."."""


class RequestRejected(McpError):
    """The server is reachable, and answered with an error."""

    def __init__(self, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.data = data


class NotStreamableHttp(RequestRejected):
    """The response suggests a server of the older HTTP+SSE transport."""


class Unauthorized(McpError):
    def __init__(self, message: str, challenge: str) -> None:
        super().__init__(message)
        self.challenge = challenge  # The WWW-Authenticate header.


class RequestTimeout(McpError):
    pass


class ConnectionLost(McpError):
    """This connection cannot be used again, but a new one may work."""


class SessionExpired(ConnectionLost):
    """The server no longer knows our session, and did not act on the request."""


class RequestOptions(NamedTuple):
    """What HTTP needs to know about a request."""

    headers: Mapping[str, str]
    timeout: float
    abandoned: CancelToken  # Set when the caller has stopped waiting for the response.


class McpTransport(Protocol):
    """Hands incoming messages, and failures, to its `peer`."""

    peer: RpcPeer
    version: str  # Of the protocol, once it is agreed.

    def send(self, message: Any, options: RequestOptions | None = None) -> None:
        """Never blocks. Only a request has `options`."""

    def close(self) -> None: ...


def client_peer(send: SendMessage, on_invalid: Callable[[bytes, RpcError], None]) -> RpcPeer:
    """We declare no capabilities, so the only request that a server may send is a ping."""
    return RpcPeer(send, {"ping": lambda params: {}}, "notifications/cancelled", on_invalid)


def objects(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def texts(value: Any) -> list[str]:
    """The strings in what should be a list of them."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""
