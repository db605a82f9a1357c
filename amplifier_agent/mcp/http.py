"""The streamable HTTP transport: a POST for each message, answered in JSON or as events."""

import shlex
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.cookiejar import CookieJar
from typing import Any

import httpx

from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.framing import TooLarge, lines, sse_data
from amplifier_agent.core.http import HttpClient
from amplifier_agent.core.jsonio import Json, dumps, loads
from amplifier_agent.core.jsonrpc import MAX_MESSAGE_BYTES, PARSE_ERROR, RpcError
from amplifier_agent.core.network import shown_url
from amplifier_agent.core.text import one_line
from amplifier_agent.mcp.config import McpHost, ServerConfig
from amplifier_agent.mcp.oauth.tokens import TokenStore, challenge_parameter
from amplifier_agent.mcp.protocol import (
    VERSION_HEADER,
    ConnectionLost,
    McpError,
    NotStreamableHttp,
    RequestOptions,
    RequestRejected,
    SessionExpired,
    Unauthorized,
    client_peer,
)

CLOSE_SECONDS = 1.0
_NOTIFICATION_SECONDS = 5.0
_MAX_NOTIFICATIONS = 100
_SESSION_HEADER = "mcp-session-id"
_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "accept-encoding": "identity",
}
NETWORK_ERRORS = (httpx.HTTPError, httpx.InvalidURL, UnicodeError, RuntimeError)


class HttpTransport:
    """Each message has a thread and a client of its own, so one can be aborted alone."""

    def __init__(self, config: ServerConfig, host: McpHost) -> None:
        for name, value in config.headers.items():
            if not (value.isascii() and value.isprintable()):  # httpx's error would quote it.
                raise McpError(f"has a character in its header {name} that HTTP does not allow")
        self.peer = client_peer(self.send, _reject_invalid_json)
        self.version = ""
        self._config = config
        self._url = config.url
        self._env = host.env
        self._tokens = TokenStore(config.url, host.env) if config.oauth else None
        self._session_id = ""
        self._cookies = CookieJar()  # A load balancer may route by one.
        self._clients: list[HttpClient] = []
        self._idle_clients: list[HttpClient] = []
        self._notifications: list[threading.Thread] = []
        self._lock = threading.Lock()

    def send(self, message: Any, options: RequestOptions | None = None) -> None:
        if options:
            threading.Thread(target=self._request, args=(message, options), daemon=True).start()
        else:
            self._notify("POST", message)

    def close(self) -> None:
        self.peer.close(ConnectionLost("was stopped"))
        self._await_notifications(CLOSE_SECONDS)
        if self._session_id:
            self._notify("DELETE", None)
            self._await_notifications(CLOSE_SECONDS)
        for client in list(self._clients):
            client.abort()
            client.close()

    @contextmanager
    def _client(self) -> Iterator[HttpClient]:
        try:
            client = self._idle_clients.pop()
        except IndexError:
            client = HttpClient(self._env)
            client.cookies = self._cookies
            client.headers.update(self._config.headers)
            client.headers.update(_HEADERS)
            self._clients.append(client)
        try:
            yield client
        except BaseException:  # It may have been aborted.
            self._clients.remove(client)
            client.close()
            raise
        self._idle_clients.append(client)

    def _notify(self, method: str, message: Any) -> None:
        """Send, in the background, something whose response does not matter."""
        headers = {VERSION_HEADER: self.version} if self.version else {}

        def send() -> None:
            with suppress(McpError, *NETWORK_ERRORS), self._client() as client:
                self._open(client, method, headers, _NOTIFICATION_SECONDS, message).close()

        with self._lock:
            self._notifications = list(filter(threading.Thread.is_alive, self._notifications))
            if len(self._notifications) < _MAX_NOTIFICATIONS:
                thread = threading.Thread(target=send, daemon=True)
                thread.start()
                self._notifications.append(thread)

    def _await_notifications(self, seconds: float = _NOTIFICATION_SECONDS) -> None:
        """Keeps messages in order: `notifications/initialized` must precede the next request."""
        deadline = time.monotonic() + seconds
        for thread in list(self._notifications):
            thread.join(max(deadline - time.monotonic(), 0))

    def _request(self, message: Json, options: RequestOptions) -> None:
        self._await_notifications()
        try:
            with self._client() as client, options.abandoned.on_cancel(client.abort):
                self._post(client, message, options)
                options.abandoned.check()
        except (Cancelled, httpx.TimeoutException):
            pass  # The caller has stopped waiting too.
        except McpError as error:
            self.peer.settle(message["id"], error)
        except NETWORK_ERRORS as error:
            problem = f"cannot be reached at {shown_url(self._config.url)} ({error})"
            self.peer.settle(message["id"], McpError(problem))
        except ValueError as error:
            problem = f"sent a response that cannot be read ({error})"
            self.peer.settle(message["id"], McpError(problem))

    def _post(self, client: HttpClient, message: Json, options: RequestOptions) -> None:
        stream = ResponseStream(options)
        with closing(
            self._open(client, "POST", options.headers, options.timeout, message)
        ) as reply:
            if not reply.is_success:
                raise self._error(reply, stream)
            if message["method"] == "initialize":
                self._session_id = reply.headers.get(_SESSION_HEADER, "")
            for document in stream.documents(reply):
                self.peer.receive(document)
        # A server may close the stream of a long call, and expect us to resume it.
        while self.peer.is_pending(message["id"]) and stream.last_event_id:
            options.abandoned.sleep(min(stream.retry_seconds, options.timeout))
            self._await_notifications()
            headers = {**options.headers, "last-event-id": stream.last_event_id}
            with closing(self._open(client, "GET", headers, options.timeout)) as reply:
                if not reply.is_success:
                    break
                for document in stream.documents(reply):
                    self.peer.receive(document)
        problem = "closed the stream without an answer; the outcome is unknown"
        self.peer.settle(message["id"], RequestRejected(problem))

    def _open(
        self,
        client: HttpClient,
        method: str,
        headers: Mapping[str, str],
        timeout: float,
        body: Any = None,
    ) -> httpx.Response:
        session = {_SESSION_HEADER: self._session_id} if self._session_id else {}
        request = client.build_request(
            method,
            self._url,
            content=dumps(body) if body else None,
            headers={**session, **headers},
            timeout=max(timeout, 0.01),
        )
        token = self._tokens.access_token() if self._tokens else ""
        response = self._send(client, request, token)
        if response.status_code == 401 and token and self._tokens:
            response.close()
            if (refreshed := self._tokens.access_token(rejected=token)) not in ("", token):
                return self._send(client, request, refreshed)
        return response

    def _send(self, client: HttpClient, request: httpx.Request, token: str) -> httpx.Response:
        if token:
            request.headers["authorization"] = f"Bearer {token}"
        response = client.send(request, stream=True)
        # Frameworks add or drop a final slash this way. The headers must not go anywhere else.
        moved = response.next_request
        if moved and response.status_code in (307, 308) and same_origin(moved.url, request.url):
            response.close()
            return client.send(moved, stream=True)
        return response

    def _error(self, response: httpx.Response, stream: "ResponseStream") -> McpError:
        status = f"answered HTTP {response.status_code}"
        if response.status_code == 404 and _SESSION_HEADER in response.request.headers:
            return SessionExpired("no longer knows the session")
        if response.status_code in (401, 403):
            return self._unauthorized(status, response.headers.get("www-authenticate", ""))
        if response.next_request:
            return McpError(f'has moved to {shown_url(response.next_request.url)}; set its "url"')
        body = stream.body(response)
        with suppress(ValueError, LookupError, TypeError):
            error = loads(body)["error"]
            return RequestRejected(f"{status}: {error['message']}", error.get("data"))
        if response.status_code in (404, 405):
            return NotStreamableHttp(f'{status}; check its "url" and "type"')
        rejected = NotStreamableHttp if response.status_code == 400 else RequestRejected
        return rejected(f"{status}: {one_line(body.decode(errors='replace'), 200)}")

    def _unauthorized(self, status: str, challenge: str) -> Unauthorized:
        advice = 'check the credentials in its "headers"'
        if self._tokens:
            login = f"run `amplifier-agent mcp login {shlex.quote(self._config.name)}`"
            advice = f"{advice}, or {login}" if self._config.headers else f"to sign in, {login}"
            if challenge_parameter(challenge, "error") == "insufficient_scope":
                self._tokens.note_missing_scope(challenge_parameter(challenge, "scope"))
                advice = f"to grant it more access, {login}"
        return Unauthorized(f"{status}; {advice}", challenge)


