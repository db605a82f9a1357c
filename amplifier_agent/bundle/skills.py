"""Finding and reading skills."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from amplifier_agent.bundle.front_matter import as_text, normalize_settings, read_markdown
from amplifier_agent.bundle.locations import SKILL_MARKER, listing, user_skill_roots
from amplifier_agent.bundle.manifest import built_in_source, built_in_text, manifest
from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json

MAX_DEPTH = 4  # Of folders under a root.
_MARKER = re.compile(rf"\s*{SKILL_MARKER}[ \t]+(\S+)\s?(.*)", re.DOTALL)


class Skill(NamedTuple):
    name: str
    description: str
    source: str
    body: str
    aliases: tuple[str, ...]  # Includes the folder's name, since a command cannot contain spaces.
    for_model: bool  # Otherwise it is a slash command, which only a user starts.
    forks: bool
    model_role: str
    panel: Mapping[str, str]  # Reviewers who answer first, each with a concern.

    def instructions(self, arguments: str) -> str:
        text = self.body.replace("$ARGUMENTS", arguments)
        if arguments.strip() and "$ARGUMENTS" not in self.body:
            text += f"\n\n{arguments}"
        folder = os.path.dirname(self.source)
        if os.path.isabs(folder) and len(os.listdir(folder)) > 1:
            text += f"\n\n(This skill's other files are in {folder}.)"
        return text


def parse_marker(prompt: str) -> tuple[str, str]:
    """The name and the arguments after the marker; no name where there is none."""
    found = _MARKER.fullmatch(prompt)
    return (found[1], found[2]) if found else ("", "")


class Skills:
    """The available skills. Each file is read lazily, and only once."""

    def __init__(self, config: HostConfig, cwd: str, env: Mapping[str, str], warn: Emit) -> None:
        self._warn = warn
        self._unread = self._discover(user_skill_roots(config, cwd, env))
        self._read: list[Skill] = []
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Skill]:
        """The first of each name."""
        names = set()
        for skill in self._by_precedence():
            if skill.name not in names:
                names.add(skill.name)
                yield skill

    def find(self, name: str) -> Skill | None:
        exact = next((skill for skill in self if skill.name == name), None)
        return exact or next((skill for skill in self if name.lower() in skill.aliases), None)

    def commands(self) -> list[Json]:
        """What `skills list` shows."""
        names = {skill.name for skill in self if not skill.for_model}
        return listing(skill for skill in self._by_precedence() if skill.name in names)

    def _by_precedence(self) -> Iterator[Skill]:
        position = 0
        while True:
            with self._lock:
                if position == len(self._read):
                    if not (skill := next(self._unread, None)):
                        return
                    self._read.append(skill)
            yield self._read[position]
            position += 1

    def _discover(self, roots: list[str]) -> Iterator[Skill]:
        for name, settings in manifest()["skills"].items():
            file = f"skills/{name}.md"
            given = normalize_settings(settings, name)
            yield _skill(name, given, built_in_text(file), built_in_source(file))
        seen: set[tuple[int, int]] = set()
        for root in roots:
            for path in self._files(root, MAX_DEPTH, seen):
                try:
                    page = read_markdown(path)
                    if not page.settings:
                        raise ValueError("it needs front matter with a name and a description")
                    yield _skill(os.path.basename(os.path.dirname(path)), *page, path)
                except (OSError, ValueError) as error:
                    self._skip(path, error)

    def _files(self, folder: str, depth: int, seen: set[tuple[int, int]]) -> Iterator[str]:
        try:
            identity = os.stat(folder)
            if (identity.st_dev, identity.st_ino) in seen:
                return
            seen.add((identity.st_dev, identity.st_ino))
            names = sorted(os.listdir(folder))
        except OSError as error:
            self._skip(folder, error)
            return
        if own := [name for name in names if name.lower() == "skill.md"]:
            yield f"{folder}/{own[0]}"
        elif depth:
            for name in names:
                if not name.startswith(".") and os.path.isdir(f"{folder}/{name}"):
                    yield from self._files(f"{folder}/{name}", depth - 1, seen)

    def _skip(self, path: str, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or error
        if ":/" in path and not os.path.exists(path):  # Microsoft's engine takes git addresses.
            reason = "nothing is downloaded, so clone it and name that folder"
        self._warn(Warned("skill_invalid", f"Skipped the skill at {path}: {reason}."))


def _skill(folder_name: str, settings: Json, body: str, source: str) -> Skill:
    hidden = parse_bool(settings.get("disable-model-invocation"))
    role, panel = settings.get("model-role"), settings.get("panel")
    name = as_text(settings.get("name")) or folder_name
    description = as_text(settings.get("description"))
    return Skill(
        name,
        description,
        source,
        body or description,
        aliases=(name.lower(), folder_name.lower()),
        for_model=not hidden,
        forks=as_text(settings.get("context")).lower() == "fork",
        model_role=as_text(role[0] if isinstance(role, list) and role else role).lower(),
        panel={as_text(k): as_text(v) for k, v in panel.items()} if isinstance(panel, dict) else {},
    )
