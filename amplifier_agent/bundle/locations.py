"""Where skills and modes are looked for. Every turn asks, so this stays cheap to import."""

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
    """In order of rank. Named ones come even if they are missing, so that it can be reported."""
    usual = filter(os.path.isdir, _absolute(_SKILL_FOLDERS, cwd, env))
    return _distinct([*named_skill_roots(config, cwd, env), *usual])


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


def listing(ranked: Iterable[Listed]) -> list[Json]:
    """An entry for the first of each name, which names those that it hides."""
    entries: dict[str, Json] = {}
    for item in ranked:
        if entry := entries.get(item.name):
            entry["shadowed"].append({"source": item.source})
        else:
            facts = {"name": item.name, "description": item.description, "source": item.source}
            entries[item.name] = {**facts, "shadowed": []}
    return [entries[name] for name in sorted(entries)]
