"""Where settings, instructions and extensions are found. Every session imports this."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import agent_home, expand_user, user_home

SKILL_MARKER = "!amplifier:skill"
SKILLS_VARIABLE = "AMPLIFIER_SKILLS_DIR"
SETTINGS_VARIABLE = "AMPLIFIER_AGENT_SETTINGS"
MODE_TOOL = "mode"
MCP_FILE = ".mcp.json"
MAX_DESCRIPTION = 1024  # Characters of a skill's or an agent's that the model is shown.

_PROJECT_SETTINGS = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".amplifier/settings.json",
    MCP_FILE,
)
# In order of precedence. Those without a tilde are looked for in each of `project_folders`.
_SKILL_FOLDERS = (
    ".amplifier/skills",
    "~/.amplifier/skills",
    ".agents/skills",
    ".claude/skills",
    "~/.agents/skills",
    "~/.claude/skills",
)
_COMMAND_FOLDERS = (".claude/commands", "~/.claude/commands")
_AGENT_FOLDERS = (".amplifier/agents", ".claude/agents", "~/.amplifier/agents", "~/.claude/agents")
_MODE_FOLDERS = (".amplifier/modes", "~/.amplifier/modes")


class SettingsChoice(NamedTuple):
    """Which settings a session reads."""

    file: str = ""  # A file that the user names, and thereby trusts. Empty: the variable decides.
    discover: bool = False  # Also read the user's own file, and the project's once trusted.
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class SettingsSource(NamedTuple):
    path: str
    folder: str = ""  # The folder of the project that it belongs to, if any.
    needs_trust: bool = False


class SearchRoot(NamedTuple):
    """A folder of skills, commands, agents or modes."""

    path: str
    project: str = ""  # If it came with a project: no link may lead out of this folder.


def project_folders(cwd: str, env: Mapping[str, str]) -> list[str]:
    """From the root of the git repository down to `cwd`. A repository in the home is no project."""
    folders, home = [os.path.realpath(cwd)], os.path.realpath(user_home(env))
    while not os.path.exists(os.path.join(folders[0], ".git")):
        folders.insert(0, os.path.dirname(folders[0]))
        if folders[0] in (folders[1], home):
            return folders[-1:]
    return folders


def project_root(cwd: str, env: Mapping[str, str]) -> str:
    return project_folders(cwd, env)[0]


def require_inside(path: str, project: str) -> None:
    """A cloned project could otherwise have any of the user's files sent to the provider."""
    if project and os.path.commonpath([os.path.realpath(path), project]) != project:
        raise ValueError("it leads out of the project")


def approvals_path(cwd: str, env: Mapping[str, str]) -> str:
    return f"{agent_home(env)}/state/projects{project_root(cwd, env).rstrip('/')}/.approvals.json"


def settings_sources(
    choice: SettingsChoice, cwd: str, env: Mapping[str, str]
) -> list[SettingsSource]:
    """Later ones take precedence. A named file is listed even if missing, to be reported."""
    own = [SettingsSource(f"{agent_home(env)}/settings.json")]
    candidates = [
        SettingsSource(os.path.join(folder, name), folder, needs_trust=True)
        for folder in project_folders(cwd, env)
        for name in _PROJECT_SETTINGS
    ]
    found = [one for one in own + candidates if choice.discover and os.path.lexists(one.path)]
    if not (name := (choice.file or env.get(SETTINGS_VARIABLE, "")).strip()):
        return found
    path = os.path.abspath(expand_user(name.replace("\0", ""), env))
    same = [one for one in own + candidates if os.path.realpath(one.path) == os.path.realpath(path)]
    named = SettingsSource(path, same[0].folder if same else "")
    return [*(one for one in found if one not in same), named]


def is_git_url(entry: str) -> bool:
    """For an entry of the host config's `skills.skills`, which is otherwise a folder."""
    return bool(re.match(r"\s*(?:[a-z+]+://|git\+.*:|git@[^/]+:)", entry, re.IGNORECASE))


def configured_skill_folders(
    config: HostConfig, env: Mapping[str, str]
) -> tuple[list[str], list[AgentError]]:
    """With each git URL replaced by its cached folder, or by the reason why it has none."""
    folders, problems = [], []
    for entry in config.skill_folders:
        if not is_git_url(entry):
            folders.append(entry)
            continue
        from amplifier_agent.bundle.git_skills import fetched_folder

        try:
            folders.append(fetched_folder(entry, env))
        except AgentError as error:
            problems.append(error)
    return folders, problems


def named_skill_roots(config: HostConfig, cwd: str, env: Mapping[str, str]) -> list[str]:
    """The folders that the user named, whether or not they exist."""
    configured, _ = configured_skill_folders(config, env)
    named = filter(None, (*configured, env.get(SKILLS_VARIABLE, "").strip()))
    expanded = (expand_user(folder.replace("\0", ""), env) for folder in named)
    return [os.path.abspath(os.path.join(cwd, folder)) for folder in expanded]


def user_skill_roots(config: HostConfig, cwd: str, env: Mapping[str, str]) -> list[SearchRoot]:
    """In order of precedence. Named folders are included even if missing, to be reported."""
    named = map(SearchRoot, named_skill_roots(config, cwd, env))
    return _distinct([*named, *_existing(_SKILL_FOLDERS, cwd, env)])


def user_command_roots(cwd: str, env: Mapping[str, str]) -> list[SearchRoot]:
    return _distinct(_existing(_COMMAND_FOLDERS, cwd, env))


def user_agent_roots(cwd: str, env: Mapping[str, str]) -> list[SearchRoot]:
    return _distinct(_existing(_AGENT_FOLDERS, cwd, env))


def user_mode_roots(cwd: str, env: Mapping[str, str]) -> list[SearchRoot]:
    return _distinct(_existing(_MODE_FOLDERS, cwd, env))


def has_own_modes(cwd: str, env: Mapping[str, str]) -> bool:
    """Without reading any of them."""
    for root in user_mode_roots(cwd, env):
        with suppress(OSError):
            if any(map(is_mode_file, os.listdir(root.path))):
                return True
    return False


def is_mode_file(name: str) -> bool:
    return name.lower().endswith(".md") and not name.startswith(".")


def _existing(names: Iterable[str], cwd: str, env: Mapping[str, str]) -> list[SearchRoot]:
    folders, roots = project_folders(cwd, env), []
    for name in names:
        if name.startswith("~"):
            roots.append(SearchRoot(os.path.abspath(expand_user(name, env))))
        else:
            roots += (SearchRoot(os.path.join(one, name), folders[0]) for one in reversed(folders))
    return [root for root in roots if os.path.isdir(root.path)]


def _distinct(roots: Iterable[SearchRoot]) -> list[SearchRoot]:
    """A folder that is both the user's and the project's counts as the user's."""
    first: dict[str, SearchRoot] = {}
    for root in roots:
        real = os.path.realpath(root.path)
        if real not in first or (first[real].project and not root.project):
            first[real] = root
    return list(first.values())


class Listed(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def source(self) -> str: ...


def listing(by_precedence: Iterable[Listed]) -> list[Json]:
    """An entry for the first of each name, which lists those that it shadows."""
    entries: dict[str, Json] = {}
    for item in by_precedence:
        if entry := entries.get(item.name):
            entry["shadowed"].append({"source": item.source})
        else:
            fields = {"name": item.name, "description": item.description, "source": item.source}
            entries[item.name] = {**fields, "shadowed": []}
    return [entries[name] for name in sorted(entries)]
