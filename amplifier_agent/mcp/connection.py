"""A connection to one server, in whichever version of the protocol it speaks."""

import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from amplifier_agent import __version__
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.jsonrpc import RpcError
from amplifier_agent.mcp.config import HEADER_NAME
from amplifier_agent.mcp.protocol import (
    VERSION_HEADER,
    ConnectionLost,
    McpError,
    McpTransport,
    RequestOptions,
    RequestRejected,
    RequestTimeout,
    SessionExpired,
    as_object,
    as_text,
    texts,
)

STATELESS_VERSION = "2026-07-28"  # No handshake: every request names the client and the version.
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PROBE_SECONDS = 2.0

_CLIENT = {"name": "amplifier-agent", "version": __version__}
_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class WaitLimit:
    """What ends the waits of one start-up or one call: a deadline, and a cancel token."""

    def __init__(self, seconds: float, cancel: CancelToken, variable: str = "") -> None:
        self._deadline = time.monotonic() + seconds
        self.cancel = cancel
        self.timeout_error = RequestTimeout(f"did not answer within {seconds:g} s ({variable})")

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)


class McpConnection:
    """Safe from several threads, once `open` has returned."""

    def __init__(self, transport: McpTransport) -> None:
        self.version = ""
        self.capabilities: Json = {}
        self.instructions = ""
        self.transport = transport

    def open(self, limit: WaitLimit, probe: bool) -> None:
        """Older servers reject or ignore the probe. Silence may also be a new one starting up."""
        probe_limit = WaitLimit(min(PROBE_SECONDS, limit.seconds_left), limit.cancel)
        if probe and self._discover(probe_limit):
            return
        try:
            self._initialize(limit)
        except RequestRejected as rejection:
            if probe and self._discover(limit):
                return
            if supported := as_object(rejection.data).get("supported"):
                raise McpError(f"speaks only the protocol versions {dumps(supported)}") from None
            raise

    def request(
        self, method: str, params: Json, limit: WaitLimit, mirrored: Mapping[str, str] = {}
    ) -> Json:
        """`mirrored` has the arguments that a stateless server wants to see as headers too."""
        headers = {VERSION_HEADER: self.version} if self.version else {}
        if self.version == STATELESS_VERSION:
            params = {**params, "_meta": _META}
            routing = {"method": method, **{f"param-{k}": v for k, v in mirrored.items()}}
            if subject := params.get("name") or params.get("uri"):
                routing["name"] = subject
            headers |= {f"mcp-{name}": _header_value(value) for name, value in routing.items()}
        options = RequestOptions(headers, limit.seconds_left, CancelToken())
        try:
            result = self.transport.peer.request(
                method,
                params,
                limit.cancel,
                options.timeout,
                send=partial(self.transport.send, options=options),
                cancellable=method not in ("initialize", "server/discover"),
            )
        except RpcError as error:
            raise RequestRejected(f"answered with an error: {error.message}", error.data) from None
        except SessionExpired as error:
            self.transport.peer.close(ConnectionLost(str(error)))
            raise
        except TimeoutError:
            options.abandoned.cancel()
            raise limit.timeout_error from None
        except Cancelled:
            options.abandoned.cancel()
            raise
        return as_object(result)

    def _discover(self, limit: WaitLimit, retry: bool = True) -> bool:
        self.version = STATELESS_VERSION
        try:
            result = self.request("server/discover", {}, limit)
        except RequestRejected as rejection:
            supported = texts(as_object(rejection.data).get("supported"))
            return retry and STATELESS_VERSION in supported and self._discover(limit, retry=False)
        except RequestTimeout:
            return False
        self.capabilities = as_object(result.get("capabilities"))
        self.instructions = as_text(result.get("instructions"))
        versions = result.get("supportedVersions")
        if not isinstance(versions, list) or STATELESS_VERSION not in versions:
            return False
        self.transport.version = self.version
        return True

    def _initialize(self, limit: WaitLimit) -> None:
        self.version = ""
        params = {
            "protocolVersion": HANDSHAKE_VERSIONS[0],
            "capabilities": {},
            "clientInfo": _CLIENT,
        }
        result = self.request("initialize", params, limit)
        if (version := result.get("protocolVersion")) not in HANDSHAKE_VERSIONS:
            raise McpError(f"speaks only the protocol version {dumps(version)}")
        self.version = self.transport.version = version
        self.capabilities = as_object(result.get("capabilities"))
        self.instructions = as_text(result.get("instructions"))
        self.transport.peer.notify("notifications/initialized")


def mirrored_arguments(schema: Any, arguments: Any) -> Iterator[tuple[str, str]]:
    """The header name and the value of each argument that `x-mcp-header` marks."""
    for name, inner in as_object(as_object(schema).get("properties")).items():
        value = as_object(arguments).get(name)
        header = as_text(as_object(inner).get("x-mcp-header"))
        if header and isinstance(value, str | int):
            yield header, value if isinstance(value, str) else dumps(value)
        yield from mirrored_arguments(inner, value)


def invalid_header_annotation(schema: Any) -> str | None:
    """The first `x-mcp-header` for which the protocol requires a tool to be left out."""
    seen = set()
    pending = [schema]
    while pending:
        for inner in map(as_object, as_object(as_object(pending.pop()).get("properties")).values()):
            pending.append(inner)
            if "x-mcp-header" in inner:
                header, declared = as_text(inner["x-mcp-header"]), inner.get("type", "string")
                types = set(texts(declared if isinstance(declared, list) else [declared])) - {
                    "null"
                }
                is_primitive = types and types <= {"string", "integer", "boolean"}
                if not (is_primitive and HEADER_NAME.fullmatch(header)) or header.lower() in seen:
                    return dumps(inner["x-mcp-header"])
                seen.add(header.lower())
    return None


def _header_value(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="
