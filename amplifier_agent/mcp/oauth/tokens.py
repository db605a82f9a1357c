"""Storing and refreshing a server's tokens. Nothing here ever waits for a person."""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import escape, glob
from typing import Any
from urllib.parse import quote

import httpx

from amplifier_agent.core.files import locked, make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.http import HttpClient
from amplifier_agent.core.jsonio import Json, dumps, load_file, loads
from amplifier_agent.core.network import shown_url
from amplifier_agent.core.paths import agent_home
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import one_line
from amplifier_agent.mcp.protocol import McpError, as_object, as_text

FORMAT = 1
MAX_RESPONSE_BYTES = 1 << 20
REQUEST_SECONDS = 30
_EXPIRY_MARGIN_SECONDS = 30


class GrantRejected(McpError):
    """The authorization server does not accept this code, refresh token or client."""


def all_secrets(env: Mapping[str, str]) -> list[str]:
    """Of every sign-in, since a command can read any of their files."""
    secrets: list[str] = []
    for path in glob(f"{escape(agent_home(env))}/mcp-oauth/*.json"):
        with suppress(OSError, ValueError):
            secrets += _secrets(as_object(load_file(path)))
    return secrets


class TokenStore:
    """One file for each server URL, so that a token never goes to a server that shares a name."""

    def __init__(self, url: str, env: Mapping[str, str]) -> None:
        name = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:32]
        self.path = f"{agent_home(env)}/mcp-oauth/{name}.json"
        self._env = env

    def read(self) -> Json:
        """Empty if there is no sign-in that this release can use."""
        with suppress(OSError, ValueError):
            if (record := as_object(load_file(self.path))).get("format") == FORMAT:
                return record
        return {}

    def secrets(self) -> list[str]:
        return _secrets(self.read())

    def access_token(self, rejected: str | None = None) -> str:
        """Refreshed if it has expired or is the `rejected` one. Empty if the user must sign in."""

        def is_usable(record: Json) -> bool:
            return record.get("access_token") != rejected and not has_expired(record)

        record = self.read()
        if record.get("refresh_token") and not is_usable(record):
            # A refresh token may work only once, so one process uses it and the others wait.
            with self._locked():
                if (record := self.read()).get("refresh_token") and not is_usable(record):
                    record = self._refresh(record)
        return as_text(record.get("access_token"))

    def sign_in(self, client: Json, grant: Mapping[str, str]) -> None:
        """Exchange `grant` for tokens. `client` has what a later refresh needs too."""
        record = client | _request_tokens(client, grant, self._env)
        with self._locked():
            self._write(record)

    def note_missing_scope(self, scope: str) -> None:
        """For the next sign-in to ask for."""
        with suppress(McpError), self._locked():
            if record := self.read():
                self._write(record | {"missing_scope": scope})

    def delete(self) -> bool:
        if not os.path.exists(self.path):
            return False
        with self._locked():
            os.unlink(self.path)
        return True

    def _refresh(self, record: Json) -> Json:
        grant = {"grant_type": "refresh_token", "refresh_token": record["refresh_token"]}
        try:
            record = record | _request_tokens(record, grant, self._env)
        except GrantRejected:
            record = record | {"access_token": "", "refresh_token": ""}
        self._write(record)
        return record

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            make_private_folder(os.path.dirname(self.path))
            with locked(f"{self.path}.lock", 2 * REQUEST_SECONDS):
                yield
        except OSError as error:
            raise McpError(f"has tokens that cannot be stored ({error})") from None

    def _write(self, record: Json) -> None:
        write_atomic(self.path, dumps({**record, "format": FORMAT}).encode())
        sync_folder(os.path.dirname(self.path))


def has_expired(record: Json) -> bool:
    expiry = record.get("expires_at")
    return isinstance(expiry, int | float) and expiry - _EXPIRY_MARGIN_SECONDS < time.time()


def challenge_parameter(challenge: str, name: str) -> str:
    """A parameter of a WWW-Authenticate header."""
    pairs = re.findall(r'([\w-]{1,40})=(?:"([^"]*)"|([^\s,"]*))', challenge)
    return next((quoted or bare for key, quoted, bare in pairs if key.lower() == name), "")


def fetch_json(method: str, url: str, env: Mapping[str, str], **options: Any) -> tuple[int, Json]:
    """The status, and the body if it is a JSON object. Redirects are not followed."""
    headers = {"accept": "application/json", "accept-encoding": "identity"}
    deadline, body = time.monotonic() + REQUEST_SECONDS, bytearray()
    try:
        with (
            HttpClient(env, REQUEST_SECONDS) as client,
            client.stream(method, url, headers=headers, **options) as response,
        ):
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES or time.monotonic() > deadline:
                    raise httpx.ReadError("the response is too large or too slow")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise McpError(f"has a sign-in server that failed at {shown_url(url)} ({error})") from None
    with suppress(ValueError):
        return response.status_code, as_object(loads(bytes(body)))
    return response.status_code, {}


def describe_error(response: Mapping[str, Any]) -> str:
    parts = (as_text(response.get(key)) for key in ("error", "error_description"))
    return one_line(": ".join(filter(None, parts)), 300) or "no reason given"


def _request_tokens(client: Json, grant: Mapping[str, str], env: Mapping[str, str]) -> Json:
    client_id, secret = as_text(client.get("client_id")), as_text(client.get("client_secret"))
    form, auth = {**grant, "resource": as_text(client.get("resource"))}, None
    if secret and client.get("auth_method") == "client_secret_basic":
        auth = quote(client_id, safe=""), quote(secret, safe="")
    elif secret and client.get("auth_method") == "client_secret_post":
        form |= {"client_id": client_id, "client_secret": secret}
    else:
        form["client_id"] = client_id
    endpoint = as_text(client.get("token_endpoint"))
    status, response = fetch_json("POST", endpoint, env, data=form, auth=auth)
    token = as_text(response.get("access_token"))
    if status != 200 or not (token and token.isascii() and token.isprintable()):
        reason = redact(describe_error(response), _secrets(client))
        # After any other failure, the same refresh token may still work later.
        is_final = response.get("error") in ("invalid_grant", "invalid_client")
        raise (GrantRejected if is_final else McpError)(
            f"was given no token (HTTP {status}, {reason})"
        )
    tokens: Json = {"access_token": token, "expires_at": None}
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        tokens["expires_at"] = time.time() + int(response["expires_in"])
    if refresh_token := as_text(response.get("refresh_token")):
        tokens["refresh_token"] = refresh_token
    return tokens


def _secrets(record: Json) -> list[str]:
    return [as_text(record.get(key)) for key in ("access_token", "refresh_token", "client_secret")]
