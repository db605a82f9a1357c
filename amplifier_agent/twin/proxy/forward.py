"""Carrying one request to its server, and the response back, as they stream."""

from contextlib import suppress
from urllib.parse import urlsplit

from amplifier_agent.core import jsonio
from amplifier_agent.twin.proxy.messages import (
    BadMessage,
    Headers,
    Request,
    Response,
    format_head,
    parse_response,
)
from amplifier_agent.twin.proxy.streams import Stream

_FOR_ONE_HOP = ("connection", "keep-alive", "proxy-connection", "proxy-authorization", "expect")
_SWITCHING = 101
_SMALL_REPLY = 1 << 20


def carry(request: Request, client: Stream, server: Stream, mocked_domain: str) -> bool:
    """Returns whether the client's connection can take another request."""
    # Slack's clients ask this method where their socket is, and the mock would name itself.
    names_socket = bool(mocked_domain) and "/apps.connections.open" in request.target
    sent = _send(request, client, server, names_socket)
    try:
        response = _final_response(server, request.method)
        body = _with_socket_at(mocked_domain, response, server) if names_socket else None
    except (OSError, BadMessage) as error:
        client.reply(502, f"twin proxy: the server gave no HTTP response: {error}\n")
        return False
    first = f"HTTP/1.1 {response.status} {response.reason}"
    if response.status == _SWITCHING:
        client.send(format_head(first, response.headers))
        client.join(server)
        return False
    closing = request.version == "HTTP/1.0" or "close" in request.headers.words("connection")
    reusable = sent and not closing and response.framing != "until-close"
    headers = response.headers.without(*_FOR_ONE_HOP)
    if body is not None:
        headers = headers.without("transfer-encoding").plus("Content-Length", str(len(body)))
    client.send(format_head(first, headers if reusable else headers.plus("Connection", "close")))
    try:
        for piece in server.body(response.framing) if body is None else [body]:
            client.send(piece)
    except BadMessage as error:  # Too late for a status: the client must see the cut.
        raise ConnectionResetError(error) from error
    return reusable


def _send(request: Request, client: Stream, server: Stream, uncompressed: bool) -> bool:
    """False if the server stopped listening, as it may to refuse an upload."""
    headers: Headers = request.headers.without(*_FOR_ONE_HOP)
    headers = headers.plus("Connection", "Upgrade" if headers.all("upgrade") else "close")
    if uncompressed:
        headers = headers.without("accept-encoding")
    if "100-continue" in request.headers.words("expect"):
        client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
    listening = _offer(
        server, format_head(f"{request.method} {request.target} {request.version}", headers)
    )
    for piece in client.body(request.framing):
        listening = listening and _offer(server, piece)
    return listening


def _offer(server: Stream, data: bytes) -> bool:
    with suppress(OSError):
        server.send(data)
        return True
    return False


def _final_response(server: Stream, method: str) -> Response:
    while True:
        response = parse_response(server.head(), method)
        if response.status >= 200 or response.status == _SWITCHING:
            return response


def _with_socket_at(domain: str, response: Response, server: Stream) -> bytes:
    body = bytearray()
    for piece in server.body(response.framing, framed=False):
        body += piece
        if len(body) > _SMALL_REPLY:
            raise BadMessage(f"the reply is larger than {_SMALL_REPLY >> 20} MiB")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        reply = jsonio.loads(bytes(body))
        url = urlsplit(reply["url"])._replace(scheme="wss", netloc=domain).geturl()
        return jsonio.dumps(reply | {"url": url}).encode()
    return bytes(body)
