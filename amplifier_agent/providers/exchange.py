"""One HTTP request to a model, read into one reply."""

import json
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache

import httpx

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.network import USER_AGENT, Network
from amplifier_agent.core.text import well_formed
from amplifier_agent.providers.failures import Failure, failure_from_response
from amplifier_agent.providers.framing import TooLarge, documents
from amplifier_agent.providers.wire import Call, Reader

CONNECT_SECONDS = 20
_MAX_ERROR_BYTES = 1 << 16
_HEADERS = {
    "user-agent": USER_AGENT,
    "accept": "*/*",
    "accept-encoding": "identity",  # A compressed stream comes in bursts, and unpacks to any size.
    "content-type": "application/json",
}

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def encode_body(body: Json) -> bytes:
    text = _encode(body)
    try:
        return text.encode()
    except UnicodeEncodeError:  # Providers refuse a lone surrogate, even escaped.
        return well_formed(text).encode()


def exchange(
    network: Network,
    call: Call,
    reader: Reader,
    idle_seconds: float | None,
    record: Callable[[str, bytes], None] | None = None,
) -> None:
    """Send `call` and feed `reader` until its reply is whole, or raise `Failure`."""
    content = encode_body(call.body)
    received: list[bytes] = []
    if record:
        record("request", content)
    try:
        with closing(network.handle_request(_request(call, content, idle_seconds))) as response:
            chunks = _copying(response.iter_bytes(), received) if record else response.iter_bytes()
            if response.status_code >= 300:
                raise failure_from_response(response.status_code, response.headers, _start(chunks))
            _read(documents(chunks, response.headers.get("content-type", "")), reader)
            network.drain(response, chunks)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
        remedy = "Check the provider's address, and the proxy and certificate variables."
        raise AgentError(
            "provider_init_failed", f"Cannot send a request: {error}", remedy
        ) from None
    except httpx.HTTPError as error:
        if not reader.stop:
            raise Failure(0, _explain(error, idle_seconds), headers=_advice(error)) from None
    finally:
        if record:
            record("reply", b"".join(received))
    if not reader.stop:
        raise Failure(0, "the response ended before the reply was complete")


def _request(call: Call, content: bytes, idle_seconds: float | None) -> httpx.Request:
    url, login = _parsed(call.url)
    timeout = httpx.Timeout(idle_seconds, connect=CONNECT_SECONDS).as_dict()
    headers = {name.lower(): value for name, value in call.headers.items()}
    return httpx.Request(
        "POST",
        url,
        headers={**_HEADERS, **headers, **login},
        content=content,
        extensions={"timeout": timeout},
    )


@lru_cache(64)
def _parsed(address: str) -> tuple[httpx.URL, dict[str, str]]:
    """The URL, and the header for a name and password in it."""
    url = httpx.URL(address)
    if not url.userinfo:
        return url, {}
    login = b2a_base64(f"{url.username}:{url.password}".encode(), newline=False).decode()
    return url, {"authorization": f"Basic {login}"}


def _read(body: Iterator[bytes], reader: Reader) -> None:
    try:
        for document in body:
            if document.strip() == b"[DONE]":
                reader.done()
            else:
                _feed(document, reader)
            if reader.ended:
                return
    except TooLarge as error:
        raise AgentError("provider_error", f"The model's response was dropped: {error}.") from None


def _feed(document: bytes, reader: Reader) -> None:
    text = document.decode(errors="replace")
    try:
        reader.feed(loads(text))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Failure(502, f"a response that we cannot read: {text[:200]!r}") from None


def _copying(chunks: Iterable[bytes], copy: list[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        copy.append(chunk)
        yield chunk


def _start(chunks: Iterable[bytes]) -> bytes:
    body = b""
    with suppress(httpx.HTTPError):  # The status says enough.
        for chunk in chunks:
            body += chunk
            if len(body) > _MAX_ERROR_BYTES:
                break
    return body


def _explain(error: httpx.HTTPError, idle_seconds: float | None) -> str:
    if isinstance(error, httpx.ReadTimeout):
        return f"the server sent nothing for {idle_seconds:g} s"
    if isinstance(error, httpx.LocalProtocolError):  # Its text would quote the header.
        return "a request header holds a character that HTTP does not allow"
    stage = "cannot connect" if isinstance(error, httpx.ConnectError) else "the connection failed"
    return f"{stage} ({error or type(error).__name__})"


def _advice(error: httpx.HTTPError) -> dict[str, str]:
    lasting = isinstance(error, httpx.LocalProtocolError) or "CERTIFICATE_VERIFY" in str(error)
    return {"x-should-retry": "false"} if lasting else {}
