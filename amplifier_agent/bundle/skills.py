"""Finding and reading skills, and commands, which are skills of one file."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from amplifier_agent.bundle.front_matter import as_text, normalize_settings, read_markdown
from amplifier_agent.bundle.locations import (
    SKILL_MARKER,
    configured_skill_folders,
    listing,
    user_command_roots,
    user_skill_roots,
)
from amplifier_agent.bundle.manifest import built_in_source, built_in_text, manifest
from amplifier_agent.bundle.markdown_files import find_markdown
from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json

_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$(\d)(?!\d|[.,]\d)|\$ARGUMENTS")
_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`")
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
    is_command_file: bool = False  # A single file, in which `$0` is the first argument.

    def instructions(self, arguments: str) -> str:
        words = _split_arguments(arguments) if self.is_command_file else []
        unused = set(range(len(words))) if words else {0}

        def fill(found: re.Match[str]) -> str:
            if found[0] == "$ARGUMENTS":
                unused.clear()
                return arguments
            if (index := int(found[1] or found[2])) >= len(words):
                return found[0]
            unused.discard(index)
            return words[index]

        text = _PLACEHOLDER.sub(fill, self.body)
        if arguments.strip() and unused:
            text += f"\n\n{arguments}"
        if _INLINE_COMMAND.search(self.body):  # As tool calls, they are subject to approval.
            text += "\n\n(Each !`command` above stands for its output. Run those with bash first.)"
        folder = os.path.dirname(self.source)
        if os.path.isabs(folder) and not self.is_command_file and len(os.listdir(folder)) > 1:
            text += f"\n\n(This skill's other files are in {folder}.)"
        return text


def _split_arguments(arguments: str) -> list[str]:
    """At spaces, except within quotes. An apostrophe inside a word is no quote."""
    return ["".join(word) for word in re.findall(r""""([^"]*)"|\'([^\']*)\'|(\S+)""", arguments)]


def parse_marker(prompt: str) -> tuple[str, str]:
    """The name and the arguments after the marker; no name where there is none."""
    found = _MARKER.fullmatch(prompt)
    return (found[1], found[2]) if found else ("", "")


class Skills:
    """The available skills. Each file is read lazily, and only once."""

    def __init__(self, config: HostConfig, cwd: str, env: Mapping[str, str], warn: Emit) -> None:
        self._warn = warn
        self._unread = self._discover(config, cwd, env)
        self._read: list[Skill] = []
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Skill]:
        """The first of each name."""
        names = set()
        for skill in self.by_precedence():
            if skill.name not in names:
                names.add(skill.name)
                yield skill

    def find(self, name: str) -> Skill | None:
        exact = next((skill for skill in self if skill.name == name), None)
        return exact or next((skill for skill in self if name.lower() in skill.aliases), None)

    def commands(self) -> list[Json]:
        """What `skills list` shows."""
        names = {skill.name for skill in self if not skill.for_model}
        return listing(skill for skill in self.by_precedence() if skill.name in names)

    def by_precedence(self) -> Iterator[Skill]:
        """Also those that another of the same name shadows."""
        position = 0
        while True:
            with self._lock:
                if position == len(self._read):
                    if not (skill := next(self._unread, None)):
                        return
                    self._read.append(skill)
            yield self._read[position]
            position += 1

    def _discover(self, config: HostConfig, cwd: str, env: Mapping[str, str]) -> Iterator[Skill]:
        for problem in configured_skill_folders(config, env)[1]:
            self._warn(Warned("skills_not_fetched", f"{problem.message} {problem.remediation}"))
        for _, path in find_markdown(user_skill_roots(config, cwd, env), self._skip, "skill.md"):
            try:
                page = read_markdown(path)
                if not page.settings:
                    raise ValueError("it needs front matter with a name and a description")
                yield _skill(os.path.basename(os.path.dirname(path)), *page, path)
            except (OSError, ValueError) as error:
                self._skip(path, error)
        for root, path in find_markdown(user_command_roots(cwd, env), self._skip):
            try:
                if os.path.basename(path).lower() != "readme.md":
                    yield _command(os.path.relpath(path, root.path), *read_markdown(path), path)
            except (OSError, ValueError) as error:
                self._skip(path, error)
        for name, settings in manifest()["skills"].items():
            file = f"skills/{name}.md"
            given = normalize_settings(settings, name)
            yield _skill(name, given, built_in_text(file), built_in_source(file))

    def _skip(self, path: str, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or error
        if ":/" in path and not os.path.exists(path):
            reason = "a git URL works only in skills.skills of the host config"
            path = re.sub(r"(?<=:/).*@", "", path)  # It may hold a password.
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


def _command(file: str, settings: Json, body: str, source: str) -> Skill:
    """`git/push.md` is started as `git:push`, or as `push`."""
    name = "-".join(file[: -len(".md")].replace("/", ":").split())
    skill = _skill(name.rpartition(":")[2], settings | {"name": name}, body, source)
    if not skill.body:
        raise ValueError("it is empty")
    description = skill.description or as_text(body.partition("\n")[0].lstrip("#"))
    return skill._replace(description=description, for_model=False, is_command_file=True)
