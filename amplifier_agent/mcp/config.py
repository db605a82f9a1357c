"""Reading the servers that a user declares."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from amplifier_agent.bundle.locations import require_inside
from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json, dumps, load_commented_file
from amplifier_agent.core.network import is_web_address, shown_url
from amplifier_agent.core.paths import expand_user, user_home
from amplifier_agent.core.secrets import redact
from amplifier_agent.mcp.files import McpFile
from amplifier_agent.tools.base import Question

MAX_SERVERS = 64

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+|input:[\w.-]+)(?::-([^{}]*))?\}")
_SECRET_NAME = re.compile("key|token|secret|passw|auth|cookie|credential", re.IGNORECASE)
HEADER_NAME = re.compile(r"[!-'*+.0-9A-Z^-z|~-]+")
_TYPES = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}


class McpHost(NamedTuple):
    """What servers need from the session that runs them."""

    options: Mapping[str, Any]  # The `mcp` block of the host config.
    cwd: str
    env: Mapping[str, str]
    child_env: Mapping[str, str]  # `env` without the provider's key.
    emit: Emit

    def warn(self, message: str) -> None:
        self.emit(Warned("mcp_unavailable", message))


class OAuthConfig(NamedTuple):
    """All optional. Without `client_id`, a client is registered at sign-in."""

    client_id: str = ""
    client_secret: str = ""
    callback_port: int = 0
    scopes: str = ""


class ServerConfig(NamedTuple):
    """A server as declared. It has either `argv` or `url`."""

    name: str
    source: McpFile
    argv: list[str]
    cwd: str
    env: dict[str, str]
    url: str
    headers: dict[str, str]
    disabled_tools: list[str]
    disabled: bool = False
    transport: str = ""  # "stdio", "http" or "sse"; empty if the entry does not say.
    oauth: OAuthConfig | None = None  # None for a server that cannot use a sign-in.

    def question(self) -> Question:
        """Shows all that decides what runs or is sent: a variable can do as much as a command."""
        if self.url:
            detail = "\n".join([self.url, *(f"{n}: {v}" for n, v in self.headers.items())])
        else:
            folder = [f"cd {shlex.quote(self.cwd)} &&"] if self.cwd else []
            settings = [f"{name}={shlex.quote(value)}" for name, value in self.env.items()]
            detail = " ".join([*folder, *settings, shlex.join(self.argv)])
        summary = f"Start the MCP server {self.name}, from {self.source.path}"
        return Question(f"mcp_{self.name}", summary, detail, is_command=True)

    def expanded(self, host: McpHost) -> "ServerConfig":
        """With variables and `~` filled in. A project's file cannot ask for the provider's key."""
        allowed = host.env if self.source.trusted else host.child_env
        editor_variables = {
            "workspaceFolder": host.cwd,
            "workspaceFolderBasename": os.path.basename(host.cwd),
            "userHome": user_home(host.env),
        }
        unset: dict[str, None] = {}

        def expand(text: str, variables: Mapping[str, str] = allowed, keep: bool = False) -> str:
            def value_of(match: re.Match[str]) -> str:
                value = variables.get(match[1], editor_variables.get(match[1]))
                if value is None and match[2] is None:
                    unset[match[0]] = None
                    return match[0] if keep else ""
                return value or match[2] or ""

            return _VARIABLE.sub(value_of, text)

        env = {name: expand(text) for name, text in self.env.items()}
        # Other users can see arguments, so the provider's key never goes there. A reference that
        # is not expanded stays, since it may be meant for a shell that the command starts.
        keys = [value for name, value in host.env.items() if name not in host.child_env]
        public = {k: v for k, v in {**host.child_env, **env}.items() if redact(v, keys) == v}
        argv = [expand(word, public, keep=True) for word in self.argv]
        oauth = self.oauth and self.oauth._replace(
            client_id=expand(self.oauth.client_id), client_secret=expand(self.oauth.client_secret)
        )
        config = self._replace(
            argv=[expand_user(program, host.env) for program in argv[:1]] + argv[1:],
            cwd=os.path.join(host.cwd, expand_user(expand(self.cwd), host.env)),
            env=env,
            url=self.url and (expand(self.url).strip() or self.url),
            headers={name: expand(text).strip() for name, text in self.headers.items()},
            oauth=oauth,
        )
        for reference in unset:
            host.warn(
                f"The MCP server {self.name} uses {reference}, which is not set or not passed."
            )
        return config

    def redacted(self, text: str, host: McpHost) -> str:
        """For a server's logs and errors, which often quote the key that it was given."""
        settings = (*host.env.items(), *self.env.items(), *self.headers.items())
        keys = (value.rpartition(" ")[2] for name, value in settings if _SECRET_NAME.search(name))
        return redact(text, keys)


def read_configs(files: Iterable[McpFile], host: McpHost) -> Iterator[ServerConfig]:
    """In rising order of precedence. Whatever cannot be used is named in a warning."""
    for file in files:
        try:
            require_inside(file.path, file.project)
            yield from _configs(_servers_in(file.path), file, host)
        except OSError as error:
            host.warn(f"An MCP file was skipped. {describe_os_error(error)}")
        except ValueError as error:
            host.warn(f"The MCP file {file.path} was skipped: {error}.")
    try:
        yield from _configs(host.options.get("servers"), McpFile("the host config", True), host)
    except ValueError as error:
        host.warn(f"mcp.servers of the host config was skipped: {error}.")


