"""The flags of `serve`, and their environment variables."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping

from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.config import config_path
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import working_directory
from amplifier_agent.server.settings import (
    DEFAULT_HOST,
    DEFAULT_KEY,
    DEFAULT_LOG_LEVEL,
    DEFAULT_MODEL_ID,
    DEFAULT_PORT,
    KEY_VARIABLE,
    LOG_LEVELS,
    VARIABLE_PREFIX,
    ServerSettings,
)
from amplifier_agent.store.workspaces import workspace_name

STOP_SECONDS = 5.0


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Serve the agent behind an OpenAI-compatible endpoint.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    start = command("chat-completions", "Run the server in the foreground.")
    for flag, value, variable, meaning in (
        ("--bind", "HOST", "BIND", f"The address to listen on ({DEFAULT_HOST})."),
        ("--port", "N", "PORT", f"The port ({DEFAULT_PORT}); 0 picks a free one."),
        ("--api-key", "KEY", "API_KEY", f"The key that clients must send ({DEFAULT_KEY})."),
        ("--workspace", "SLUG", "WORKSPACE", "Where sessions are stored (as for run)."),
        ("--model-id", "ID", "MODEL_ID", f"A name for the default model ({DEFAULT_MODEL_ID})."),
        ("--config", "PATH", "CONFIG_PATH", "The host config."),
    ):
        start.add_argument(flag, metavar=value, help=f"{meaning} Or ${VARIABLE_PREFIX}{variable}.")
    start.add_argument(
        "--log-level",
        type=str.lower,
        choices=LOG_LEVELS,
        default=DEFAULT_LOG_LEVEL,
        help=f"How much is logged on stderr ({DEFAULT_LOG_LEVEL}).",
    )
    command("status", "Report whether the server is running and answers.")
    stop = command("stop", "Stop the server and its turns.")
    stop.add_argument("--force", action="store_true", help="Send SIGKILL at once.")
    stop.add_argument(
        "--timeout",
        type=_seconds,
        default=STOP_SECONDS,
        metavar="SECONDS",
        help=f"How long to wait between SIGTERM and SIGKILL ({STOP_SECONDS:g}).",
    )
    command("restart", "Stop the server, and start it in the background with the same settings.")
    return parser


def settings_from(flags: Namespace, env: Mapping[str, str]) -> ServerSettings:
    def given(flag: str | None, variable: str) -> str:
        return (flag or "").strip() or env.get(VARIABLE_PREFIX + variable, "").strip()

    # Ignoring these variables would drop the protection that the user expects.
    if CheckOptions().with_variables(env).is_checked:
        message = "serve cannot do checked runs, which a variable asks for."
        remedy = "Unset AMPLIFIER_AGENT_SANDBOX, _TWIN, _CHECK and _GATE, or use `run`."
        raise AgentError("config_invalid_type", message, remedy)
    port = given(flags.port, "PORT") or str(DEFAULT_PORT)
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        remedy = f"Give --port or {VARIABLE_PREFIX}PORT a number from 0 to 65535."
        raise AgentError("argv_port_invalid", f"{port!r} is not a port.", remedy)
    key = given(flags.api_key, "API_KEY") or DEFAULT_KEY
    # An empty flag is most likely an unset shell variable, and must not mean the default key.
    if not (key.isascii() and key.isprintable()) or not (
        flags.api_key is None or flags.api_key.strip()
    ):
        message = "The API key is empty, or holds a character that no HTTP header can carry."
        remedy = f"Give --api-key or {KEY_VARIABLE} printable ASCII characters."
        raise AgentError("argv_api_key_invalid", message, remedy)
    cwd = working_directory(None, env)
    config = config_path(given(flags.config, "CONFIG_PATH") or None, env)
    return ServerSettings(
        given(flags.bind, "BIND").strip("[]") or DEFAULT_HOST,
        int(port),
        key,
        workspace_name(given(flags.workspace, "WORKSPACE"), cwd, env),
        config and working_directory(config, env),
        cwd,
        given(flags.model_id, "MODEL_ID") or DEFAULT_MODEL_ID,
        flags.log_level,
    )


def _seconds(text: str) -> float:
    try:
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of seconds")
