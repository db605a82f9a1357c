"""A conversation with one server, in whichever version of the protocol it speaks."""

import itertools
import queue
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from amplifier_agent import __version__
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.mcp.rpc import (
    Gone,
    McpError,
    Refused,
    TimedOut,
    Transport,
    as_object,
    as_text,
)
from amplifier_agent.tools.time_limits import take

STATELESS_VERSION = "2026-07-28"  # No handshake: every request says who asks, and in what version.
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PROBE_SECONDS = 2.0

_CLIENT = {"name": "amplifier-agent", "version": __version__}
_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Deadline:
    def __init__(self, seconds: float, variable: str = "") -> None:
        self._end = time.monotonic() + seconds
        self.missed = TimedOut(f"did not answer within {seconds:g} s ({variable})")

    @property
    def seconds_left(self) -> float:
        return max(self._end - time.monotonic(), 0)


class Session:
    """Safe from several threads, once `open` has returned."""

    def __init__(self, transport: Transport, cancel: CancelToken) -> None:
        self.version = ""
        self.capabilities: Json = {}
        self.transport = transport
        self.is_gone = False
        self._cancel = cancel
        self._numbers = itertools.count(1)

    def open(self, deadline: Deadline, probe: bool) -> None:
        """Older servers refuse or ignore the probe. Silence may also be a new one starting up."""
        if probe and self._discover(Deadline(min(PROBE_SECONDS, deadline.seconds_left))):
            return
        try:
            self._shake_hands(deadline)
        except Refused as refusal:
            if probe and self._discover(deadline):
                return
            if supported := as_object(refusal.data).get("supported"):
                raise McpError(f"speaks only the protocol versions {dumps(supported)}") from None
            raise

    def request(
        self, method: str, params: Json, deadline: Deadline, mirrored: Mapping[str, str] = {}
    ) -> Json:
        """`mirrored` has the arguments that a stateless server wants to see as headers too."""
        number = next(self._numbers)
        headers = self._version_header()
        if self.version == STATELESS_VERSION:
            params = {**params, "_meta": _META}
            routing = {"method": method, **{f"param-{k}": v for k, v in mirrored.items()}}
            if subject := params.get("name") or params.get("uri"):
                routing["name"] = subject
            headers |= {f"mcp-{name}": _header_value(value) for name, value in routing.items()}
        try:
            response = self._send(
                {"id": number, "method": method, "params": params}, headers, deadline
            )
        except TimedOut:
            if method not in ("initialize", "server/discover"):
                self._withdraw(number)
            raise
        if (error := response.get("error")) is not None:
            words = as_text(as_object(error).get("message")) or dumps(error)
            raise Refused(f"answered with an error: {words}", as_object(error).get("data"))
        return as_object(response.get("result"))

    def _discover(self, deadline: Deadline) -> bool:
        self.version = STATELESS_VERSION
        try:
            result = self.request("server/discover", {}, deadline)
        except (Refused, TimedOut):
            return False
        self.capabilities = as_object(result.get("capabilities"))
        versions = result.get("supportedVersions")
        return isinstance(versions, list) and STATELESS_VERSION in versions

    def _shake_hands(self, deadline: Deadline) -> None:
        self.version = ""
        offer = {
            "protocolVersion": HANDSHAKE_VERSIONS[0],
            "capabilities": {},
            "clientInfo": _CLIENT,
        }
        result = self.request("initialize", offer, deadline)
        if (version := result.get("protocolVersion")) not in HANDSHAKE_VERSIONS:
            raise McpError(f"speaks only the protocol version {dumps(version)}")
        self.version = version
        self.capabilities = as_object(result.get("capabilities"))
        self._send({"method": "notifications/initialized"}, self._version_header(), deadline)

    def _withdraw(self, number: int) -> None:
        notice = {"method": "notifications/cancelled", "params": {"requestId": number}}
        headers = self._version_header()
        self.transport.send({"jsonrpc": "2.0", **notice}, headers, 5, lambda outcome: None)

    def _version_header(self) -> dict[str, str]:
        return {"mcp-protocol-version": self.version} if self.version else {}

    def _send(self, message: Json, headers: Mapping[str, str], deadline: Deadline) -> Json:
        outcomes: queue.SimpleQueue[Json | McpError] = queue.SimpleQueue()
        self._cancel.check()
        seconds = deadline.seconds_left
        self.transport.send({"jsonrpc": "2.0", **message}, headers, seconds, outcomes.put)
        if (outcome := take(outcomes, seconds, self._cancel)) is None:
            raise deadline.missed
        if isinstance(outcome, McpError):
            self.is_gone |= isinstance(outcome, Gone)
            raise outcome
        return outcome


def mirrored_arguments(schema: Any, arguments: Any) -> Iterator[tuple[str, str]]:
    """The header name and the value of each argument that `x-mcp-header` marks."""
    for name, inner in as_object(as_object(schema).get("properties")).items():
        value = as_object(arguments).get(name)
        header = as_text(as_object(inner).get("x-mcp-header"))
        if header and isinstance(value, str | int):
            yield header, value if isinstance(value, str) else dumps(value)
        yield from mirrored_arguments(inner, value)


def _header_value(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="
