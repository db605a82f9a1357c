"""Where things are stored."""

import os
from collections.abc import Mapping

HOME_VARIABLE = "AMPLIFIER_AGENT_HOME"


def user_home(env: Mapping[str, str]) -> str:
    return env.get("HOME") or os.path.expanduser("~")


def expand_user(path: str, env: Mapping[str, str]) -> str:
    if path == "~" or path.startswith("~/"):
        return user_home(env) + path[1:]
    return os.path.expanduser(path)


def agent_home(env: Mapping[str, str]) -> str:
    """The root of everything that we store. The launcher repeats this rule."""
    chosen = env.get(HOME_VARIABLE, "").strip() or "~/.amplifier-agent"
    return os.path.abspath(expand_user(chosen, env))
