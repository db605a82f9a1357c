"""Forwarding one request to its server and the response back, streaming both bodies."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import h11

from amplifier_agent.core import jsonio
from amplifier_agent.twin.proxy.connection import Headers, HttpConnection, replacing, without

_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"expect")
_MAX_REWRITTEN_BYTES = 1 << 20


def forward(
    request: h11.Request,
    client: HttpConnection,
    server: HttpConnection,
    mocked_domain: str = "",
    proxy_headers: Sequence[tuple[bytes, bytes]] = (),
) -> bool:
    """Returns whether the client's connection can take another request."""
    # Slack's clients get their WebSocket URL from this method, and the mock would name itself.
    rewrite = bool(mocked_domain) and b"/apps.connections.open" in request.target
    headers = [*without(request.headers.raw_items(), *_HOP_BY_HOP), *proxy_headers]
    if rewrite:
        headers = without(headers, b"accept-encoding")
    sent = _send_request(request, headers, client, server)
    try:
        response = server.read_response()
        headers, body = _response_parts(response, server, mocked_domain if rewrite else "")
    except (OSError, h11.RemoteProtocolError) as error:
        client.reply(502, f"twin proxy: the server gave no HTTP response: {error}\n")
        return False
    status, reason = response.status_code, response.reason
    if isinstance(response, h11.InformationalResponse):
        headers = response.headers.raw_items()
        client.send(h11.InformationalResponse(status_code=status, reason=reason, headers=headers))
        client.splice(server.socket, server.state.trailing_data[0])
        return False
    if not sent:
        headers = replacing(headers, b"Connection", "close")
    client.send(h11.Response(status_code=status, reason=reason, headers=headers))
    try:
        for event in body:
            client.send(event)
    except h11.RemoteProtocolError as error:  # Too late for a status, so drop the connection.
        raise ConnectionResetError(error) from error
    if reusable := client.state.our_state is h11.DONE:
        client.state.start_next_cycle()
    return reusable


def _send_request(
    request: h11.Request, headers: Headers, client: HttpConnection, server: HttpConnection
) -> bool:
    """False if the server stopped reading, as it may do to refuse an upload."""
    upgrade = b"upgrade" in dict(request.headers)
    headers = replacing(headers, b"Connection", "Upgrade" if upgrade else "close")
    if client.state.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
    head = h11.Request(method=request.method, target=request.target, headers=headers)
    reading = _try_send(server, head)
    for event in client.read_body():
        reading = reading and _try_send(server, event)
    return reading


def _try_send(server: HttpConnection, event: h11.Event) -> bool:
    with suppress(OSError):
        server.send(event)
        return True
    return False


def _response_parts(
    response: h11.Response | h11.InformationalResponse, server: HttpConnection, socket_domain: str
) -> tuple[Headers, Iterable[h11.Event]]:
    """The headers and body to send on. With `socket_domain`, the JSON's `url` is pointed there."""
    headers = without(response.headers.raw_items(), *_HOP_BY_HOP)
    if not socket_domain or isinstance(response, h11.InformationalResponse):
        return headers, server.read_body()
    body = b""
    for event in server.read_body():
        body += event.data if isinstance(event, h11.Data) else b""
        if len(body) > _MAX_REWRITTEN_BYTES:
            problem = f"the reply is larger than {_MAX_REWRITTEN_BYTES >> 20} MiB"
            raise h11.RemoteProtocolError(problem)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        reply = jsonio.loads(body)
        url = urlsplit(reply["url"])._replace(scheme="wss", netloc=socket_domain).geturl()
        body = jsonio.dumps(reply | {"url": url}).encode()
    headers = replacing(without(headers, b"transfer-encoding"), b"Content-Length", str(len(body)))
    return headers, [h11.Data(data=body), h11.EndOfMessage()]