def _servers_in(path: str) -> Any:
    if os.path.exists(path) and not os.path.isfile(path):  # Opening a pipe would block forever.
        raise ValueError("it is not a regular file")
    document = load_commented_file(path)
    fields = _folded(document) if isinstance(document, dict) else None
    if fields is not None and (not fields or fields.keys() & {"mcpservers", "servers"}):
        return fields.get("mcpservers", fields.get("servers"))
    if fields and any(
        isinstance(one, dict) and _folded(one).keys() & {"command", "url"}
        for one in fields.values()
    ):
        return {name: one for name, one in document.items() if name != "$schema"}
    raise ValueError('it must have the form {"mcpServers": {"NAME": {"command": ...}}}')


def _configs(servers: Any, source: McpFile, host: McpHost) -> Iterator[ServerConfig]:
    if not isinstance(servers, dict | None):
        raise ValueError("the servers must be an object, with a key for each name")
    if len(servers or ()) > MAX_SERVERS:
        raise ValueError(f"it has more servers than the limit of {MAX_SERVERS}")
    for name, fields in (servers or {}).items():
        try:
            yield _config(name, fields, source)
        except ValueError as error:
            host.warn(f"The MCP server {name} in {source.path} was skipped: {error}.")


def _config(name: str, declared: Any, source: McpFile) -> ServerConfig:
    if not isinstance(declared, dict):
        raise ValueError('it must be an object with a "command" or a "url"')
    fields = _folded(declared)
    if parse_bool(fields.get("disabled")):
        return ServerConfig(name, source, [], "", {}, "", {}, [], disabled=True)
    transport = _transport(fields)
    has_only_url = fields.get("url") and not fields.get("command")
    key = "url" if transport in ("http", "sse") or (not transport and has_only_url) else "command"
    if not (target := _text(fields.get(key), key).strip()):
        raise ValueError(f'it needs a "{key}"' + ("" if fields.get("type") else ' or a "url"'))
    if key == "url" and not (is_web_address(target) or _VARIABLE.search(target)):
        raise ValueError(f"the url {shown_url(target)} is not an http:// or https:// address")
    headers = _string_map(fields, "headers")
    if invalid := [header for header in headers if not HEADER_NAME.fullmatch(header)]:
        raise ValueError(f"{invalid[0].split(':')[0]!r} cannot be the name of a header")
    return ServerConfig(
        name,
        source,
        argv=[target, *_strings(fields, "args")] if key == "command" else [],
        cwd=_text(fields.get("cwd"), "cwd"),
        env=_string_map(fields, "env"),
        url=target if key == "url" else "",
        headers=headers,
        disabled_tools=_strings(fields, "disabledTools"),
        transport=transport,
        oauth=_oauth(fields) if key == "url" and "authorization" not in _folded(headers) else None,
    )


def _transport(fields: Json) -> str:
    if (kind := _text(fields.get("type"), "type")) and _fold(kind) not in _TYPES:
        raise ValueError(f"the type {kind!r} is not supported; use stdio, http or sse")
    return _TYPES.get(_fold(kind), "")


def _oauth(fields: Json) -> OAuthConfig:
    oauth = _folded(fields["oauth"]) if isinstance(fields.get("oauth"), dict) else {}
    port = _text(oauth.get("callbackport"), "callbackPort").strip() or "0"
    if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65_535:
        raise ValueError('"callbackPort" must be a port number')
    scopes = oauth.get("scopes")
    return OAuthConfig(
        _text(oauth.get("clientid"), "clientId"),
        _text(oauth.get("clientsecret"), "clientSecret"),
        int(port),
        " ".join(_strings(oauth, "scopes"))
        if isinstance(scopes, list)
        else _text(scopes, "scopes"),
    )


def _fold(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


def _folded(fields: Json) -> Json:
    """Keys as `mcpServers`, `mcp_servers` and `MCPServers` all mean the same."""
    return {_fold(key): value for key, value in fields.items()}


def _text(value: Any, place: str) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f'"{place}" must be text')
    text = "" if value is None else value if isinstance(value, str) else dumps(value)
    if "\0" in text:
        raise ValueError(f'"{place}" holds a NUL character')
    return text


def _strings(fields: Json, key: str) -> list[str]:
    if not isinstance(items := fields.get(_fold(key)) or [], list):
        raise ValueError(f'"{key}" must be a list, such as ["a", "b"]')
    return [_text(word, f"{key}[{index}]") for index, word in enumerate(items)]


def _string_map(fields: Json, key: str) -> dict[str, str]:
    if not isinstance(table := fields.get(key) or {}, dict):
        raise ValueError(f'"{key}" must be an object, such as {{"NAME": "value"}}')
    return {name.strip(): _text(value, f"{key}.{name}") for name, value in table.items()}
