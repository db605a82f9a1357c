"""The logins that `docker login` has stored."""

import base64
import os
import re
from typing import NamedTuple

from amplifier_agent.core import jsonio
from amplifier_agent.core.commands import CommandError, run_command
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import user_home
from amplifier_agent.twin.images import image_error
from amplifier_agent.twin.images.names import DOCKER_HUB, HUB_ALIASES
from amplifier_agent.twin.records import Env
from amplifier_agent.twin.twins import Report

IDENTITY_TOKEN = "<token>"  # As a user name, it marks the secret as an OAuth refresh token.
_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 60


class RegistryLogin(NamedTuple):
    username: str
    secret: str


def config_path(env: Env) -> str:
    return os.path.join(env.get("DOCKER_CONFIG") or f"{user_home(env)}/.docker", "config.json")


def find_login(host: str, env: Env, report: Report) -> RegistryLogin | None:
    try:
        config = jsonio.load_commented_file(path := config_path(env))
        helper = _for_host(config.get("credHelpers"), host) or config.get("credsStore")
        stored = helper and _ask_helper(str(helper), host, env, report)
        return stored or _from_entry(_for_host(config.get("auths"), host) or {})
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, AttributeError) as error:  # Its text might quote a secret.
        message = f"{path} is not valid JSON with logins as Docker writes them."
        raise image_error(message, "Repair it, or remove it and run `docker login`.") from error


def _for_host(table: dict[str, Json] | None, host: str) -> Json | None:
    """A key may be a URL."""
    for key, value in (table or {}).items():
        name = re.sub(r"^https?://|/.*", "", key.lower())
        if value and (DOCKER_HUB if name in HUB_ALIASES else name) == host:
            return value
    return None


def _from_entry(entry: Json) -> RegistryLogin | None:
    if token := entry.get("identitytoken"):
        return RegistryLogin(IDENTITY_TOKEN, token)
    name, _, secret = base64.b64decode(entry.get("auth") or "").decode().partition(":")
    login = RegistryLogin(name or entry.get("username", ""), secret or entry.get("password", ""))
    return login if login.secret else None


def _ask_helper(helper: str, host: str, env: Env, report: Report) -> RegistryLogin | None:
    argv, key = [f"docker-credential-{helper}", "get"], _HUB_KEY if host == DOCKER_HUB else host
    try:
        result = run_command(
            argv, env=env, timeout=_HELPER_SECONDS, stdin=key.encode(), check=False, cwd="/"
        )
        if result.status:  # It has no login for this host.
            return None
        answer = jsonio.loads(result.stdout.text())
        return _from_entry({"username": answer["Username"], "password": answer["Secret"]})
    except (CommandError, ValueError, LookupError, TypeError) as error:
        reason = error.reason if isinstance(error, CommandError) else "its answer is not valid."
        report(f"Warning: {argv[0]} gave no login: {reason}")  # A public image needs none.
        return None
