"""A server behind streamable HTTP: a POST for each message, answered in JSON or as events."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress

import httpx

from amplifier_agent.core.framing import TooLarge, lines, sse_data
from amplifier_agent.core.http import HttpClient
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.network import shown_url
from amplifier_agent.core.text import one_line
from amplifier_agent.mcp.config import Entry, McpHost
from amplifier_agent.mcp.rpc import (
    MAX_MESSAGE_BYTES,
    Deliver,
    Expired,
    McpError,
    Refused,
    answer_to,
    is_response,
    messages_in,
)

FAREWELL_SECONDS = 1.0
_SESSION, _VERSION = "mcp-session-id", "mcp-protocol-version"
_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "accept-encoding": "identity",
}


class HttpTransport:
    def __init__(self, entry: Entry, host: McpHost) -> None:
        for name, value in entry.headers.items():
            if not (value.isascii() and value.isprintable()):  # httpx's error would quote it.
                raise McpError(f"has a character in its header {name} that HTTP does not allow")
        self._url = entry.url
        self._client = HttpClient(host.env)
        self._client.headers.update(entry.headers)
        self._client.headers.update(_HEADERS)
        self._session: dict[str, str] = {}  # The headers that name it, once there is one.

    def send(
        self, message: Json, headers: Mapping[str, str], seconds: float, deliver: Deliver
    ) -> None:
        exchange = _Exchange(message, headers, time.monotonic() + seconds, deliver)
        threading.Thread(target=self._carry_out, args=[exchange], daemon=True).start()

    def close(self) -> None:
        if self._session:
            farewell = threading.Thread(target=self._end_session, daemon=True)
            farewell.start()
            farewell.join(FAREWELL_SECONDS)
        self._client.abort()
        self._client.close()

    def _end_session(self) -> None:
        with suppress(httpx.HTTPError, RuntimeError):
            self._open("DELETE", {}, FAREWELL_SECONDS).close()

    def _carry_out(self, exchange: "_Exchange") -> None:
        try:
            self._post(exchange)
        except McpError as error:
            exchange.finish(error)
        except httpx.TimeoutException:
            pass  # The caller has just given up too.
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, RuntimeError) as error:
            exchange.finish(McpError(f"cannot be reached at {shown_url(self._url)} ({error})"))
        except ValueError as error:
            exchange.finish(McpError(f"sent a response that cannot be read ({error})"))

    def _post(self, exchange: "_Exchange") -> None:
        headers, message = exchange.headers, exchange.message
        if self._session and _VERSION in headers:
            self._session[_VERSION] = headers[_VERSION]
        with closing(self._open("POST", headers, exchange.seconds_left, message)) as response:
            if not response.is_success:
                raise self._failure(response, exchange)
            if message.get("method") == "initialize" and _SESSION in response.headers:
                self._session = {_SESSION: response.headers[_SESSION]}
            if "id" in message and "method" in message:
                self._read(response, exchange)
            else:
                exchange.finish({})
        # A server may hang up on a long call, and have us come back for the rest of its events.
        while not exchange.finished and exchange.last_event and exchange.pause():
            resuming = {**headers, "last-event-id": exchange.last_event}
            with closing(self._open("GET", resuming, exchange.seconds_left)) as response:
                if not response.is_success:
                    break
                self._read(response, exchange)
        if exchange.seconds_left > 0:
            exchange.finish(Refused("hung up without an answer; the outcome is unknown"))

    def _open(
        self, method: str, headers: Mapping[str, str], seconds: float, body: Json | None = None
    ) -> httpx.Response:
        request = self._client.build_request(
            method,
            self._url,
            content=dumps(body) if body else None,
            headers={**self._session, **headers},
            timeout=max(seconds, 0.01),
        )
        response = self._client.send(request, stream=True)
        # Frameworks add or drop a final slash this way. The headers must not go anywhere else.
        moved = response.next_request
        if moved and response.status_code in (307, 308) and _same_origin(moved.url, request.url):
            response.close()
            return self._client.send(moved, stream=True)
        return response

    def _read(self, response: httpx.Response, exchange: "_Exchange") -> None:
        chunks = exchange.in_time(response.iter_bytes())
        if "text/event-stream" in response.headers.get("content-type", ""):
            documents = sse_data(exchange.noting_events(lines(chunks)))
        else:
            documents = filter(bytes.strip, [_whole(chunks)])
        for message in (message for document in documents for message in messages_in(document)):
            if is_response(message) and str(message.get("id")) == str(exchange.message["id"]):
                exchange.finish(message)
            elif answer := answer_to(message):
                version = {k: v for k, v in exchange.headers.items() if k == _VERSION}
                self._open("POST", version, exchange.seconds_left, answer).close()

    def _failure(self, response: httpx.Response, exchange: "_Exchange") -> McpError:
        status = f"answered HTTP {response.status_code}"
        if response.status_code == 404 and self._session:
            return Expired("has forgotten the session")
        if response.status_code in (401, 403):
            return McpError(f'{status}; check the credentials in its "headers"')
        if response.next_request:
            return McpError(f'has moved to {shown_url(response.next_request.url)}; set its "url"')
        body = _whole(exchange.in_time(response.iter_bytes()))
        with suppress(ValueError, LookupError, TypeError):
            error = messages_in(body)[0]["error"]
            return Refused(f"{status}: {error['message']}", error.get("data"))
        if response.status_code in (404, 405):
            return Refused(
                f'{status}; its "url" must be that of streamable HTTP, not the older SSE'
            )
        return Refused(f"{status}: {one_line(body.decode(errors='replace'), 200)}")


class _Exchange:
    """One message, and how far its answer has come."""

    def __init__(
        self, message: Json, headers: Mapping[str, str], deadline: float, deliver: Deliver
    ) -> None:
        self.message = message
        self.headers = headers
        self.finished = False
        self.last_event = ""
        self._retry_seconds = 1.0
        self._deadline = deadline
        self._deliver = deliver

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def finish(self, outcome: Json | McpError) -> None:
        if not self.finished:
            self.finished = True
            self._deliver(outcome)

    def pause(self) -> bool:
        """Wait as long as the server asked. False if no time is left after that."""
        time.sleep(max(0, min(self._retry_seconds, self.seconds_left)))
        return self.seconds_left > 0

    def in_time(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Hanging up is how a request is cancelled, so keep-alives must not hold us."""
        for chunk in chunks:
            if self.seconds_left <= 0:
                raise httpx.ReadTimeout("")
            yield chunk

    def noting_events(self, body: Iterable[bytes]) -> Iterator[bytes]:
        for line in body:
            if line.startswith(b"id:"):
                self.last_event = line[3:].strip().decode(errors="replace")
            elif line.startswith(b"retry:") and line[6:].strip().isdigit():
                self._retry_seconds = max(float(line[6:]) / 1000, 0.05)
            yield line


def _whole(chunks: Iterable[bytes]) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLarge(MAX_MESSAGE_BYTES)
    return bytes(body)


def _same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.netloc) == (other.scheme, other.netloc)
