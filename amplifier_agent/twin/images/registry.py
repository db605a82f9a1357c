"""Reading from a container registry."""

import ipaddress
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from urllib.request import parse_http_list

import httpx

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.http import HttpClient
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.network import CONNECT_SECONDS, is_web_address
from amplifier_agent.core.network_policy import shown_url
from amplifier_agent.core.text import one_line
from amplifier_agent.twin.builds import basic_auth
from amplifier_agent.twin.images import TRANSIENT, image_error, logins
from amplifier_agent.twin.images.manifests import (
    MAX_DOCUMENT_BYTES,
    Chunks,
    Descriptor,
    read_document,
    verified,
)
from amplifier_agent.twin.images.names import DOCKER_HUB, RegistryImage
from amplifier_agent.twin.records import Env
from amplifier_agent.twin.twins import Report

MIRROR_VARIABLE = "AMPLIFIER_AGENT_REGISTRY_MIRROR"
REGISTRY_IDLE_SECONDS = 60
_MAX_REDIRECTS = 10
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)


class RegistrySource:
    def __init__(self, name: RegistryImage, env: Env, report: Report) -> None:
        self._name, self._env, self._report = name, env, report
        self._base, self._host = _address(name, env)
        self._client = HttpClient(env, REGISTRY_IDLE_SECONDS)
        self._client.timeout = httpx.Timeout(REGISTRY_IDLE_SECONDS, connect=CONNECT_SECONDS)
        self._authorization = ""
        self._lock = threading.Lock()

    def top(self) -> Json:
        try:
            return self._top()
        except AgentError as error:
            # As for Docker, a registry on this machine need not have TLS.
            no_tls = isinstance(error.__cause__, httpx.ConnectError) and "SSL" in error.message
            if not (no_tls and _is_loopback(self._base.host)) or "CERTIFICATE" in error.message:
                raise
        self._base = self._base.copy_with(scheme="http")
        return self._top()

    def _top(self) -> Json:
        chunks = self.manifest(version := self._name.version)
        if ":" in version:
            chunks = verified(chunks, Descriptor(version, MAX_DOCUMENT_BYTES))
        return dict(read_document(chunks))

    def manifest(self, digest: str) -> Iterator[bytes]:
        return self._get(f"manifests/{digest}", _MANIFEST_TYPES)

    def blob(self, digest: str) -> Chunks:
        return self._get(f"blobs/{digest}", "*/*")

    def abort(self) -> None:
        self._client.abort()

    def close(self) -> None:
        self._client.close()

    def _get(self, path: str, accepted: str) -> Chunks:
        url = f"{str(self._base).rstrip('/')}/v2/{self._name.repository}/{path}"
        for is_retry in (False, True):  # A token may also expire during a pull.
            used = self._authorization
            headers = {"accept": accepted} | ({"authorization": used} if used else {})
            with self._send("GET", url, headers) as response:
                # The challenge of a host that we were redirected to must not get the login.
                is_own = response.url.netloc == self._base.netloc
                if response.status_code != 401 or is_retry or not is_own:
                    self._check(response)
                    yield from response.iter_raw()
                    return
            with self._lock:
                if self._authorization == used:
                    self._authorization = self._answer(response.headers.get("www-authenticate", ""))

    @contextmanager
    def _send(
        self, method: str, url: str, headers: dict[str, str], form: Json | None = None
    ) -> Iterator[httpx.Response]:
        """httpx drops `authorization` from a redirect to another origin, but would keep a form."""
        try:
            headers = headers | {"accept-encoding": "identity"}
            request = self._client.build_request(method, url, headers=headers, data=form)
            for _ in range(_MAX_REDIRECTS):
                self._require_tls(request.url)
                url = str(request.url)
                with closing(self._client.send(request, stream=True)) as response:
                    if form or not response.next_request:
                        yield response
                        return
                request = response.next_request
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            code = TRANSIENT if isinstance(error, httpx.TransportError) else "twin_image_failed"
            message = f"The request to {shown_url(url)} failed: {one_line(str(error), 200)}"
            raise AgentError(code, message, "Check the network and HTTPS_PROXY.") from error
        raise image_error(f"{self._host} redirects more than {_MAX_REDIRECTS} times.")

    def _require_tls(self, url: httpx.URL) -> None:
        if not is_web_address(str(url)):
            raise image_error(f"{shown_url(url)} is not a valid web address.")
        # Plain HTTP stays on the host that the user chose it for.
        on_loopback = _is_loopback(url.host) and _is_loopback(self._base.host)
        is_chosen = self._base.scheme == "http" and (url.host == self._base.host or on_loopback)
        if url.scheme != "https" and not is_chosen:
            raise image_error(f"{self._host} refers to {shown_url(url)}, which is not encrypted.")

    @cached_property
    def _login(self) -> logins.RegistryLogin | None:
        return logins.find_login(self._host, self._env, self._report)

    def _answer(self, challenge: str) -> str:
        """The `authorization` header that a 401 asks for."""
        basic = basic_auth(*self._login) if self._login else ""
        if not (bearer := re.search(r"(?i)\bbearer +(.*)", challenge)):
            return basic
        pairs = (item.partition("=") for item in parse_http_list(bearer[1]))
        fields = {key.strip().lower(): value.strip(' "') for key, _, value in pairs}
        if not is_web_address(realm := fields.get("realm", "")):
            raise image_error(f"{self._host} asks for a token, but names no server for it.")
        query = {"scope": f"repository:{self._name.repository}:pull"}
        query |= {key: fields[key] for key in ("service", "scope") if fields.get(key)}
        if self._login and self._login.username == logins.IDENTITY_TOKEN:
            query |= {"grant_type": "refresh_token", "refresh_token": self._login.secret}
            request = self._send("POST", realm, {}, query | {"client_id": "amplifier-agent"})
        else:
            url = str(httpx.URL(realm).copy_merge_params(query))
            request = self._send("GET", url, {"authorization": basic} if basic else {})
        with request as response:
            self._check(response)
            reply = _json_object(response)
        token = reply.get("token") or reply.get("access_token")
        if not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
            raise image_error(f"{shown_url(realm)} sent no valid token.")
        return f"Bearer {token}"

    def _check(self, response: httpx.Response) -> None:
        if (status := response.status_code) == 200:
            return
        message = f"{response.url.netloc.decode()} answered {status} {response.reason_phrase}."
        if status in (401, 403):
            # Registries give this answer for a repository that does not exist, too.
            path = logins.config_path(self._env)
            state = "does not give access" if self._login else "is missing"
            remedy = f"Check the name. If it is right, the login for {self._host} in {path} {state}"
            raise image_error(message, f"{remedy}: run `docker login {self._host}`.")
        if status == 429:
            raise image_error(message, f"Wait, run `docker login`, or set {MIRROR_VARIABLE}.")
        if status >= 500:
            raise AgentError(TRANSIENT, message, "Try again later.")
        raise image_error(message, "Check the image's name and tag.")


def _json_object(response: httpx.Response) -> Json:
    try:
        return dict(read_document(response.iter_raw()))
    except (ValueError, TypeError):
        return {}


def _address(name: RegistryImage, env: Env) -> tuple[httpx.URL, str]:
    """Where to connect, and the host whose login applies."""
    mirror = env.get(MIRROR_VARIABLE, "").strip()
    if name.host == DOCKER_HUB and mirror:
        if not is_web_address(mirror) or "@" in mirror:
            remedy = "Give it as https://mirror.example, and its login with `docker login`."
            raise image_error(f"{MIRROR_VARIABLE} is not a plain web address.", remedy)
        return httpx.URL(mirror), httpx.URL(mirror).netloc.decode()
    url = f"https://{'registry-1.docker.io' if name.host == DOCKER_HUB else name.host}"
    if not is_web_address(url):
        raise image_error(f"{name.host} is not a valid host and port.")
    return httpx.URL(url), name.host


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
