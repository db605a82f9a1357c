"""The HTTP client for providers: streams one reply, or fetches one JSON document."""

import json
from abc import ABC, abstractmethod
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import httpx

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.framing import MAX_EVENT_BYTES, TooLarge, lines, sse_data
from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.messages import Part, Usage
from amplifier_agent.core.network import USER_AGENT, Network
from amplifier_agent.core.text import well_formed
from amplifier_agent.providers.errors import (
    PARSE_ERRORS,
    ProviderError,
    error_from_response,
    parsing,
)

CONNECT_SECONDS = 20
_MAX_ERROR_BYTES = 1 << 16
_HEADERS = {
    "user-agent": USER_AGENT,
    "accept": "*/*",
    "accept-encoding": "identity",  # A compressed stream comes in bursts, and unpacks to any size.
}

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


OnDelta = Callable[[TextDelta | ThinkingDelta], None]
Stop = Literal["done", "length", "refused"]


class HttpRequest(NamedTuple):
    """One HTTP POST."""

    url: str
    headers: dict[str, str]
    body: Json


class ReplyReader(ABC):
    """Builds one reply from the JSON objects of a response, streamed or whole."""

    def __init__(self, on_delta: OnDelta) -> None:
        self.on_delta = on_delta
        self.usage: Usage | None = None
        self.cache_write_1h = 0  # Of `usage.cache_write`.
        self.stop: Stop | None = None  # None until the reply is complete.
        self.ended = False  # Nothing of use can follow.

    @abstractmethod
    def feed(self, event: Json) -> None:
        """Take one object. Raises `ProviderError` where it reports an error."""

    @abstractmethod
    def parts(self) -> list[Part]: ...

    def done(self) -> None:
        """The stream said `[DONE]`."""
        self.ended = True


def encode_body(body: Json) -> bytes:
    text = _encode(body)
    try:
        return text.encode()
    except UnicodeEncodeError:  # Providers refuse a lone surrogate, even escaped.
        return well_formed(text).encode()


def stream_reply(
    network: Network,
    request: HttpRequest,
    reader: ReplyReader,
    idle_seconds: float,
    record: Callable[[str, bytes], None] | None = None,
) -> None:
    """Send `request` and feed `reader` until its reply is complete, or raise `ProviderError`."""
    content = encode_body(request.body)
    received: list[bytes] = []
    if record:
        record("request", content)
    headers = {"content-type": "application/json", **request.headers}
    try:
        with _send(network, request.url, headers, idle_seconds, content=content) as response:
            chunks = _copying(response.iter_bytes(), received) if record else response.iter_bytes()
            _check_status(response, chunks)
            _read(documents(chunks, response.headers.get("content-type", "")), reader)
            network.drain(response, chunks)
    except ProviderError as failure:
        if failure.status or not reader.stop:  # A connection may break once the reply is complete.
            raise
    finally:
        if record:
            record("reply", b"".join(received))
    if not reader.stop:
        raise ProviderError(0, "the response ended before the reply was complete")


def fetch_json(
    network: Network, url: str, headers: Mapping[str, str], seconds: float = 30, **request: Any
) -> Any:
    """One JSON document, or `ProviderError`. `request` is httpx's `params`, `json` or `data`."""
    with _send(network, url, headers, seconds, **request) as response:
        _check_status(response, chunks := response.iter_bytes())
        if len(body := _read_up_to(chunks, MAX_EVENT_BYTES)) > MAX_EVENT_BYTES:
            raise TooLarge(MAX_EVENT_BYTES)
    with parsing("a response"):
        return loads(body)


@contextmanager
def _send(
    network: Network, address: str, headers: Mapping[str, str], idle_seconds: float, **request: Any
) -> Iterator[httpx.Response]:
    """The response to a POST, or with no body a GET. Errors leave the block as ours."""
    timeout = httpx.Timeout(idle_seconds, connect=CONNECT_SECONDS).as_dict()
    method = "POST" if request.keys() - {"params"} else "GET"
    try:
        url, login = _parsed(address)
        request.update(headers={**_HEADERS, **headers, **login}, extensions={"timeout": timeout})
        with closing(network.handle_request(httpx.Request(method, url, **request))) as response:
            yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
        message = f"Cannot send a request: {error}"
        remedy = "Check the provider's address, and the proxy and certificate variables."
        raise AgentError("provider_init_failed", message, remedy) from None
    except TooLarge as error:
        message = f"The provider's response was dropped: {error}."
        raise AgentError("provider_error", message, "Check the provider's address.") from None
    except httpx.HTTPError as error:
        raise ProviderError(0, _explain(error, idle_seconds), headers=_advice(error)) from None


@lru_cache(64)
def _parsed(address: str) -> tuple[httpx.URL, dict[str, str]]:
    """The URL, and the header for a name and password in it."""
    url = httpx.URL(address)
    if (url.port or 0) > 65535:
        raise httpx.InvalidURL(f"{url.port} is not a port")
    if not url.userinfo:
        return url, {}
    login = b2a_base64(f"{url.username}:{url.password}".encode(), newline=False).decode()
    return url, {"authorization": f"Basic {login}"}


def _check_status(response: httpx.Response, chunks: Iterable[bytes]) -> None:
    if response.status_code >= 300:
        body = b""
        with suppress(httpx.HTTPError):  # The status says enough.
            body = _read_up_to(chunks, _MAX_ERROR_BYTES)
        raise error_from_response(response.status_code, response.headers, body)


def _read(body: Iterator[bytes], reader: ReplyReader) -> None:
    for document in body:
        text = document.decode(errors="replace")
        try:
            if text.strip() == "[DONE]":
                reader.done()
            else:
                reader.feed(loads(text))
        except PARSE_ERRORS:
            raise ProviderError(502, f"a response that we cannot read: {text[:200]!r}") from None
        if reader.ended:
            return


def _copying(chunks: Iterable[bytes], copy: list[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        copy.append(chunk)
        yield chunk


def _read_up_to(chunks: Iterable[bytes], enough: int) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > enough:
            break
    return bytes(body)


def _explain(error: httpx.HTTPError, idle_seconds: float) -> str:
    if isinstance(error, httpx.ReadTimeout):
        return f"the server sent nothing for {idle_seconds:g} s"
    if isinstance(error, httpx.LocalProtocolError):  # Its text would quote the header.
        return "a request header holds a character that HTTP does not allow"
    stage = "cannot connect" if isinstance(error, httpx.ConnectError) else "the connection failed"
    return f"{stage} ({error or type(error).__name__})"


def _advice(error: httpx.HTTPError) -> dict[str, str]:
    permanent = isinstance(error, httpx.LocalProtocolError) or "CERTIFICATE_VERIFY" in str(error)
    return {"x-should-retry": "false"} if permanent else {}


def documents(chunks: Iterable[bytes], content_type: str) -> Iterator[bytes]:
    """The documents of an event stream, of JSON lines, or of one JSON body."""
    body = lines(chunks)
    first = next((line for line in body if line.strip()), b"")

    def all_lines() -> Iterator[bytes]:
        yield first
        yield from body

    # Proxies relabel streams, so the first line is more reliable than the content type.
    if not first.lstrip().startswith((b"{", b"[", b"<")):
        yield from sse_data(all_lines())
    elif "ndjson" in content_type or first.rstrip().endswith(b"}"):
        yield from filter(bytes.strip, all_lines())
    else:
        yield b"\n".join(all_lines())