class ResponseStream:
    """Reads the responses to one request, and remembers where to resume."""

    def __init__(self, options: RequestOptions) -> None:
        self.last_event_id = ""
        self.retry_seconds = 1.0
        self._abandoned = options.abandoned
        self._deadline = time.monotonic() + options.timeout

    def documents(self, response: httpx.Response) -> Iterable[bytes]:
        if "text/event-stream" in response.headers.get("content-type", ""):
            return sse_data(self._track(lines(self._chunks(response))))
        return filter(bytes.strip, [self.body(response)])

    def body(self, response: httpx.Response) -> bytes:
        body = bytearray()
        for chunk in self._chunks(response):
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise TooLarge(MAX_MESSAGE_BYTES)
        return bytes(body)

    def _chunks(self, response: httpx.Response) -> Iterator[bytes]:
        self._abandoned.check()
        for chunk in response.iter_bytes():
            if time.monotonic() > self._deadline:  # Keep-alives must not extend it.
                raise httpx.ReadTimeout("")
            yield chunk

    def _track(self, body: Iterable[bytes]) -> Iterator[bytes]:
        for line in body:
            if line.startswith(b"id:"):
                self.last_event_id = line[3:].strip().decode(errors="replace")
            elif line.startswith(b"retry:") and line[6:].strip().isdigit():
                self.retry_seconds = max(float(line[6:]) / 1000, 0.05)
            yield line


def _reject_invalid_json(data: bytes, error: RpcError) -> None:
    if error.code == PARSE_ERROR:
        raise ValueError(error.message)


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.netloc) == (other.scheme, other.netloc)
