"""The HTTP+SSE transport of version 2024-11-05: one stream of events, and POSTs to an endpoint."""

import threading
from contextlib import closing

import httpx

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.framing import lines, sse_data
from amplifier_agent.core.http import HttpClient
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.network import shown_url
from amplifier_agent.mcp.config import McpHost, ServerConfig
from amplifier_agent.mcp.http import NETWORK_ERRORS, HttpTransport, ResponseStream, same_origin
from amplifier_agent.mcp.protocol import ConnectionLost, McpError, RequestOptions

_IDLE_SECONDS = 86_400
_ERROR_SECONDS = 5


class SseTransport(HttpTransport):
    def __init__(self, config: ServerConfig, host: McpHost) -> None:
        super().__init__(config, host)
        self._has_endpoint = threading.Event()  # Also set if there will never be one.
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            with self._client() as client:
                self._read_events(client)
            self.peer.close(ConnectionLost("closed its event stream"))
        except McpError as error:
            self.peer.close(error)
        except (*NETWORK_ERRORS, ValueError) as error:
            url = shown_url(self._config.url)
            self.peer.close(ConnectionLost(f"has no working event stream at {url} ({error})"))
        finally:
            self._has_endpoint.set()

    def _read_events(self, client: HttpClient) -> None:
        headers = {"accept": "text/event-stream"}
        with closing(self._open(client, "GET", headers, _IDLE_SECONDS)) as response:
            if not response.is_success:
                options = RequestOptions({}, _ERROR_SECONDS, CancelToken())
                raise self._error(response, ResponseStream(options))
            if "text/event-stream" not in response.headers.get("content-type", ""):
                raise McpError("did not answer with an event stream")
            events = sse_data(lines(response.iter_bytes()))
            if (first := next(events, None)) is None:
                return
            endpoint = response.url.join(first.decode().strip())
            if not same_origin(endpoint, httpx.URL(self._config.url)):  # It gets our headers.
                raise McpError(f"wants its messages sent to another host, {shown_url(endpoint)}")
            self._url = str(endpoint)
            self._has_endpoint.set()
            for event in events:
                self.peer.receive(event)

    def _post(self, client: HttpClient, message: Json, options: RequestOptions) -> None:
        """The response comes on the event stream."""
        if self._has_endpoint.wait(options.timeout) and self.peer.is_pending(message["id"]):
            response = self._open(client, "POST", options.headers, options.timeout, message)
            with closing(response):
                stream = ResponseStream(options)
                if not response.is_success:
                    raise self._error(response, stream)
                stream.body(response)  # Frees the connection for the next message.
