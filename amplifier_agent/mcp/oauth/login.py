"""Signing in with a browser: the authorization code flow with PKCE."""

import base64
import hashlib
import queue
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl

import httpx

from amplifier_agent.core.jsonio import Json
from amplifier_agent.mcp.config import OAuthConfig
from amplifier_agent.mcp.oauth.discovery import discover
from amplifier_agent.mcp.oauth.tokens import TokenStore, describe_error, fetch_json
from amplifier_agent.mcp.protocol import McpError, as_text, texts

LOGIN_SECONDS = 300
_AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")

# Gets the address for the user to open, and a function that takes the address which the browser
# ends at, for where it cannot reach this machine. That function is False for any other text.
ShowAddress = Callable[[str, Callable[[str], bool]], None]


def log_in(
    url: str, challenge: str, oauth: OAuthConfig, env: Mapping[str, str], show: ShowAddress
) -> None:
    """Raises `McpError`. An earlier sign-in stays until this one succeeds."""
    metadata, resource, scopes = discover(url, challenge, env)
    store, issuer = TokenStore(url, env), as_text(metadata.get("issuer"))
    earlier = store.read()
    if earlier.get("issuer") == issuer:
        scopes += f"{earlier.get('scope', '')} {earlier.get('missing_scope', '')}".split()
    elif earlier and oauth.client_id and oauth.client_id == earlier.get("client_id"):
        raise McpError("has another sign-in server now. Check its clientId, then log out and in")
    scopes = oauth.scopes.split() or scopes
    if "offline_access" in texts(metadata.get("scopes_supported")) and scopes:
        scopes.append("offline_access")
    scope = " ".join(dict.fromkeys(scopes))
    state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
    responses: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()

    def accept(address: str) -> bool:
        response = dict(parse_qsl(address.strip().partition("?")[2].partition("#")[0]))
        if is_ours := response.get("state") == state:
            responses.put(response)
        return is_ours

    with _redirect_server(oauth.callback_port, accept) as redirect_uri:
        client = _client(metadata, oauth, redirect_uri, env)
        digest = hashlib.sha256(verifier.encode()).digest()
        query = {
            "response_type": "code",
            "client_id": client["client_id"],
            "redirect_uri": redirect_uri,
            "state": state,
            "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
            "code_challenge_method": "S256",
            "resource": resource,
        } | ({"scope": scope} if scope else {})
        show(str(httpx.URL(metadata["authorization_endpoint"]).copy_merge_params(query)), accept)
        try:
            response = responses.get(timeout=LOGIN_SECONDS)
        except queue.Empty:
            raise McpError(f"was not signed in to within {LOGIN_SECONDS} s") from None
    # RFC 9207: a code from one server must not be sent to another.
    sends_issuer = metadata.get("authorization_response_iss_parameter_supported") is True
    if response.get("iss", None if sends_issuer else issuer) != issuer:
        raise McpError("has a sign-in server whose response names another issuer, or none")
    if not (code := response.get("code")):
        raise McpError(f"refused the sign-in ({describe_error(response)})")
    client |= {"issuer": issuer, "token_endpoint": metadata["token_endpoint"]}
    grant = {"code": code, "code_verifier": verifier, "redirect_uri": redirect_uri}
    store.sign_in(
        client | {"resource": resource, "scope": scope},
        {"grant_type": "authorization_code", **grant},
    )


def _client(metadata: Json, oauth: OAuthConfig, redirect_uri: str, env: Mapping[str, str]) -> Json:
    """The configured client, or else a newly registered one (RFC 7591)."""
    supported = texts(metadata.get("token_endpoint_auth_methods_supported")) or _AUTH_METHODS
    methods = [method for method in _AUTH_METHODS if method in supported] or ["none"]
    with_secret = next((method for method in methods if method != "none"), "none")
    client = {"client_id": oauth.client_id, "client_secret": oauth.client_secret}
    if oauth.client_id:
        return client | {"auth_method": with_secret}
    if not (endpoint := metadata.get("registration_endpoint")):
        raise McpError('cannot register clients. Add "oauth": {"clientId": ...} to its entry')
    request = {
        "client_name": "amplifier-agent",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": methods[0],
    }
    status, response = fetch_json("POST", endpoint, env, json=request)
    if status not in (200, 201) or not as_text(response.get("client_id")):
        raise McpError(f"did not register this client (HTTP {status}, {describe_error(response)})")
    method = as_text(response.get("token_endpoint_auth_method")) or with_secret
    return {key: as_text(response.get(key)) for key in client} | {"auth_method": method}


@contextmanager
def _redirect_server(port: int, accept: Callable[[str], bool]) -> Iterator[str]:
    """Listens on loopback, and gives the redirect URI."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            is_ours = accept(self.path)
            self.send_response(200 if is_ours else 404)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can return to the terminal." if is_ours else b"Not found.")

        def log_message(self, format: str, *args: object) -> None:
            """The address holds the code."""

    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    try:
        server = Server(("127.0.0.1", port), Handler)
    except OSError as error:
        raise McpError(f"needs port {port} for its sign-in ({error.strerror})") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            # A client with a fixed port was registered by hand, and people write localhost.
            host = "localhost" if port else "127.0.0.1"
            yield f"http://{host}:{server.server_address[1]}/callback"
        finally:
            server.shutdown()
