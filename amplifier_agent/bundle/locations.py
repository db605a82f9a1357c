"""Where skills and modes are found, and which takes precedence. Every turn imports this."""

import os
from collections.abc import Iterable, Mapping
from typing import Protocol

from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import expand_user

SKILL_MARKER = "!amplifier:skill"
SKILLS_VARIABLE = "AMPLIFIER_SKILLS_DIR"

_SKILL_FOLDERS = (".amplifier/skills", "~/.amplifier/skills", ".agents/skills", ".claude/skills")
_MODE_FOLDERS = (".amplifier/modes", "~/.amplifier/modes")


def named_skill_roots(config: HostConfig, cwd: str, env: Mapping[str, str]) -> list[str]:
    """The folders that the user named, whether or not they exist."""
    named = (*config.skill_folders, env.get(SKILLS_VARIABLE, "").strip())
    return _absolute(filter(None, named), cwd, env)


def user_skill_roots(config: HostConfig, cwd: str, env: Mapping[str, str]) -> list[str]:
    """In order of precedence. Named folders are included even if missing, to be reported."""
    defaults = filter(os.path.isdir, _absolute(_SKILL_FOLDERS, cwd, env))
    return _distinct([*named_skill_roots(config, cwd, env), *defaults])


def user_mode_roots(cwd: str, env: Mapping[str, str]) -> list[str]:
    return _distinct(filter(os.path.isdir, _absolute(_MODE_FOLDERS, cwd, env)))


def _absolute(folders: Iterable[str], cwd: str, env: Mapping[str, str]) -> list[str]:
    named = (expand_user(folder.replace("\0", ""), env) for folder in folders)
    return [os.path.abspath(os.path.join(cwd, folder)) for folder in named]


def _distinct(folders: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for folder in folders:
        first.setdefault(os.path.realpath(folder), folder)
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
