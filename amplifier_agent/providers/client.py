"""The HTTP client for providers: streams one reply, or fetches one JSON document."""

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.framing import MAX_EVENT_BYTES, TooLarge, lines, sse_data
from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.messages import Part, Usage
from amplifier_agent.core.network import Network, NetworkError, Response
from amplifier_agent.core.network_policy import NetworkConfigError
from amplifier_agent.core.text import well_formed
from amplifier_agent.providers.errors import (
    PARSE_ERRORS,
    ProviderError,
    error_from_response,
    parsing,
)

_MAX_ERROR_BYTES = 1 << 16
_HEADERS = {
    "accept": "*/*",
    "accept-encoding": "identity",  # A compressed stream comes in bursts, and unpacks to any size.
}

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


OnDelta = Callable[[TextDelta | ThinkingDelta], None]
Stop = Literal["done", "calls", "length", "refused"]  # "calls": it stopped to call tools.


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
        self.refusal = ""  # The server's reason, if `stop` is "refused".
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
    cancel: CancelToken,
    record: Callable[[str, bytes], None] | None = None,
) -> None:
    """Send `request` and feed `reader` until its reply is complete, or raise `ProviderError`."""
    content = encode_body(request.body)
    received: list[bytes] = []
    if record:
        record("request", content)
    headers = {"content-type": "application/json", **request.headers}
    try:
        with _send(network, request.url, headers, content, idle_seconds, cancel) as response:
            chunks = _copying(_body(response), received) if record else _body(response)
            _check_status(response, chunks)
            _read(documents(chunks, response.headers.get("content-type", "")), reader)
            response.drain()
    except ProviderError as failure:
        if failure.status or not reader.stop:  # A connection may break once the reply is complete.
            raise
    finally:
        if record:
            record("reply", b"".join(received))
    if not reader.stop:
        raise ProviderError(0, "the response ended before the reply was complete")


def fetch_json(
    network: Network,
    url: str,
    headers: Mapping[str, str],
    cancel: CancelToken,
    *,
    params: Json | None = None,
    json: Json | None = None,
    form: Mapping[str, str] | None = None,
    seconds: float = 30,
) -> Any:
    """One JSON document, or `ProviderError`. With `json` or `form` it is a POST."""
    content = None
    if json is not None:
        content, headers = encode_body(json), {"content-type": "application/json", **headers}
    elif form is not None:
        content = urlencode(form).encode()
        headers = {"content-type": "application/x-www-form-urlencoded", **headers}
    url = f"{url}?{urlencode(params)}" if params else url
    with _send(network, url, headers, content, seconds, cancel) as response:
        _check_status(response, chunks := _body(response))
        if len(body := _read_up_to(chunks, MAX_EVENT_BYTES)) > MAX_EVENT_BYTES:
            raise TooLarge(MAX_EVENT_BYTES)
    cancel.check()
    with parsing("a response"):
        return loads(body)


@contextmanager
def _send(
    network: Network,
    url: str,
    headers: Mapping[str, str],
    content: bytes | None,
    idle_seconds: float,
    cancel: CancelToken,
) -> Iterator[Response]:
    """`Network.request`, with its errors turned into `ProviderError` and `AgentError`."""
    try:
        with network.request(url, {**_HEADERS, **headers}, content, idle_seconds, cancel) as sent:
            yield sent
    except NetworkConfigError as error:
        message = f"Cannot send a request: {error}."
        remedy = "Check the provider's address, and the proxy and certificate variables."
        raise AgentError("provider_init_failed", message, remedy) from None
    except TooLarge as error:
        message = f"The provider's response was dropped: {error}."
        raise AgentError("provider_error", message, "Check the provider's address.") from None
    except NetworkError as error:
        advice = {} if error.retryable else {"x-should-retry": "false"}
        raise ProviderError(0, str(error), headers=advice) from None
    except zlib.error:
        raise ProviderError(502, "a compressed response that we cannot read") from None


def _body(response: Response) -> Iterator[bytes]:
    """Some gateways compress although we ask them not to."""
    if response.headers.get("content-encoding") in ("gzip", "deflate"):
        return map(zlib.decompressobj(zlib.MAX_WBITS | 32).decompress, response.chunks())
    return response.chunks()


def _check_status(response: Response, chunks: Iterable[bytes]) -> None:
    if response.status >= 300:
        body = b""
        with suppress(NetworkError):  # The status says enough.
            body = _read_up_to(chunks, _MAX_ERROR_BYTES)
        raise error_from_response(response.status, response.headers, body)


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
