"""What the client and its two transports agree on."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from amplifier_agent.core.jsonio import Json, loads

MAX_MESSAGE_BYTES = 32 << 20


class McpError(Exception):
    """Its text completes "The MCP server NAME ..."."""


class Refused(McpError):
    """The server is there, and said no."""

    def __init__(self, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.data = data


class Gone(McpError):
    """The connection is of no more use, but a new one may be."""


class Expired(Gone):
    """The server has forgotten our session, and did nothing with the request."""


class TimedOut(McpError):
    pass


# Gets the response to a request, `{}` once a notification is on its way, or what went wrong.
Deliver = Callable[[Json | McpError], None]


class Transport(Protocol):
    def send(
        self, message: Json, headers: Mapping[str, str], seconds: float, deliver: Deliver
    ) -> None:
        """Never blocks. After `seconds`, nobody waits for the outcome."""

    def close(self) -> None: ...


def messages_in(data: bytes) -> list[Json]:
    """One message, or the batch that version 2025-03-26 allows. Raises `ValueError`."""
    document = loads(data.decode("utf-8-sig", "replace"))
    batch = document if isinstance(document, list) else [document]
    return [message for message in batch if isinstance(message, dict) and "jsonrpc" in message]


def is_response(message: Json) -> bool:
    return "result" in message or "error" in message


def answer_to(message: Json) -> Json | None:
    """Our response, if this is a request. We declare no capabilities, so only a ping succeeds."""
    if "method" not in message or message.get("id") is None:
        return None
    unknown = {"error": {"code": -32601, "message": "Method not found"}}
    outcome = {"result": {}} if message["method"] == "ping" else unknown
    return {"jsonrpc": "2.0", "id": message["id"], **outcome}


def objects(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""
