"""Where things are stored."""

import os
from collections.abc import Mapping

HOME_VARIABLE = "AMPLIFIER_AGENT_HOME"
STATE_VARIABLE = "AMPLIFIER_AGENT_INTERNAL_STATE"


def user_home(env: Mapping[str, str]) -> str:
    home = env.get("HOME") or os.path.expanduser("~")
    # A container's user may have no passwd entry. Never fall back to a folder named ~.
    return "/" if home == "~" else home


def expand_user(path: str, env: Mapping[str, str]) -> str:
    if path == "~" or path.startswith("~/"):
        return user_home(env) + path[1:]
    return os.path.expanduser(path)


def agent_home(env: Mapping[str, str]) -> str:
    """The root of everything that we store. The launcher repeats this rule."""
    chosen = env.get(HOME_VARIABLE, "").strip() or "~/.amplifier-agent"
    return os.path.abspath(expand_user(chosen, env))


def state_folder(env: Mapping[str, str]) -> str:
    """Where runs keep sessions, twins and copies. A batch's task has its own, and deletes it."""
    return env.get(STATE_VARIABLE) or f"{agent_home(env)}/state"


def working_directory(chosen: str | None, env: Mapping[str, str]) -> str:
    """An absolute path, which need not exist: the engine reports that in its turn."""
    try:
        return os.path.abspath(expand_user(chosen or ".", env))
    except FileNotFoundError:  # The current directory has been deleted.
        return os.path.join(env.get("PWD") or "/", "(deleted)")
