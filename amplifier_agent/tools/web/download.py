"""One GET with its redirects: guarded at each step, and bounded in size and time."""

import queue
import threading
import zlib
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import NamedTuple

import httpx

from amplifier_agent.core.http import HttpClient
from amplifier_agent.core.network import is_web_address, proxy_for, shown_url
from amplifier_agent.tools.base import ToolContext, ToolError
from amplifier_agent.tools.time_limits import seconds_setting
from amplifier_agent.tools.web.guard import AddressGuard

SECONDS_VARIABLE, DEFAULT_SECONDS = "AMPLIFIER_AGENT_WEB_SECONDS", 30
MAX_BYTES = 5 << 20
MAX_REDIRECTS = 10
_SECONDS_TO_NEXT_ADDRESS = 4


class WebPage(NamedTuple):
    url: httpx.URL  # After the redirects.
    status: int
    media_type: str
    encoding: str
    body: bytes
    is_truncated: bool
    location: str | None

    @property
    def shown_url(self) -> str:
        return shown_url(self.url)

    @property
    def text(self) -> str:
        return self.body.decode(self.encoding, "replace").removeprefix("\ufeff")


def web_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        if is_web_address(str(url := base.join(text) if base else httpx.URL(text))):
            return url
    raise ToolError(f"{shown_url(text)[:200]!r} is not an http:// or https:// address.")


def download(url: httpx.URL, accept: str, guard: AddressGuard, context: ToolContext) -> WebPage:
    """Runs on a thread, because a DNS lookup has no timeout and cannot be interrupted."""
    seconds = seconds_setting(context.env, SECONDS_VARIABLE, DEFAULT_SECONDS)
    outcomes: queue.SimpleQueue[WebPage | Exception | None] = queue.SimpleQueue()
    transfer = _Transfer(accept, guard, context.env, seconds)

    def work() -> None:
        try:
            outcomes.put(transfer.follow(url))
        except Exception as error:
            outcomes.put(error)

    outcome = None
    with closing(transfer), context.cancel.on_cancel(lambda: outcomes.put(None)):
        threading.Thread(target=work, daemon=True).start()
        with suppress(queue.Empty):
            outcome = outcomes.get(timeout=seconds)
    context.cancel.check()
    if outcome is None or isinstance(outcome, httpx.TimeoutException):
        raise ToolError(f"{shown_url(url)} took more than {seconds:g} s ({SECONDS_VARIABLE}).")
    if isinstance(outcome, httpx.HTTPError | httpx.InvalidURL | UnicodeError | zlib.error):
        raise ToolError(f"Cannot fetch {shown_url(url)}: {outcome}")
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class _Transfer:
    def __init__(
        self, accept: str, guard: AddressGuard, env: Mapping[str, str], seconds: float
    ) -> None:
        self._headers = {"accept": accept, "accept-encoding": "gzip"}
        self._guard = guard
        self._env = env
        self._seconds = seconds
        self._client: HttpClient | None = None
        self._closed = False

    def follow(self, url: httpx.URL) -> WebPage:
        for _ in range(MAX_REDIRECTS + 1):
            page = self._get(url)
            if not page.location:
                return page
            url = web_url(page.location, url)
        raise ToolError(f"Gave up at {shown_url(url)}, after {MAX_REDIRECTS} redirects.")

    def close(self) -> None:
        self._closed = True
        if self._client:
            self._client.abort()

    def _get(self, url: httpx.URL) -> WebPage:
        has_proxy = bool(proxy_for(url, self._env))
        addresses = self._guard.addresses(url, has_proxy)
        if has_proxy:
            return self._request(url, url, self._env, self._seconds)
        # NO_PROXY was matched against the name, and would not match its address.
        env = {k: v for k, v in self._env.items() if not k.lower().endswith("_proxy")}
        for address in addresses[:-1]:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return self._request(
                    url, url.copy_with(host=address), env, _SECONDS_TO_NEXT_ADDRESS
                )
        return self._request(url, url.copy_with(host=addresses[-1]), env, self._seconds)

    def _request(
        self, url: httpx.URL, target: httpx.URL, env: Mapping[str, str], connect_seconds: float
    ) -> WebPage:
        """A new client each time, or two names at one address would share a TLS connection."""
        with HttpClient(env) as self._client:
            if self._closed:
                raise httpx.ConnectTimeout("")
            with self._client.stream(
                "GET",
                target,
                headers={**self._headers, "host": url.netloc.decode()},
                timeout=httpx.Timeout(self._seconds, connect=connect_seconds),
                extensions={"sni_hostname": url.raw_host.decode()} if target is not url else {},
            ) as response:
                location = response.headers["location"] if response.has_redirect_location else None
                body = b"" if location else self._body(response)
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        encoding, is_truncated = response.encoding or "utf-8", len(body) > MAX_BYTES
        return WebPage(
            url,
            response.status_code,
            media_type,
            encoding,
            body[:MAX_BYTES],
            is_truncated,
            location,
        )

    def _body(self, response: httpx.Response) -> bytes:
        """Up to just past the limit. httpx would decompress a chunk to whatever size it has."""
        compressed = response.headers.get("content-encoding", "").lower() not in ("", "identity")
        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
        body = bytearray()
        for chunk in response.iter_raw():
            body += (
                decompressor.decompress(chunk, MAX_BYTES + 1 - len(body)) if compressed else chunk
            )
            if len(body) > MAX_BYTES or decompressor.eof or self._closed:
                break
        return bytes(body)
