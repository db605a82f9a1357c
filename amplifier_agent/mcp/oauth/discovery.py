"""Finding the authorization server of an MCP server (RFC 9728 and RFC 8414)."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.network import is_web_address, shown_url
from amplifier_agent.mcp.oauth.tokens import challenge_parameter, fetch_json
from amplifier_agent.mcp.protocol import McpError, as_text, texts

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "registration_endpoint")


class AuthorizationServer(NamedTuple):
    metadata: Json  # Has the issuer and the endpoints, which are safe to use.
    resource: str  # What the MCP server calls itself.
    scopes: list[str]  # Those that it asks for.


def discover(url: str, challenge: str, env: Mapping[str, str]) -> AuthorizationServer:
    """`challenge` is the WWW-Authenticate header that the server at `url` sent, if any."""

    def first_document(candidates: Iterable[str], key: str) -> Json:
        for candidate in dict.fromkeys(filter(None, candidates)):
            status, document = fetch_json("GET", _secure(candidate, url), env)
            if status == 200 and document.get(key):
                return document
        return {}

    origin, path = _split(_secure(url, url))
    base = f"{origin}/.well-known/oauth-protected-resource"
    named = challenge_parameter(challenge, "resource_metadata")
    protected = first_document([named, base + path, base], "authorization_servers")
    resource = as_text(protected.get("resource")) or origin + path
    resource_origin, resource_path = _split(resource) if is_web_address(resource) else ("", "")
    if resource_origin != origin or not f"{path}/".startswith(f"{resource_path}/"):
        raise McpError(f"asks for a token that is meant for {shown_url(resource)}")

    # Before version 2025-06-18, the MCP server was its own authorization server.
    issuer = _secure(next(iter(texts(protected.get("authorization_servers"))), origin), url)
    metadata = first_document(_metadata_urls(issuer), "authorization_endpoint")
    if not protected:
        defaults = (f"{origin}/{name}" for name in ("authorize", "token", "register"))
        metadata = metadata or {"issuer": origin, **dict(zip(_ENDPOINTS, defaults, strict=True))}
    elif not metadata:
        raise McpError(f"names the sign-in server {shown_url(issuer)}, which has no OAuth metadata")
    elif as_text(metadata.get("issuer")).rstrip("/") != issuer.rstrip("/"):
        raise McpError(f"names the sign-in server {shown_url(issuer)}, which names another issuer")
    for key in _ENDPOINTS:
        if key != "registration_endpoint" or metadata.get(key):
            _secure(as_text(metadata.get(key)), url)
    if "S256" not in texts(metadata.get("code_challenge_methods_supported", ["S256"])):
        raise McpError("has a sign-in server that does not support PKCE with S256")
    scopes = challenge_parameter(challenge, "scope").split()
    scopes = scopes or texts(protected.get("scopes_supported"))
    return AuthorizationServer(metadata, resource, scopes)


def _metadata_urls(issuer: str) -> list[str]:
    origin, path = _split(issuer)
    return [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}", parts.path.rstrip("/")


def _secure(url: str, server_url: str) -> str:
    """Codes and tokens travel only over TLS, unless everything is on this machine."""
    if is_web_address(url):
        is_local = all(urlsplit(one).hostname in _LOOPBACK for one in (url, server_url))
        if is_local or urlsplit(url).scheme == "https":
            return url
    raise McpError(f"cannot be signed in to through {shown_url(url)[:200]!r}, which is not https")
