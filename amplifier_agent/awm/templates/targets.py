"""The kinds of file that a template writes. None of them overwrites what a person wrote."""

import json
import os
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from amplifier_agent.awm.paths import SOURCES
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.program import read_data

# The snippets that rules and tests files are made of, in the order in which they are written.
SNIPPETS = {
    "rules": ("starter", "planning"),
    "tests": ("smoke", "generic", "go", "python", "rust", "ts", "planning"),
}


class TemplateConflict(Exception):
    """The user wrote or edited the file, so it is not changed."""


class TemplateTarget(Protocol):
    def location(self, locations: Mapping[str, str]) -> str:
        """`locations` names the file in use for a kind of definition, if not the usual one."""

    def installed(self, text: str) -> bool: ...

    def update(self, text: str | None) -> str:
        """What the file should hold, given what it holds."""


class TemplateFile(NamedTuple):
    path: str
    source: str
    values: Mapping[str, str] = {}

    def location(self, locations: Mapping[str, str]) -> str:
        return self.path

    def installed(self, text: str) -> bool:
        return True

    def update(self, text: str | None) -> str:
        wanted = built_in(self.source).replace("# {{find-awm}}\n", built_in("find-awm.sh"))
        for name, value in self.values.items():
            wanted = wanted.replace(f"{{{{{name}}}}}", value)
        if text not in (None, wanted):
            raise TemplateConflict("the file exists and differs from the template")
        return wanted


class YamlEntries(NamedTuple):
    """Rules or checks. They are added to a file only while it holds nothing but our snippets."""

    kind: str
    snippets: Sequence[str]

    def location(self, locations: Mapping[str, str]) -> str:
        return locations.get(self.kind, SOURCES[self.kind][0])

    def installed(self, text: str) -> bool:
        first_lines = (_snippet(self.kind, name).partition("\n")[0] for name in self.snippets)
        return all(f"{line}\n" in text for line in first_lines)

    def update(self, text: str | None) -> str:
        included = [
            name for name in SNIPPETS[self.kind] if _snippet(self.kind, name) in (text or "")
        ]
        if text is not None and set(self.snippets) <= set(included):
            return text
        if text not in (None, scaffold(self.kind, included)):
            raise TemplateConflict("the file has been edited; add the template's entries yourself")
        return scaffold(self.kind, [*included, *self.snippets])


class HookSettings(NamedTuple):
    """A harness's JSON settings, to which our hooks are added."""

    path: str
    hooks: Sequence[tuple[str, str, str]]  # Event, matcher, command.

    def location(self, locations: Mapping[str, str]) -> str:
        return self.path

    def installed(self, text: str) -> bool:
        return all(_script_name(command) in text for _, _, command in self.hooks)

    def update(self, text: str | None) -> str:
        try:
            settings = loads(text) if text and text.strip() else {}
            added = [self._add(settings, *hook) for hook in self.hooks]
        except (ValueError, AttributeError) as error:
            raise TemplateConflict(
                "the file is not JSON settings with `hooks` as an object"
            ) from error
        if text and not any(added):
            return text
        return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"

    def _add(self, settings: Json, event: str, matcher: str, command: str) -> bool:
        groups = settings.setdefault("hooks", {}).setdefault(event, [])
        if _script_name(command) in json.dumps(groups):
            return False
        matching = {"matcher": matcher} if matcher else {}
        groups.append({**matching, "hooks": [{"type": "command", "command": command}]})
        return True


def scaffold(kind: str, snippets: Sequence[str] = ()) -> str:
    entries = "".join(f"\n{_snippet(kind, name)}" for name in SNIPPETS[kind] if name in snippets)
    return f"version: awm.{kind}.v1\n{kind}:" + (entries or " []\n")


def built_in(name: str) -> str:
    return read_data(f"awm/templates/{name}").decode()


def read_text(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read()
    except FileNotFoundError:
        return None


def write_text(path: str, text: str) -> None:
    """A file keeps its mode, and a link stays a link. A new script is made executable."""
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    mode = 0o755 if text.startswith("#!") else None
    if os.path.exists(path):
        mode = stat.S_IMODE(os.stat(path).st_mode)
    write_atomic(path, text.encode(errors="surrogateescape"), mode)


def _snippet(kind: str, name: str) -> str:
    return built_in(f"{kind}/{name}.yaml")


def _script_name(command: str) -> str:
    return command.rpartition("/")[2]
