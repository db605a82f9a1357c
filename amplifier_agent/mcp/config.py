"""Reading the servers that a user declares."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from json import JSONDecodeError
from typing import Any, NamedTuple

from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json, dumps, load_file
from amplifier_agent.core.network import is_web_address, shown_url
from amplifier_agent.core.paths import expand_user
from amplifier_agent.core.secrets import redact
from amplifier_agent.mcp.files import McpFile
from amplifier_agent.tools.base import Question

MAX_SERVERS = 64

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")
_SECRET_NAME = re.compile("key|token|secret|passw|auth|cookie|credential", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[!-'*+.0-9A-Z^-z|~-]+")
_TYPES = {"stdio": "command", "http": "url", "streamablehttp": "url"}


class McpHost(NamedTuple):
    """What servers need from the session that runs them."""

    options: Mapping[str, Any]  # The `mcp` block of the host config.
    cwd: str
    env: Mapping[str, str]
    child_env: Mapping[str, str]  # `env` without the provider's key.
    emit: Emit

    def warn(self, message: str) -> None:
        self.emit(Warned("mcp_unavailable", message))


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
        variables = host.env if self.source.trusted else host.child_env

        def value_of(match: re.Match[str]) -> str:
            if match[2] is None and match[1] not in variables:
                host.warn(f"The MCP server {self.name} uses {match[0]}, which is not set.")
            return variables.get(match[1]) or match[2] or ""

        return self._replace(
            argv=[expand_user(program, host.env) for program in self.argv[:1]] + self.argv[1:],
            cwd=os.path.join(host.cwd, expand_user(self.cwd, host.env)),
            env={name: _VARIABLE.sub(value_of, text) for name, text in self.env.items()},
            headers={n: _VARIABLE.sub(value_of, text).strip() for n, text in self.headers.items()},
        )

    def redacted(self, text: str, host: McpHost) -> str:
        """For a server's logs and errors, which often quote the key that it was given."""
        settings = (*host.env.items(), *self.env.items(), *self.headers.items())
        keys = (value.rpartition(" ")[2] for name, value in settings if _SECRET_NAME.search(name))
        return redact(text, keys)


def read_configs(files: Iterable[McpFile], host: McpHost) -> Iterator[ServerConfig]:
    """In rising order of precedence. Whatever cannot be used is named in a warning."""
    for file in files:
        try:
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
    try:
        document = load_file(path)
    except JSONDecodeError as error:
        if not error.doc.strip():
            return None
        rules = "JSON allows no comments, trailing commas, single quotes or ``` fences"
        raise ValueError(f"it is not valid JSON ({error}). {rules}") from None
    fields = _folded(document) if isinstance(document, dict) else None
    if fields is None or (fields and not fields.keys() & {"mcpservers", "servers"}):
        raise ValueError('it must have the form {"mcpServers": {"NAME": {"command": ...}}}')
    return fields.get("mcpservers", fields.get("servers"))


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
    key = _target_key(fields)
    if not (target := _text(fields.get(key), key).strip()):
        raise ValueError(f'it needs a "{key}"' + ("" if fields.get("type") else ' or a "url"'))
    if key == "url" and not is_web_address(target):
        raise ValueError(f"the url {shown_url(target)} is not an http:// or https:// address")
    headers = _string_map(fields, "headers")
    if invalid := [header for header in headers if not _HEADER_NAME.fullmatch(header)]:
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
    )


def _target_key(fields: Json) -> str:
    if not (kind := _text(fields.get("type"), "type")):
        return "url" if fields.get("url") and not fields.get("command") else "command"
    if not (key := _TYPES.get(_fold(kind))):
        raise ValueError(f"the type {kind!r} is not supported; use stdio, or http (streamable)")
    return key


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
