"""The index of files and rules that `fetch` reads from."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from amplifier_agent.awm.definitions import RuleDefinition
from amplifier_agent.awm.paths import MANAGED
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.tree import DELETED, LocalTree, file_state
from amplifier_agent.core.jsonio import Json

_KINDS = {
    "test": r"(^|/)(tests?|__tests__|spec)/|(^|/)test_[^/]*$|[._](test|spec)\.[^/.]+$",
    "doc": r"(^|/)docs?/|\.(md|mdx|rst|adoc|txt)$",
    "command": r"(^|/)(scripts|bin)/|(^|/)(Makefile|justfile)$|\.(sh|bash|ps1)$",
}
_UNINDEXED = MANAGED - {"AGENTS.md", "CLAUDE.md"}


class IndexScan(NamedTuple):
    """How some files differ from their index entries."""

    updated: list[Json]
    deleted: list[Json]
    new: list[Json]


class Index:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.tree = LocalTree(project.settings)
        with project.store() as store:
            pointers = store.pointers()
        self.rules = {name: p for name, p in pointers.items() if p["kind"] == "rule"}
        self.files = {name: p for name, p in pointers.items() if p["kind"] != "rule"}

    def candidates(self, respect_gitignore: bool = True) -> list[str]:
        """The files that belong in the index."""
        by_git = respect_gitignore and self.tree.git.usable()
        paths = self.eligible(self.tree.git.visible_files() if by_git else self.tree.walk())
        return [path for path in paths if self.exists(path)]

    def unindexed(self) -> list[str]:
        return [path for path in self.candidates() if path not in self.files]

    def uncommitted(self) -> list[str]:
        """Without git, that is every file on disk or in the index."""
        if self.tree.git.usable():
            return self.eligible(self.tree.git.status().candidates)
        return self.eligible([*self.tree.walk(), *self.files])

    def eligible(self, paths: Iterable[str]) -> list[str]:
        wanted = set(paths) - _UNINDEXED - self.tree.never_changes
        return sorted(path for path in wanted if not path.startswith(".awm/"))

    def exists(self, path: str) -> bool:
        return os.path.isfile(os.path.join(self.project.root, path))

    def examine(self, paths: Iterable[str]) -> IndexScan:
        found = IndexScan([], [], [])
        for path in paths:
            state, known = file_state(os.path.join(self.project.root, path)), self.files.get(path)
            if state == DELETED:
                if known and not known["stale"]:
                    found.deleted.append(known | {"stale": True})
            elif (pointer := _file_pointer(path, state)) != known:
                (found.updated if known else found.new).append(pointer)
        return found

    def save(self, pointers: list[Json]) -> None:
        with self.project.store(write=True) as store:
            for pointer in pointers:
                store.save_pointer(pointer)
        self.files |= {pointer["address"]: pointer for pointer in pointers}

    def reload_rules(self, apply: bool = True) -> list[str]:
        """Returns the address of each rule that is new, changed or gone."""
        live = {rule.address: _rule_pointer(rule) for rule in self.project.definitions.rules}
        differing = sorted(a for a in {*live, *self.rules} if live.get(a) != self.rules.get(a))
        if apply:
            with self.project.store(write=True) as store:
                for address in differing:
                    if address in live:
                        store.save_pointer(live[address])
                    else:
                        store.remove_pointer(address)
        return differing


def _file_pointer(path: str, state: str) -> Json:
    kind = next((kind for kind, pattern in _KINDS.items() if re.search(pattern, path)), "code")
    return {
        "address": path,
        "path": path,
        "kind": kind,
        "label": path,
        "hash": state,
        "stale": False,
    }


def _rule_pointer(rule: RuleDefinition) -> Json:
    location = {"address": rule.address, "path": rule.source}
    return location | {"kind": "rule", "label": rule.summary, "tags": rule.tags}
