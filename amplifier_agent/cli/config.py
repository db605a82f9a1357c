"""`config show`: the configuration that a turn would get."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from amplifier_agent.bundle.manifest import built_in_source
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.config import CONFIG_VARIABLE, HostConfig, config_path, load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import HOME_VARIABLE, agent_home
from amplifier_agent.core.secrets import REDACTED

_SECRET = r"(?:key|token|secret|password|authorization|cookie|credentials?|sig)"
_SECRET_NAME = re.compile(rf"{_SECRET}$|^(?:env|api_key_command|(?:\w+_)?headers)$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(rf"(?<=://)[^/]+(?=@)|(?<=[?&])([\w-]*{_SECRET}=)[^&]+", re.IGNORECASE)


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Inspect the configuration.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summary = "Print the resolved configuration as JSON, with secrets redacted."
    show = commands.add_parser("show", help=summary, description=summary)
    show.add_argument("--config", metavar="PATH", help="The host config, a JSON file.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flag, env = build_parser(prog).parse_args(argv).config, os.environ
    config, origin = _host_config(flag, env)
    home_source = f"env:{HOME_VARIABLE}" if env.get(HOME_VARIABLE, "").strip() else "default"
    payload = {
        "provider": {"value": HostConfig().provider.module, "source": "bundle.default_provider"},
        "host_config": origin,
        "skills": {
            "skills": _redacted([built_in_source("skills"), *config.skill_folders]),
            "visibility": config.skill_visibility,
        },
        "amplifier_agent_home": {"value": agent_home(env), "source": home_source},
    }
    print(json.dumps(payload, indent=2))
    return 0


def _host_config(flag: str | None, env: Mapping[str, str]) -> tuple[HostConfig, Json]:
    if (path := config_path(flag, env)) is None:
        return HostConfig(), {"path": None, "source": "none", "parsed": None}
    origin = {
        "path": path,
        "source": f"${CONFIG_VARIABLE} env" if flag is None else "--config flag",
    }
    try:
        config = load_config(flag, env)
    except AgentError as error:
        problem = {"code": error.code, "message": error.message}
        return HostConfig(), {**origin, "parsed": None, "parse_error": problem}
    return config, {**origin, "parsed": _redacted(config.document)}


def _redacted(value: Any, secret: bool = False) -> Any:
    """Redact secrets, since this output gets pasted into bug reports."""
    if isinstance(value, dict):
        return {
            name: _redacted(inner, secret or bool(_SECRET_NAME.search(name)))
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_redacted(inner, secret) for inner in value]
    if isinstance(value, str) and value:
        return REDACTED if secret else _SECRET_IN_URL.sub(rf"\1{REDACTED}", value)
    return value
