"""`mcp`: list MCP servers, and sign in to those that use OAuth."""

import json
import os
import shlex
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing, suppress

from amplifier_agent.app import load_settings
from amplifier_agent.bundle.locations import SettingsChoice
from amplifier_agent.cli.listings import show_warning
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.cli.tables import table
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.network import shown_url
from amplifier_agent.core.paths import working_directory
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.text import printable
from amplifier_agent.engine.secrets import without_key
from amplifier_agent.mcp.config import McpHost, ServerConfig, read_configs
from amplifier_agent.mcp.files import mcp_files
from amplifier_agent.mcp.oauth.login import log_in
from amplifier_agent.mcp.oauth.tokens import TokenStore, has_expired
from amplifier_agent.mcp.protocol import McpError
from amplifier_agent.mcp.server import McpServer
from amplifier_agent.mcp.servers import select_servers
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.tools.base import ToolError


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="List MCP servers, and sign in to them.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    listing, login, logout = (
        commands.add_parser(name, help=summary, description=summary)
        for name, summary in {
            "list": "Show the declared servers and their sign-ins, without starting any.",
            "login": "Sign in to an HTTP server with a browser.",
            "logout": "Delete the tokens that are stored for a server.",
        }.items()
    )
    listing.add_argument("--json", action="store_true", help="Print JSON.")
    for command in (login, logout):
        command.add_argument("name", metavar="NAME", help="The server's name.")
    login.add_argument("--no-browser", action="store_true", help="Only print the address to open.")
    login.add_argument("-y", "--yes", action="store_true", help="Accept a project's own server.")
    for command in (listing, login, logout):
        command.add_argument("--config", metavar="PATH", help="Include this host config's servers.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    env, cwd = os.environ, working_directory(None, os.environ)
    config, child_env = load_config(flags.config, env), dict(env)
    with suppress(AgentError):
        child_env = without_key(env, resolve_endpoint(config.provider, env))
    host = McpHost(config.mcp, cwd, env, child_env, show_warning)
    settings = load_settings(SettingsChoice(discover=True), cwd, env)
    files = mcp_files(config.mcp, cwd, env, settings.mcp_files() if settings else ())
    servers = list(read_configs(files, host))
    if flags.command == "list":
        _list(servers, host._replace(emit=lambda event: None), flags.json)
        return 0
    if not (named := [server for server in servers if server.name == flags.name]):
        raise _error(f"There is no MCP server {flags.name}.", f"Run `{prog} list` to see them.")
    try:
        if flags.command == "login":
            _login(named, host, flags)
        else:
            deleted = [TokenStore(one.expanded(host).url, env).delete() for one in named]
            print(
                printable(
                    f"{'Signed out of' if any(deleted) else 'Not signed in to'} {flags.name}."
                )
            )
    except McpError as error:
        raise _error(f"The MCP server {flags.name} {error}.") from None
    return 0


def _list(servers: list[ServerConfig], host: McpHost, as_json: bool) -> None:
    own, of_project = select_servers(servers, allows=lambda config: False)
    rows = [
        {
            "name": server.name,
            "type": server.transport or ("http" if server.url else "stdio"),
            # Arguments and a URL's query may hold keys.
            "target": shown_url(server.url) if server.url else shlex.quote(server.argv[0]),
            "source": server.source.path,
            "auth": _auth_status(server, host),
        }
        for server in own + of_project
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print(table([key.upper() for key in rows[0]], [list(row.values()) for row in rows]))
    else:
        print("No MCP servers are declared.")


def _auth_status(server: ServerConfig, host: McpHost) -> str:
    if not server.oauth:
        return "header" if server.url else "none"
    record = TokenStore(server.expanded(host).url, host.env).read()
    if record.get("refresh_token") or (record.get("access_token") and not has_expired(record)):
        return "signed in"
    return "expired" if record else "not signed in"


def _login(named: list[ServerConfig], host: McpHost, flags: Namespace) -> None:
    chosen, declined = select_servers(named, allows=lambda config: flags.yes)
    if declined and not chosen:
        source, detail = declined[0].source.path, declined[0].question().detail
        raise _error(f"{flags.name} comes from the project's {source}: {detail}", "Add --yes.")
    if not chosen or not chosen[0].oauth:
        message = f"The MCP server {flags.name} is disabled, or does not sign in with OAuth."
        raise _error(message, "OAuth is for a server with a url and no Authorization header.")
    # A request without a token makes the server say where to sign in, and for which scopes.
    anonymous = chosen[0]._replace(oauth=None)
    with ProcessManager() as children, closing(McpServer(anonymous, host, children)) as server:
        try:
            server.start(CancelToken())
        except ToolError as error:
            if server.challenge is None:
                raise _error(str(error)) from None

    def show(address: str, accept: Callable[[str], bool]) -> None:
        print(printable(f"To sign in to {flags.name}, open:\n\n{address}\n"))
        print(
            "If the browser is on another machine, paste the address that it ends at.", flush=True
        )
        threading.Thread(target=_read_pasted, args=(accept,), daemon=True).start()
        # Without a display, `webbrowser` would start a text browser in this terminal.
        has_browser = any(map(host.env.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
        if (has_browser or sys.platform == "darwin") and not flags.no_browser:
            import webbrowser

            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    config = chosen[0].expanded(host)
    assert config.oauth
    log_in(config.url, server.challenge or "", config.oauth, host.env, show)
    print(printable(f"Signed in to {flags.name}."))


def _read_pasted(accept: Callable[[str], bool]) -> None:
    with suppress(OSError, ValueError):
        for line in filter(str.strip, sys.stdin):
            if accept(line):
                return
            print("That address is not from this sign-in. Paste all of it.", file=sys.stderr)


def _error(message: str, remedy: str | None = None) -> AgentError:
    return AgentError("mcp_unavailable", message, remedy)
